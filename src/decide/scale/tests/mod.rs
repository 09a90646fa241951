mod behavior;
mod learning;

use proptest::prelude::*;

use super::fixture::service;
use super::graph::Call;
use super::*;
use crate::decide::objective::slowdown;

const UNLOADED: f32 = 0.01;

/// An actor that gives every service the same leaning.
struct Bent(Leaning);

impl Actor for Bent {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError> {
        Ok(vec![self.0; rows.len()])
    }
}

fn bent(leaning: Leaning) -> Policy {
    Policy::Learned(Box::new(Bent(leaning)))
}

fn context(graph: &CallGraph, round: u32) -> Context<'_> {
    Context {
        graph: Some(graph),
        clock: Clock {
            now: Timestamp::default() + round * ROUND,
            round: ROUND,
        },
        extra_headroom: 0.0,
    }
}

fn graph(services: usize, calls: &[(usize, usize)]) -> (CallGraph, Vec<Call>) {
    CallGraph::new(
        services,
        calls
            .iter()
            .map(|&(caller, callee)| Call { caller, callee }),
    )
}

/// Agents that have watched `before` for a quarter of an hour decide on `now`.
fn decide_all(
    before: &[Service],
    now: &[Service],
    graph: &CallGraph,
    mut policy: Policy,
) -> Vec<Decision> {
    let mut agents = vec![Agent::default(); now.len()];
    for round in 0..60 {
        Round::begin(&mut agents, before, context(graph, round));
    }
    Round::begin(&mut agents, now, context(graph, 60))
        .decide(&mut policy)
        .unwrap()
}

fn decide(before: &Service, now: &Service, policy: Policy) -> (u32, Reason) {
    let decided = decide_all(
        std::slice::from_ref(before),
        std::slice::from_ref(now),
        &CallGraph::unconnected(1),
        policy,
    )[0];
    (decided.replicas, decided.reason)
}

/// Gives each service the latency of a queue at its CPU use, plus that of its slowest callee.
fn with_latencies(mut services: Vec<Service>, graph: &CallGraph) -> Vec<Service> {
    for index in graph.callers_first().rev() {
        let below = graph
            .callees(index)
            .map(|callee| services[callee].reading.unwrap().latency.unwrap());
        let below = below.fold(0.0, f32::max);
        let reading = services[index].reading.as_mut().unwrap();
        reading.latency = Some(below + UNLOADED * slowdown(reading.cpu));
    }
    services
}

fn allowed(services: Vec<Service>, calls: &[(usize, usize)]) -> Vec<f32> {
    let graph = graph(services.len(), calls).0;
    let services = with_latencies(services, &graph);
    let decisions = decide_all(&services, &services, &graph, bent([0.0; 2]));
    decisions
        .iter()
        .map(|decided| decided.plan.unwrap().allowed_utilization)
        .collect()
}

#[test]
fn a_call_that_closes_a_cycle_is_left_out_and_callers_come_first() {
    let (graph, cyclic) = graph(4, &[(3, 0), (0, 1), (1, 2), (2, 0), (3, 3), (0, 1)]);
    assert_eq!(
        cyclic,
        [
            Call {
                caller: 2,
                callee: 0
            },
            Call {
                caller: 3,
                callee: 3
            }
        ]
    );
    assert_eq!(graph.callers_first().collect::<Vec<_>>(), [3, 0, 1, 2]);
    assert_eq!(graph.callers(1).len(), 1);
}

#[test]
fn a_chain_shares_its_objective_by_the_square_root_of_load() {
    // Slack of 6 unloaded latencies, shared 1 to 2: slowdowns of 3 and 5.
    let shares = allowed(vec![service(10, 4.0), service(40, 16.0)], &[(0, 1)]);
    assert!(
        (shares[0] - 2.0 / 3.0).abs() < 1e-3 && (shares[1] - 0.8).abs() < 1e-3,
        "{shares:?}"
    );
}

#[test]
fn a_service_off_the_slowest_path_may_run_fuller() {
    let shares = allowed(vec![service(20, 10.0); 4], &[(0, 1), (1, 2), (0, 3)]);
    assert!(shares[3] > 0.85 && shares[2] < 0.8, "{shares:?}");
}

#[test]
fn a_tighter_objective_asks_for_more_headroom_within_reason() {
    for (millis, expected) in [(1, 1.0 / 3.0), (20, 0.5), (50, 0.8), (5000, 0.9)] {
        let mut alone = service(20, 10.0);
        alone.limits.latency_objective = Some(Duration::from_millis(millis));
        assert!(
            (allowed(vec![alone], &[])[0] - expected).abs() < 1e-3,
            "{millis} ms"
        );
    }
}

