use super::super::behavior::{ScalingRules, Select, Step, StepPolicy};
use super::*;

/// The replicas after each round in which the policy wishes for the given number, starting from 80.
fn follow(behavior: Behavior, wishes: &[u32]) -> Vec<u32> {
    let (mut agents, alone) = ([Agent::default()], CallGraph::unconnected(1));
    let (behavior, mut replicas) = (Arc::new(behavior), 80);
    let mut after = Vec::new();
    for (round, &wish) in (0..).zip([80; 30].iter().chain(wishes)) {
        let idle = [Service {
            behavior: Some(behavior.clone()),
            ..service(replicas, 0.1)
        }];
        let mut round = Round::begin(&mut agents, &idle, context(&alone, round));
        replicas = round.guard(vec![wish])[0].replicas;
        after.push(replicas);
    }
    after.split_off(30)
}

fn down(down: ScalingRules) -> Behavior {
    Behavior {
        down,
        ..Behavior::default()
    }
}

fn up(up: ScalingRules) -> Behavior {
    Behavior {
        up,
        ..Behavior::default()
    }
}

fn each_minute(select: Select, steps: &[Step]) -> ScalingRules {
    let period = Duration::from_secs(60);
    ScalingRules {
        select,
        policies: Vec::from_iter(steps.iter().map(|&step| StepPolicy { step, period })),
        ..ScalingRules::default()
    }
}

#[test]
fn a_window_follows_the_most_cautious_recommendation_within_it() {
    let minute = || ScalingRules {
        window: Duration::from_secs(60),
        ..ScalingRules::default()
    };
    assert_eq!(
        follow(down(minute()), &[70, 75, 70, 70, 70, 70, 90]),
        [80, 80, 80, 75, 75, 70, 90]
    );
    assert_eq!(
        follow(up(minute()), &[99, 90, 99, 99, 99, 99]),
        [80, 80, 80, 90, 90, 99]
    );
}

#[test]
fn policies_limit_the_change_within_their_period_as_in_the_hpas_documentation() {
    let minutes = |select| {
        let rules = each_minute(select, &[Step::Pods(4), Step::Percent(10)]);
        let rounds = follow(down(rules), &[10; 12]);
        [rounds[0], rounds[3], rounds[4], rounds[8]]
    };
    assert_eq!(minutes(Select::LargestChange), [72, 72, 64, 57]);
    assert_eq!(minutes(Select::SmallestChange), [76, 76, 72, 68]);
    assert_eq!(minutes(Select::Disabled), [80; 4]);
}

#[test]
fn a_policy_replaces_the_limit_on_a_round_and_a_tolerance_ignores_small_changes() {
    let tenfold = each_minute(Select::LargestChange, &[Step::Percent(900)]);
    assert_eq!(follow(up(tenfold), &[300, 900]), [300, 800]);
    assert_eq!(follow(Behavior::default(), &[300, 900]), [160, 320]);
    let tolerant = ScalingRules {
        tolerance: 0.1,
        ..ScalingRules::default()
    };
    assert_eq!(follow(down(tolerant), &[73, 71]), [80, 71]);
}

#[test]
fn a_service_that_may_not_shrink_keeps_no_other_of_its_application_waiting() {
    let (graph, _) = graph(2, &[(0, 1)]);
    let replicas_after = |behavior: Option<Behavior>| {
        let mut services = [service(100, 80.0), service(100, 80.0)];
        services[0].behavior = behavior.map(Arc::new);
        let mut agents = [Agent::default(), Agent::default()];
        for round in 0..60 {
            Round::begin(&mut agents, &services, context(&graph, round));
        }
        let mut round = Round::begin(&mut agents, &services, context(&graph, 60));
        round.observations[0].priors[1] = f32::MAX;
        let decided = round.carry_out(&[Action::ScaleIn; 2]);
        [decided[0].replicas, decided[1].replicas]
    };
    assert_eq!(replicas_after(None), [98, 100]);
    let disabled = down(each_minute(Select::Disabled, &[]));
    assert_eq!(replicas_after(Some(disabled)), [100, 98]);
}

#[test]
fn another_writers_change_is_undone_no_faster_than_the_policy_allows() {
    let mut rules = each_minute(Select::LargestChange, &[Step::Pods(1)]);
    rules.policies[0].period = Duration::from_secs(600);
    let behavior = Arc::new(down(rules));
    let (mut agents, alone) = ([Agent::default()], CallGraph::unconnected(1));
    let mut decide = |round, replicas| {
        let idle = [Service {
            behavior: Some(behavior.clone()),
            ..service(replicas, 0.1)
        }];
        Round::begin(&mut agents, &idle, context(&alone, round)).guard(vec![2])[0].replicas
    };
    (0..30).for_each(|round| _ = decide(round, 2));
    // A scale-out bars scaling in for a minute anyway.
    let after = Vec::from_iter((30..36).map(|round| decide(round, 16)));
    assert_eq!(after, [16, 16, 16, 16, 15, 15]);
}

#[test]
fn a_stale_round_after_each_step_does_not_restart_the_window() {
    let behavior = Arc::new(down(ScalingRules {
        window: Duration::from_secs(300),
        ..each_minute(Select::LargestChange, &[Step::Pods(1)])
    }));
    let (mut agents, alone) = ([Agent::default()], CallGraph::unconnected(1));
    let (mut replicas, mut stale) = (16, false);
    for round in 0..40 {
        let idle = [Service {
            behavior: Some(behavior.clone()),
            stale,
            ..service(replicas, 0.1)
        }];
        let next =
            Round::begin(&mut agents, &idle, context(&alone, round)).guard(vec![2])[0].replicas;
        (replicas, stale) = (next, next != replicas);
    }
    // The window takes five minutes, and each of the next five takes a pod.
    assert_eq!(replicas, 11);
}

#[test]
fn memory_within_a_tenth_of_its_target_adds_no_replica() {
    let replicas_at = |memory| {
        let mut services = [service(10, 5.0)];
        services[0].limits.memory_target = Some(0.7);
        services[0].reading.as_mut().unwrap().memory = memory;
        let (mut agents, alone) = ([Agent::default()], CallGraph::unconnected(1));
        Round::begin(&mut agents, &services, context(&alone, 0)).guard(vec![10])[0].replicas
    };
    assert_eq!([0.72, 0.8].map(replicas_at), [10, 12]);
}
