use super::compare::{Comparison, PolicyName};
use super::generator::Generator;
use super::scenario::Scenario;
use super::*;
use crate::cluster::Resources;
use crate::model::Engine;
use crate::store::trace::Trace;

fn small() -> Scenario {
    Scenario {
        nodes: 8,
        ..Scenario::bursty()
    }
}

fn generated() -> Trace {
    Generator::default().trace(0)
}

/// Gives every pod the same verdicts, and notes what it is offered and told.
#[derive(Default)]
struct Scripted {
    rejects_all: bool,
    favourite: Option<(usize, u8)>,
    offers: Vec<Vec<usize>>,
    steps_seen: usize,
    /// The number of steps seen when a pod stopped, and that pod.
    stops: Vec<(usize, usize)>,
}

impl Policy for Scripted {
    fn pod_stopped(&mut self, pod: usize) {
        self.stops.push((self.steps_seen, pod));
    }

    fn observe(&mut self, _: &Measurement) {
        self.steps_seen += 1;
    }

    fn filter(&mut self, _: usize, nodes: &[usize]) -> Vec<usize> {
        self.offers.push(nodes.to_vec());
        if self.rejects_all {
            Vec::new()
        } else {
            nodes.to_vec()
        }
    }

    fn prioritize(&mut self, _: usize, nodes: &[usize]) -> Vec<u8> {
        let score = |&node| {
            self.favourite
                .filter(|&(favourite, _)| favourite == node)
                .map_or(0, |(_, score)| score)
        };
        nodes.iter().map(score).collect()
    }
}

/// Nodes of the given cores, and pods that request the given cores. A core comes with 1,000 bytes.
fn scheduler(nodes: &[f32], requests: &[u64]) -> Scheduler {
    let trace = generated();
    let mut world = small().draw(&trace, 0).unwrap();
    world.nodes = nodes
        .iter()
        .map(|&cpu| Usage {
            cpu,
            memory: cpu * 1000.0,
        })
        .collect();
    for (pod, cores) in world.pods.iter_mut().zip(requests) {
        pod.request = Resources {
            millicores: cores * 1000,
            bytes: cores * 1000,
        };
    }
    Scheduler::new(&world)
}

#[test]
fn figures_match_a_hand_calculation() {
    let usage = |cpu, memory| Usage { cpu, memory };
    let figures = Figures::of_step(
        &[usage(10.0, 1.0), usage(30.0, 1.0)],
        &[usage(10.0, 0.96), usage(15.0, 0.5)],
        2,
    );
    // u is 1 and 0.5, weighted 1:3, so the mean is 0.625; D is 40 and 2.
    let variance: f64 = 0.25 * 0.375 * 0.375 + 0.75 * 0.125 * 0.125;
    let queueing = 0.25 * 40.0 + 0.75 * 0.5 * 2.0;
    for (found, expected) in [
        (figures.objective, 10.0 * variance + 0.05 * queueing),
        (figures.imbalance, variance.sqrt()),
        (figures.delay, queueing / 0.625),
        (figures.utilization, 0.625),
        (figures.hot_share, 0.5),
        (figures.memory_pressure_share, 0.5),
    ] {
        assert!((found - expected).abs() < 1e-4, "{found} != {expected}");
    }
}

#[test]
fn an_extender_point_is_worth_forty_of_the_plugins() {
    // LeastAllocated gives 90 and 40.
    let placed = |favourite| {
        let mut policy = Scripted {
            favourite,
            ..Scripted::default()
        };
        scheduler(&[60.0, 10.0], &[6]).place(0, &mut policy)
    };
    assert_eq!([None, Some((1, 1)), Some((1, 2))].map(placed), [0, 0, 1]);
}

#[test]
fn a_filter_that_rejects_every_node_is_skipped() {
    let mut policy = Scripted {
        rejects_all: true,
        ..Scripted::default()
    };
    let mut scheduler = scheduler(&[2.0, 8.0, 16.0], &[4]);
    assert_eq!(scheduler.place(0, &mut policy), 2);
    assert_eq!(
        (policy.offers, scheduler.unfit_pods()),
        (vec![vec![1, 2]], 0)
    );
}

#[test]
fn a_pod_that_fits_nowhere_is_counted_and_overcommits_least() {
    let mut scheduler = scheduler(&[4.0, 8.0], &[8, 5]);
    assert_eq!([0, 1].map(|pod| scheduler.place(pod, &mut Stock)), [1, 0]);
    assert_eq!(scheduler.unfit_pods(), 1);
}

#[test]
fn a_large_cluster_is_offered_in_rotating_samples() {
    let (mut scheduler, mut policy) = (scheduler(&[8.0; 500], &[1, 1]), Scripted::default());
    scheduler.place(0, &mut policy);
    scheduler.place(1, &mut policy);
    assert_eq!(
        policy.offers,
        [Vec::from_iter(0..230), Vec::from_iter(230..460)]
    );
}

#[test]
fn a_pod_is_placed_before_its_step_is_seen() {
    let trace = generated();
    let world = small().draw(&trace, 0).unwrap();
    let mut policy = Scripted::default();
    run(&world, &mut policy);
    let restarts = world.restarts.iter().enumerate();
    let expected: Vec<_> = restarts
        .flat_map(|(step, pods)| pods.iter().map(move |&pod| (step, pod)))
        .collect();
    assert!(expected.len() > 100);
    assert_eq!(policy.stops, expected);
}

#[test]
fn policies_carry_the_same_load_and_runs_repeat_exactly() {
    let comparison = Comparison {
        scenario: small(),
        trace: &generated(),
        policies: &[PolicyName::Default, PolicyName::Greedy, PolicyName::Trimtab],
        seeds: 2,
        model: None,
        engine: Engine::BuiltIn,
    };
    let outcomes = comparison.run().unwrap();
    assert_eq!(outcomes, comparison.run().unwrap());
    let stock = outcomes[0].figures;
    for outcome in &outcomes[1..] {
        assert!((outcome.figures.utilization - stock.utilization).abs() < 1e-5);
        assert!(outcome.figures.objective < stock.objective, "{outcomes:?}");
    }
}

#[test]
fn the_shipped_model_beats_the_analytic_policy_on_load_it_has_not_seen() {
    let comparison = Comparison {
        scenario: Scenario::bursty(),
        trace: &generated(),
        policies: &[PolicyName::Greedy, PolicyName::Trimtab],
        seeds: 4,
        model: None,
        engine: Engine::Auto,
    };
    let outcomes = comparison.run().unwrap();
    let [greedy, trimtab] = [0, 1].map(|index| outcomes[index].figures.objective);
    assert!(trimtab < 0.97 * greedy, "{trimtab} against {greedy}");
}