#[test]
fn a_callee_scales_for_the_load_that_its_saturated_caller_holds_back() {
    let (before, now) = (
        vec![service(10, 5.0); 2],
        [service(10, 40.0), service(20, 10.0)],
    );
    let callee = |graph| decide_all(&before, &now, &graph, bent([0.0; 2]))[1].replicas;
    assert_eq!(callee(graph(2, &[(0, 1)]).0), 40);
    assert_eq!(callee(CallGraph::unconnected(2)), 20);
}

#[test]
fn load_that_a_caller_will_never_pass_on_or_already_does_is_not_announced() {
    let (chain, callee) = (graph(2, &[(0, 1)]).0, service(20, 10.0));
    let planned = |caller: Service, rounds: u32| {
        let mut agents = vec![Agent::default(); 2];
        Round::begin(
            &mut agents,
            &[service(10, 5.0), callee.clone()],
            context(&chain, 0),
        );
        for round in 1..=rounds {
            Round::begin(
                &mut agents,
                &[caller.clone(), callee.clone()],
                context(&chain, round),
            );
        }
        agents[1].demand.latest.round()
    };
    let (behind, mut at_most, mut growing) =
        (service(10, 40.0), service(10, 40.0), service(10, 40.0));
    at_most.limits.max = 15;
    growing.reading.as_mut().unwrap().unmeasured = 30;
    assert_eq!(
        [
            planned(behind.clone(), 1),
            planned(at_most, 1),
            planned(growing, 1),
            planned(behind, 50)
        ],
        [40.0, 15.0, 10.0, 10.0]
    );
}

#[test]
fn the_cost_of_a_request_is_not_learned_from_idling() {
    let (mut idle, mut burst) = (service(2, 0.12), service(2, 2.0));
    idle.reading.as_mut().unwrap().rate = Some(0.2);
    burst.reading.as_mut().unwrap().rate = Some(200.0);
    assert_eq!(
        decide(&idle, &burst, bent([-1e6, 0.0])),
        (3, Reason::Saturated)
    );
}

#[test]
fn of_two_services_that_could_each_use_the_same_slack_only_one_does() {
    let chain = graph(2, &[(0, 1)]).0;
    let services = with_latencies(vec![service(4, 2.0); 2], &chain);
    let decisions = decide_all(&services, &services, &chain, bent([-1e6, 1e6]));
    let total: u32 = decisions.iter().map(|decided| decided.replicas).sum();
    assert_eq!(total, 7);
}

#[test]
fn a_saturated_service_gets_the_floor_whatever_the_actor_says() {
    let never = || bent([-1e6, 1e6]);
    assert_eq!(
        decide(&service(10, 5.0), &service(10, 12.0), never()),
        (15, Reason::Saturated)
    );
    assert_eq!(
        decide(&service(10, 5.0), &service(10, 50.0), never()),
        (20, Reason::RateLimited)
    );
    let mut cpu_only = service(10, 50.0);
    cpu_only.reading.as_mut().unwrap().rate = None;
    assert_eq!(
        decide(&service(10, 5.0), &cpu_only, never()),
        (13, Reason::Saturated)
    );
}

#[test]
fn each_guard_bars_scaling_in_and_says_so() {
    let idle = service(20, 1.0);
    let shrink = || bent([-1e6, 1e6]);
    assert_eq!(decide(&idle, &idle, shrink()), (15, Reason::RateLimited));
    let full = Reading {
        memory: 1.2,
        ..idle.reading.unwrap()
    };
    for (now, reason) in [
        (
            Service {
                reading: None,
                ..idle.clone()
            },
            Reason::NoMetrics,
        ),
        (
            Service {
                stale: true,
                ..idle.clone()
            },
            Reason::StaleMetrics,
        ),
        (
            Service {
                reading: Some(Reading {
                    unmeasured: 1,
                    ..idle.reading.unwrap()
                }),
                ..idle.clone()
            },
            Reason::StaleMetrics,
        ),
        // Most of its pods have failed their probes, and the rest are full.
        (
            Service {
                reading: service(4, 4.0).reading,
                ..idle.clone()
            },
            Reason::Saturated,
        ),
        (
            Service {
                rolling_out: true,
                ..idle.clone()
            },
            Reason::RollingOut,
        ),
        (
            Service {
                contested: true,
                ..idle.clone()
            },
            Reason::OtherWriter,
        ),
        (
            Service {
                paused: true,
                ..idle.clone()
            },
            Reason::Paused,
        ),
        (
            Service {
                reading: Some(full),
                ..idle.clone()
            },
            Reason::MemoryFull,
        ),
        (
            Service {
                limits: Limits {
                    min: 20,
                    ..idle.limits
                },
                ..idle.clone()
            },
            Reason::AtMinimum,
        ),
    ] {
        assert_eq!(decide(&idle, &now, shrink()), (20, reason));
    }
    assert_eq!(
        decide(&service(10, 1.0), &idle, shrink()),
        (20, Reason::WarmingUp)
    );
    assert_eq!(
        decide(
            &Service {
                reading: None,
                ..idle.clone()
            },
            &idle,
            shrink()
        ),
        (20, Reason::Learning)
    );
}

