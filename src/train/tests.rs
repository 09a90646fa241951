use clap::Parser;
use rand::SeedableRng;
use rand_pcg::Pcg64;

use super::dqn::{Action, Hyperparameters, Learner, Transition, payback_steps, q};
use super::ppo;
use crate::cluster::{
    Cluster, NodeSpec, ObjectName, Reading, Resources, Sample, Template, Timestamp, Usage,
    WorkloadKey,
};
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

/// A pod on a node whose state is one feature. It costs nothing by the analytic policy.
fn action(feature: usize) -> Action {
    Action {
        features: [
            Default::default(),
            std::array::from_fn(|at| f32::from(at == feature)),
        ],
        size: 1.0,
        analytic: 0.0,
    }
}

#[test]
fn the_learner_finds_what_a_lull_before_a_burst_costs_a_pod_that_can_still_leave() {
    // Beside a free node, one costs nothing for a step, and then 1 in every step. A move costs 2.
    let [free, lull, burst] = [0, 1, 2].map(action);
    let transition = |here, cost: f32, later| Transition {
        actions: [here, free],
        costs: [cost * payback_steps(), 0.0],
        next: [later, free, free, free],
        move_cost: 2.0 * payback_steps(),
        scale: 1.0,
    };
    let transitions = [transition(lull, 0.0, burst), transition(burst, 1.0, burst)];
    let mut learner = learner(
        "--discount 0.8 --return-steps 1 --caution 1 --learning-rate 0.005 --weight-decay 0",
    );
    let advantages = |learner: &Learner| {
        let q: Vec<f32> = q(&learner.online, [free, lull, burst].iter())
            .unwrap()
            .to_vec1()
            .unwrap();
        [q[1] - q[0], q[2] - q[0]]
    };
    assert_eq!(
        advantages(&learner),
        [0.0, 0.0],
        "it starts as the analytic policy"
    );

    for _ in 0..40 {
        for _ in 0..25 {
            learner.learn(&transitions).unwrap();
        }
        learner.copy_to_target().unwrap();
    }
    // Without the best next action in the target, these would be 4 and 5.
    let learned = advantages(&learner);
    for (found, exact) in learned.into_iter().zip([1.6, 2.6]) {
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
