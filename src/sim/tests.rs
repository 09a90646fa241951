use std::sync::Arc;
use std::time::Duration;

use super::STEPS_PER_DAY;
use super::controller::Controller;
use super::generator::Generator;
use super::metrics::RunMetrics;
use super::network::NetworkData;
use super::policy::{DefaultScheduler, Measurement, MostAllocated, Policy};
use super::runner::{PolicyName, PolicyRunner, Tuning, run_without_fallback};
use super::scenario::{Base, Scenario};
use super::scheduler::Scheduler;
use super::simulation::{Cause, Run, run};
use super::tune::tune;
use super::world::World;
use crate::cluster::{Resources, Usage};
use crate::decide::features::FEATURE_COUNT;
use crate::decide::scorer::Scorer;
use crate::model::{Engine, Kind, Layer, QNetwork};
use crate::store::trace::{Series, Trace};

const HOUR: Duration = Duration::from_secs(3600);

/// Eight nodes, watched for six hours and scored for twelve.
fn brief(base: Base) -> Scenario {
    Scenario {
        nodes: 8,
        history: 6 * HOUR,
        scored: 12 * HOUR,
        ..Scenario::built_in(base)
    }
}

fn play(policy: PolicyName, world: &World) -> Run {
    let tuned = Tuning::stored(world.scenario.base).unwrap();
    PolicyRunner {
        tuned,
        engine: Engine::BuiltIn,
        ..PolicyRunner::default()
    }
    .run(policy, world, None)
    .unwrap()
}

fn small() -> Scenario {
    Scenario {
        nodes: 8,
        ..Scenario::bursty()
    }
}

fn generated() -> Trace {
    Generator::default().trace(0)
}

/// A policy that returns the same answers for every pod, and records the calls that it gets.
#[derive(Default)]
struct Scripted {
    rejects_all: bool,
    preferred: Option<(usize, f32)>,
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

    fn scores(&mut self, _: usize, nodes: &[usize]) -> Vec<f32> {
        let score = |&node| {
            self.preferred
                .filter(|&(preferred, _)| preferred == node)
                .map_or(0.0, |(_, score)| score)
        };
        nodes.iter().map(score).collect()
    }
}

/// Nodes of the given cores, and pods that request the given cores. A core comes with 1,000 bytes.
fn sized<'a>(trace: &'a Trace, nodes: &[u64], requests: &[u64]) -> World<'a> {
    let cores = |cores: u64| Resources {
        millicores: cores * 1000,
        bytes: cores * 1000,
    };
    let mut world = small().draw(trace, 0).unwrap().resized(nodes.len());
    for (node, &size) in world.nodes.iter_mut().zip(nodes) {
        Arc::make_mut(node).allocatable = cores(size);
    }
    world.pods.truncate(requests.len());
    for (pod, &size) in world.pods.iter_mut().zip(requests) {
        Arc::make_mut(&mut pod.template).requests = cores(size);
    }
    world.restarts.clear();
    world
}

fn scheduler<'a>(world: &'a World) -> Scheduler<'a> {
    let mut scheduler = Scheduler::new(world);
    for (index, node) in world.nodes.iter().enumerate() {
        scheduler.set_node(index, Some(node));
    }
    scheduler
}

#[test]
fn metrics_match_a_hand_calculation() {
    let usage = |cpu, memory| Usage { cpu, memory };
    let metrics = RunMetrics::of_step(
        &[usage(10.0, 1.0), usage(30.0, 1.0)],
        &[usage(10.0, 0.96), usage(15.0, 0.5)],
        2,
    );
    // u is 1 and 0.5, weighted 1:3, so the mean is 0.625; D is 40 and 2.
    let variance: f64 = 0.25 * 0.375 * 0.375 + 0.75 * 0.125 * 0.125;
    let queueing = 0.25 * 40.0 + 0.75 * 0.5 * 2.0;
    for (found, expected) in [
        (metrics.objective, 10.0 * variance + 0.05 * queueing),
        (metrics.imbalance, variance.sqrt()),
        (metrics.delay, queueing / 0.625),
        (metrics.utilization, 0.625),
        (metrics.hot_share, 0.5),
        (metrics.memory_pressure_share, 0.5),
    ] {
        assert!((found - expected).abs() < 1e-4, "{found} != {expected}");
    }
}

#[test]
fn a_policys_points_are_added_to_the_plugins() {
    // LeastAllocated gives 90 and 40.
    let trace = generated();
    let world = sized(&trace, &[60, 10], &[6]);
    let placed = |preferred| {
        let mut policy = Scripted {
            preferred,
            ..Scripted::default()
        };
        scheduler(&world).choose(0, &mut policy).unwrap()
    };
    assert_eq!(
        [None, Some((1, 40.0)), Some((1, 80.0))].map(placed),
        [0, 0, 1]
    );
    assert_eq!(scheduler(&world).choose(0, &mut MostAllocated), Ok(1));
}