#[test]
fn a_memory_target_adds_replicas() {
    let mut heavy = service(10, 1.0);
    heavy.limits.memory_target = Some(0.4);
    assert_eq!(
        decide(&heavy, &heavy, bent([0.0; 2])),
        (13, Reason::MemoryFull)
    );
}

#[test]
fn small_chances_add_up_to_an_action_and_tiny_ones_never_do() {
    let rounds_until_acting = |chance: f32| {
        let mut agent = Agent::default();
        (1..1000).find(|_| agent.choose([1.0 - chance, chance, 0.0], [true; 2]) == Action::ScaleOut)
    };
    assert_eq!(
        [0.9, 0.1, 0.002].map(rounds_until_acting),
        [Some(1), Some(11), None]
    );
}

#[test]
fn an_actor_that_gives_no_number_is_an_error() {
    let (mut agents, services) = ([Agent::default()], [service(10, 5.0)]);
    let alone = CallGraph::unconnected(1);
    let mut round = Round::begin(&mut agents, &services, context(&alone, 0));
    assert!(round.decide(&mut bent([f32::NAN, 0.0])).is_err());
}

proptest! {
    #![proptest_config(crate::properties::seeded())]

    #[test]
    fn no_readings_take_a_service_out_of_bounds_or_a_feature_out_of_the_numbers(
        rounds in prop::collection::vec(
            (signal(1e4), signal(1e12), signal(86_400.0), any::<bool>(), leaning()),
            1..80,
        ),
        min in 1..10_u32,
        span in 0..50_u32,
    ) {
        let (mut agents, mut replicas) = (vec![Agent::default(); 2], [min; 2]);
        let graph = graph(2, &[(0, 1)]).0;
        for (number, (cpu, rate, latency, stale, leaning)) in (0..).zip(rounds) {
            let services = replicas.map(|replicas| {
                let mut seen = Service { stale, ..service(replicas, 0.0) };
                (seen.limits.min, seen.limits.max) = (min, min + span);
                seen.reading = cpu.map(|cpu| Reading {
                    serving: replicas,
                    cpu,
                    rate,
                    latency,
                    queue: rate,
                    ..Reading::default()
                });
                seen
            });
            let mut round = Round::begin(&mut agents, &services, context(&graph, number));
            let mut features = round.observations.iter().flat_map(|seen| seen.features);
            prop_assert!(features.all(f32::is_finite));
            let decisions = round.decide(&mut bent(leaning)).unwrap();
            for (replicas, decided) in replicas.iter_mut().zip(decisions) {
                prop_assert!((min..=min + span).contains(&decided.replicas));
                prop_assert!(decided.replicas <= (2 * *replicas).max(*replicas + 4));
                prop_assert!(decided.replicas >= *replicas || (!stale && cpu.is_some()));
                *replicas = decided.replicas;
            }
        }
    }
}

fn leaning() -> impl Strategy<Value = [f32; 2]> {
    [-9.0..9.0_f32, -9.0..9.0_f32]
}

fn signal(most: f32) -> impl Strategy<Value = Option<f32>> {
    prop::option::weighted(
        0.9,
        prop_oneof![Just(0.0), Just(1e-42), Just(most), 0.0..1.0_f32, 0.0..most],
    )
}

#[test]
fn an_agent_whose_figures_overflow_gives_the_actor_only_finite_features() {
    let (graph, _) = graph(2, &[(0, 1)]);
    let services = with_latencies(vec![service(10, 5.0); 2], &graph);
    let mut agents = [Agent::default(), Agent::default()];
    for round in 0..80 {
        if round == 60 {
            agents[0].rescale(f32::MAX);
        }
        let round = Round::begin(&mut agents, &services, context(&graph, round));
        let mut features = round.observations.iter().flat_map(|it| it.features);
        assert!(features.all(f32::is_finite));
    }
}
