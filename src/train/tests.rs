use clap::Parser;
use rand::SeedableRng;
use rand_pcg::Pcg64;

use super::dqn::{Hyperparameters, Learner, State, Transition, payback_steps};
use super::ppo;
use crate::cluster::{
    Cluster, NodeSpec, ObjectName, Reading, Resources, Sample, Template, Timestamp, Usage,
    WorkloadKey,
};
use crate::decide::features::FEATURE_COUNT;
use crate::decide::objective::Weights;
use crate::decide::place::{Candidate, SchedulingRequest, Settings};
use crate::decide::scorer::{ScoredBy, Scorer};
use crate::model::{Engine, QNetwork};

fn parsed<T: clap::Args>(flags: &str) -> T {
    #[derive(Parser)]
    struct Flags<T: clap::Args> {
        #[command(flatten)]
        settings: T,
    }
    Flags::parse_from(["train"].into_iter().chain(flags.split_whitespace())).settings
}

fn learner(flags: &str) -> Learner {
    Learner::new(
        &parsed::<Hyperparameters>(flags),
        None,
        &mut Pcg64::seed_from_u64(0),
    )
    .unwrap()
}

#[test]
fn ppo_learns_to_wait_for_a_better_move_and_to_leave_a_bad_one() {
    // A pod gains 1 by moving at once, and 3 a step later. Another loses 1 whenever it moves.
    let [early, late, bad] =
        [1, 2, 3].map(|index| std::array::from_fn(|at| f32::from(at == index)));
    let rng = &mut Pcg64::seed_from_u64(0);
    let mut learner = ppo::Learner::new(&parsed("--learning-rate 0.01"), None, rng).unwrap();
    for _ in 0..25 {
        let odds = learner.log_odds(&[early, late, bad]).unwrap();
        let mut choose = |features, log_odds, gain: f32| {
            let migrated = ppo::sample(log_odds, rng);
            ppo::Choice {
                features,
                prior: 0.0,
                log_odds,
                migrated,
                reward: if migrated { gain } else { 0.0 },
            }
        };
        let mut paths = Vec::new();
        for _ in 0..32 {
            let first = choose(early, odds[0], 1.0);
            paths.push(if first.migrated {
                vec![first]
            } else {
                vec![first, choose(late, odds[1], 3.0)]
            });
            paths.push(vec![choose(bad, odds[2], -1.0)]);
        }
        learner.improve(&paths, rng).unwrap();
    }
    let odds = learner.log_odds(&[early, late, bad]).unwrap();
    assert!(
        odds[0] < -1.0 && odds[1] > 1.0 && odds[2] < -1.0,
        "{odds:?}"
    );
}

fn values<const N: usize>(learner: &Learner, states: [State; N]) -> [f32; N] {
    let values = learner.online.of(states.iter()).unwrap().to_vec1().unwrap();
    values.try_into().unwrap()
}

#[test]
fn the_learner_finds_that_a_lull_before_a_burst_is_the_worse_choice() {
    let state = |index, analytic| State {
        features: std::array::from_fn::<_, FEATURE_COUNT, _>(|at| f32::from(at == index)),
        analytic,
        context: Default::default(),
    };
    // A steady node costs 0.3 for ever. The other costs nothing for two steps, and then 1 for ever.
    let [steady, lull, brink, burst] = [state(0, 0.3), state(1, 0.0), state(2, 0.0), state(3, 1.0)];
    let transitions = [
        (steady, steady),
        (lull, brink),
        (brink, burst),
        (burst, burst),
    ]
    .map(|(from, to)| Transition {
        from,
        cost: (1.0 - 0.8) * payback_steps() * to.analytic,
        to,
    });
    let mut learner = learner(
        "--discount 0.8 --return-steps 1 --caution 1 --learning-rate 0.003 --weight-decay 0",
    );
    assert_eq!(
        values(&learner, [steady, lull]),
        [0.3, 0.0],
        "it starts as the analytic policy"
    );

    for _ in 0..40 {
        for _ in 0..25 {
            learner.learn(&transitions).unwrap();
        }
        learner.copy_to_target().unwrap();
    }
    let learned = values(&learner, [steady, lull, brink, burst]);
    for (found, exact) in learned.into_iter().zip([0.3, 0.8, 1.0, 1.0]) {
        assert!((found - exact).abs() < 0.03, "{learned:?}");
    }
}

/// Ranks two equal nodes for a pod, after `samples` readings that waver by `noise` of the load.
fn rank_two(
    scorer: &mut Scorer,
    cores: u64,
    loads: [f32; 2],
    millicores: u64,
    (samples, noise): (i64, f32),
) -> [Candidate; 2] {
    let mut cluster = Cluster::default();
    let allocatable = Resources {
        millicores: cores * 1000,
        bytes: cores << 32,
    };
    let nodes = ["a", "b"].map(|name| cluster.apply_node(NodeSpec::new(name, allocatable)));
    let mut now = Timestamp::default();
    for sample in 1..=samples {
        now = Timestamp::from_secs(sample * 300);
        let reading = |load: f32| Reading {
            at: now,
            usage: Usage {
                cpu: load * cores as f32 * (1.0 + noise * (sample as f32).sin()),
                memory: 1e9,
            },
        };
        let nodes = nodes.into_iter().zip(loads.map(reading)).collect();
        cluster.observe(
            &Sample {
                nodes,
                pods: Vec::new(),
            },
            now,
        );
    }
    let workload = WorkloadKey {
        kind: "Deployment".into(),
        name: ObjectName::new("default", "new"),
    };
    let request = SchedulingRequest {
        cluster: &cluster,
        settings: &Settings::default(),
        pod: &Template::new(
            workload,
            Resources {
                millicores,
                bytes: 1 << 26,
            },
        ),
        nodes: &nodes,
        now,
    };
    let ranking = request.rank(scorer).unwrap();
    assert_eq!(ranking.policy, ScoredBy::Learned);
    ranking.candidates.try_into().unwrap()
}

#[test]
fn the_shipped_model_prefers_the_cooler_of_two_steady_nodes_and_ties_equal_ones() {
    let scorer = &mut Scorer::learned(QNetwork::load(None, Engine::Auto).unwrap());
    let pairs = || {
        (1..=18_u8)
            .flat_map(|cool| (cool..=18).map(move |hot| [cool, hot].map(|n| 0.05 * f32::from(n))))
    };
    for history in [(1, 0.0), (36, 0.0), (36, 0.03)] {
        for cores in [2, 4, 16, 96] {
            for millicores in [10, 100, 500, 2000] {
                for loads in pairs() {
                    let [cool, hot] = rank_two(scorer, cores, loads, millicores, history);
                    let case =
                        format!("{millicores}m on {cores} cores at {loads:?} after {history:?}");
                    if loads[0] == loads[1] {
                        assert_eq!(cool.score, hot.score, "{case}");
                    } else {
                        assert!(
                            cool.q > hot.q && cool.score > hot.score,
                            "{case}: {cool:?} {hot:?}"
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_weight_that_is_given_stands_even_at_its_default_and_the_others_are_inherited() {
    let mut settings: Hyperparameters = parsed("--alpha 1");
    let weights = |imbalance| Weights {
        imbalance,
        migration: 3.0,
        delay: 4.0,
    };
    settings.inherit(weights(2.0));
    assert_eq!(settings.reward(), weights(1.0));
}