#[test]
fn a_filter_that_rejects_every_node_is_skipped() {
    let mut policy = Scripted {
        rejects_all: true,
        ..Scripted::default()
    };
    let trace = generated();
    let world = sized(&trace, &[2, 8, 16], &[4]);
    assert_eq!(scheduler(&world).choose(0, &mut policy), Ok(2));
    assert_eq!(policy.offers, [[1, 2]]);
}

#[test]
fn a_pod_that_fits_nowhere_is_counted_and_overcommits_least() {
    let trace = generated();
    let run = run(&sized(&trace, &[4, 8], &[8, 5]), &mut DefaultScheduler);
    assert_eq!(
        Vec::from_iter(run.placements.iter().map(|it| it.node)),
        [1, 0]
    );
    assert_eq!(run.metrics.unfit_pods, 1.0);
}

#[test]
fn a_large_cluster_is_offered_in_rotating_samples_unless_the_scenario_offers_all() {
    let trace = generated();
    let offers = |offer_all_nodes| {
        let mut world = sized(&trace, &[8; 500], &[1, 1]);
        world.scenario.offer_all_nodes = offer_all_nodes;
        let (mut scheduler, mut policy) = (scheduler(&world), Scripted::default());
        for pod in [0, 1] {
            scheduler.choose(pod, &mut policy).unwrap();
        }
        policy.offers
    };
    assert_eq!(offers(false), [0..230, 230..460].map(Vec::from_iter));
    assert_eq!(offers(true), [0..500, 0..500].map(Vec::from_iter));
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
fn a_policy_that_asks_for_everything_is_held_to_the_cap_and_the_cooldown() {
    struct AlwaysMoves(usize);
    impl Policy for AlwaysMoves {
        fn moves(&mut self, _: &dyn Fn(usize) -> bool) -> Vec<usize> {
            (0..self.0).collect()
        }
    }
    let trace = generated();
    let mut world = brief(Base::Edge).draw(&trace, 0).unwrap();
    world.restarts.iter_mut().for_each(Vec::clear);
    let moves = |run: &Run| {
        run.placements
            .iter()
            .filter(|placement| placement.cause == Cause::Move)
            .count()
    };
    assert_eq!(moves(&run(&world, &mut AlwaysMoves(50))), 4 * 144);
    let mut capped = world.clone();
    capped.scenario.moves_per_hour = Some(6);
    capped.config.rules.limits.per_hour = 6;
    assert_eq!(moves(&run(&capped, &mut AlwaysMoves(50))), 6 * 12);

    // One pod, every half hour. On a cluster of one node, only the price of its tier changes the objective.
    let mut world = world.resized(1);
    world.pods.truncate(1);
    Arc::make_mut(&mut world.pods[0].template).mobility.tier = crate::cluster::Tier::Critical;
    let (moved, still) = (
        run(&world, &mut AlwaysMoves(1)),
        run(&world, &mut DefaultScheduler),
    );
    assert_eq!((moves(&moved), moved.metrics.moves_per_pod_day), (24, 48.0));
    assert!((moved.metrics.objective - still.metrics.objective - 0.005 * 4.0 * 48.0).abs() < 1e-6);
}

#[test]
fn every_policy_carries_the_same_load_and_repeats_exactly() {
    let trace = generated();
    let world = brief(Base::Edge)
        .draw(&trace, 1)
        .unwrap()
        .connected(&NetworkData::generated());
    let stock = play(PolicyName::Default, &world).metrics;
    for policy in PolicyName::all_for(&world.scenario) {
        let run = play(policy, &world);
        assert!(run == play(policy, &world), "{policy}");
        assert!(
            (run.metrics.utilization - stock.utilization).abs() < 1e-5,
            "{policy}"
        );
    }
}

#[test]
fn the_learned_policies_beat_the_tuned_baselines_which_beat_the_default() {
    use PolicyName::*;
    let trace = generated();
    for (base, peer) in [
        (Base::Bursty, KoordinatorTuned),
        (Base::Edge, NetworkAwareTuned),
    ] {
        let world = brief(base)
            .draw(&trace, 0)
            .unwrap()
            .connected(&NetworkData::generated());
        let [stock, peer, dqn, ppo] =
            [Default, peer, Trimtab, TrimtabPpo].map(|policy| play(policy, &world).metrics);
        assert!(peer.objective < stock.objective, "{peer:?} {stock:?}");
        for learned in [dqn, ppo] {
            assert!(learned.objective < peer.objective, "{learned:?} {peer:?}");
            assert!(learned.round_trip_ms <= stock.round_trip_ms);
        }
    }
}

#[test]
fn the_shipped_network_beats_one_of_zeros_and_one_of_schema_2_still_runs() {
    // Each workload spikes once an hour, at a minute of its own.
    let spiking = |slot| Series {
        workload: format!("at-{slot}"),
        usage: Vec::from_iter((0..3 * STEPS_PER_DAY).map(|step| Usage {
            cpu: if step % 12 == slot { 4.0 } else { 0.5 },
            memory: 1e9,
        })),
    };
    let trace = Trace {
        series: (0..12).map(spiking).collect(),
    };
    let objective = |onnx: &[u8]| -> f64 {
        let of_seed = |seed| {
            let world = small().draw(&trace, seed).unwrap();
            let network = QNetwork::from_onnx(onnx, Engine::BuiltIn).unwrap();
            let controller = Controller::new(&world, Scorer::learned(network));
            run_without_fallback(&world, controller)
                .unwrap()
                .metrics
                .objective
        };
        (0..2).map(of_seed).sum()
    };
    let zeros = Layer {
        weights: vec![0.0; FEATURE_COUNT],
        bias: vec![0.0],
    };
    let zeros = objective(&QNetwork::export(&[zeros], Default::default(), ""));
    let shipped = objective(&Kind::Placement.read(None).unwrap());
    assert!(shipped < 0.95 * zeros, "{shipped} against {zeros}");
    let released = objective(include_bytes!("../model/schema-2.onnx"));
    assert!(
        released != zeros && released < 1.1 * zeros,
        "{released} against {zeros}"
    );
}

#[test]
fn packing_empties_nodes_without_overloading_the_rest() {
    let trace = generated();
    let world = brief(Base::Pack).draw(&trace, 0).unwrap();
    let packed = play(PolicyName::Trimtab, &world).metrics;
    assert!(
        packed.nodes_in_use < 6.5 && packed.hot_share <= 0.01,
        "{packed:?}"
    );
}

#[test]
fn target_load_packing_packs_once_the_default_plugins_are_off() {
    let trace = generated();
    let scenario = Scenario {
        cpu_use: 0.1,
        requested: 0.2,
        restart_every: HOUR,
        ..brief(Base::Pack)
    };
    let packed = play(PolicyName::Trimaran, &scenario.draw(&trace, 0).unwrap()).metrics;
    assert!(packed.nodes_in_use < 5.0, "{packed:?}");
}

#[test]
fn on_the_fleet_trimtab_moves_only_what_the_shipped_rules_allow() {
    let trace = generated();
    let scenario = Scenario {
        nodes: 24,
        ..brief(Base::Fleet)
    };
    let world = scenario.draw(&trace, 0).unwrap();
    let run = play(PolicyName::Trimtab, &world);
    assert!(
        run.metrics.moves > 0.0 && run.metrics.unfit_pods == 0.0,
        "{:?}",
        run.metrics
    );
    for placement in run.placements.iter().filter(|it| it.cause == Cause::Move) {
        let pod = &world.pods[placement.pod].template;
        assert!(
            &*pod.workload.kind == "Deployment"
                && !pod.mobility.local_storage
                && pod.rules.admits(&world.nodes[placement.node])
        );
    }
}

#[test]
fn trimtab_does_not_fight_a_node_autoscaler() {
    let trace = generated();
    let world = brief(Base::Autoscaled).draw(&trace, 0).unwrap();
    let [alone, beside] =
        [PolicyName::Default, PolicyName::Trimtab].map(|policy| play(policy, &world).metrics);
    assert!(alone.nodes_in_use < 6.0, "{alone:?}");
    assert!(
        beside.nodes_in_use <= 1.02 * alone.nodes_in_use,
        "{beside:?}"
    );
    assert_eq!((beside.reversals, beside.unfit_pods), (0.0, 0.0));
}

#[test]
fn tuning_improves_on_a_baselines_defaults() {
    let trace = generated();
    let worlds = [brief(Base::Bursty).draw(&trace, 0).unwrap()];
    let tuned = tune(
        &worlds,
        &[PolicyName::TrimaranTuned],
        Tuning::default(),
        |_, _| {},
    )
    .unwrap();
    let runner = PolicyRunner {
        tuned,
        ..PolicyRunner::default()
    };
    let objective = |policy| {
        runner
            .run(policy, &worlds[0], None)
            .unwrap()
            .metrics
            .objective
    };
    assert!(objective(PolicyName::TrimaranTuned) < objective(PolicyName::Trimaran));
}

#[test]
fn the_manual_lists_the_keys_of_bursty() {
    let manual = include_str!("../../docs/reference/simulation.md");
    let (_, rest) = manual.split_once("```yaml\n").unwrap();
    let (listed, _) = rest.split_once("```").unwrap();
    assert_eq!(
        serde_saphyr::from_str::<Scenario>(listed).unwrap(),
        Scenario::bursty()
    );
}

#[test]
fn the_margin_is_students_interval() {
    let runs = [1.0, 2.0, 3.0].map(|objective| RunMetrics {
        objective,
        ..RunMetrics::default()
    });
    assert!((RunMetrics::margin(&runs).unwrap().objective - 4.303 / 3.0_f64.sqrt()).abs() < 1e-9);
    assert_eq!(RunMetrics::margin(&runs[..1]), None);
}
