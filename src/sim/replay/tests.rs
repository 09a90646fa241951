use std::sync::Arc;
use std::time::Duration;

use super::evaluate::{ReplayInputs, ReplayReport, ReplayResult, evaluate};
use super::*;
use crate::cluster::{
    Effect, ObjectName, Operator, PodTerm, Resources, Selector, Taint, Template, Timestamp,
    WorkloadKey,
};
use crate::sim::STEP;
use crate::sim::runner::{PolicyName as P, PolicyRunner};
use crate::sim::simulation::Cause;
use crate::store::recording::{BoundPod, Frame, Unknown};

const STEPS: usize = 24;
const MOVERS: [P; 5] = [
    P::Descheduler,
    P::Koordinator,
    P::Greedy,
    P::Trimtab,
    P::TrimtabPpo,
];

struct FixturePod {
    template: Template,
    node: usize,
    steps: Range<usize>,
    cores: fn(usize) -> f32,
}

/// Nodes of ten cores, named by their numbers, for two hours.
struct Fixture {
    nodes: Vec<(NodeSpec, Range<usize>)>,
    pods: Vec<FixturePod>,
    /// What node 0 uses besides its pods.
    daemons: fn(usize) -> f32,
    /// Edits each step's frame after it is built.
    edit: fn(usize, &mut Frame),
}

fn cores(cores: u64) -> Resources {
    Resources {
        millicores: cores * 1000,
        bytes: cores << 30,
    }
}

fn on_host(host: &str) -> Selector {
    Selector(vec![("host".into(), Operator::In(vec![host.into()]))])
}

impl Fixture {
    /// Four replicas take node 0 to 98%, while two nodes idle.
    fn crowded() -> Self {
        let node = |name: &str| NodeSpec {
            labels: [("host", name)].into_iter().collect(),
            ..NodeSpec::new(name, cores(10))
        };
        let mut fixture = Self {
            nodes: ["0", "1", "2"].map(|name| (node(name), 0..STEPS)).into(),
            pods: Vec::new(),
            daemons: |_| 0.2,
            edit: |_, _| (),
        };
        for _ in 0..4 {
            fixture.add("web", 0).cores = |_| 2.4;
        }
        fixture
    }

    fn add(&mut self, workload: &str, node: usize) -> &mut FixturePod {
        let key = WorkloadKey {
            kind: "Deployment".into(),
            name: ObjectName::new("shop", workload),
        };
        let mut template = Template::new(key, cores(1));
        template.labels = [("app", workload)].into_iter().collect();
        self.pods.push(FixturePod {
            template,
            node,
            steps: 0..STEPS,
            cores: |_| 0.1,
        });
        self.pods.last_mut().unwrap()
    }

    fn with(mut self, change: impl Fn(&mut FixturePod)) -> Self {
        self.pods.iter_mut().for_each(change);
        self
    }

    fn frame(&self, step: usize) -> Frame {
        let usage = |cpu| Some(Usage { cpu, memory: 1e8 });
        let pods = || {
            self.pods
                .iter()
                .enumerate()
                .filter(|(_, pod)| pod.steps.contains(&step))
        };
        let node = |(index, (spec, steps)): (usize, &(NodeSpec, Range<usize>))| {
            let own = pods()
                .filter(|(_, pod)| pod.node == index)
                .map(|(_, pod)| (pod.cores)(step));
            let daemons = if index == 0 {
                (self.daemons)(step)
            } else {
                0.2
            };
            steps
                .contains(&step)
                .then(|| (Arc::new(spec.clone()), usage(daemons + own.sum::<f32>())))
        };
        let pod = |(index, pod): (usize, &FixturePod)| {
            let placed = BoundPod {
                name: ObjectName::new("shop", &index.to_string()),
                node: pod.node.to_string().into(),
                template: Arc::new(pod.template.clone()),
                unknown: None,
            };
            (placed, usage((pod.cores)(step)))
        };
        let mut frame = Frame {
            at: Timestamp::default() + STEP * step as u32,
            nodes: self.nodes.iter().enumerate().filter_map(node).collect(),
            pods: pods().map(pod).collect(),
            ..Frame::default()
        };
        (self.edit)(step, &mut frame);
        frame
    }

    fn recording(&self) -> Recording {
        Recording::new(
            Timeline::of((0..STEPS).map(|step| self.frame(step)), STEP),
            Config::default(),
        )
    }

    fn evaluate(&self, policies: &[P]) -> ReplayReport {
        let inputs = ReplayInputs {
            name: "<scene>".into(),
            policies: policies.into(),
            seeds: 1,
            runner: PolicyRunner::default(),
            log_to: None,
        };
        evaluate(&self.recording(), inputs, || ()).unwrap()
    }

    /// Each placement after the first step, as its pod, node and cause.
    fn placements(&self, policy: P) -> Vec<(usize, usize, Cause)> {
        let recording = self.recording();
        let run = PolicyRunner::default().run(policy, &recording.world(0, 0..STEPS, 0), None);
        let later = run.unwrap().placements.into_iter().filter(|it| it.step > 0);
        later.map(|it| (it.pod, it.node, it.cause)).collect()
    }
}

#[test]
fn one_move_ends_a_hot_spell_that_lasted_the_whole_recording() {
    let report = Fixture::crowded().evaluate(&[P::Default, P::Trimtab]);
    let [recorded, default, trimtab]: &[ReplayResult; 3] = report.results[..].try_into().unwrap();
    assert_eq!(
        (recorded.metrics.hot_node_hours, recorded.metrics.moves),
        (2.0, 0.0)
    );
    assert_eq!(
        (default.hot_node_hours_avoided, default.metrics.moves),
        (0.0, 0.0)
    );
    // It has to see one step first, and the cooldown allows at most four moves.
    assert!((trimtab.hot_node_hours_avoided - 23.0 / 12.0).abs() < 1e-9);
    assert!((1.0..=4.0).contains(&trimtab.metrics.moves));
    assert!(report.fidelity.mean_error < 1e-6 && report.mobility.movable == 4);
    let page = report.html().unwrap();
    assert!(page.contains("would have avoided 1.9 of 2.0") && !page.contains("<scene>"));
}

#[test]
fn the_headline_does_not_credit_what_the_stock_scheduler_gets_too() {
    // The recording has new pods crowd one node, which no simulated scheduler would do.
    let mut fixture = Fixture::crowded().with(|pod| pod.steps = 2..STEPS);
    fixture.add("first", 1);
    let inputs = ReplayInputs {
        name: String::new(),
        policies: vec![P::Trimtab],
        seeds: 3,
        runner: PolicyRunner::default(),
        log_to: None,
    };
    let report = evaluate(&fixture.recording(), inputs, || ()).unwrap();
    assert!(report.results[1].hot_node_hours_avoided > 1.8);
    let text = report.text().unwrap();
    assert!(
        text.contains("stock scheduler, trimtab would have avoided 0.0 ± 0.0 of 0.0 hot"),
        "{text}"
    );
}

#[test]
fn load_that_pods_do_not_explain_shows_as_a_poor_match() {
    let mut fixture = Fixture::crowded().with(|pod| pod.cores = |_| 0.5);
    fixture.daemons = |step| if step % 4 == 0 { 8.0 } else { 0.5 };
    let report = fixture.evaluate(&[]);
    let fit = &report.fidelity;
    assert!(
        (fit.mean_error - 0.75 / 4.0 / 3.0).abs() < 1e-6,
        "{}",
        fit.mean_error
    );
    assert_eq!(
        (fit.recorded_hot_node_hours, fit.replayed_hot_node_hours),
        (0.5, 0.0)
    );
    assert!(report.text().unwrap().contains("poor match"));
}

#[test]
fn no_policy_moves_what_may_not_move_or_breaks_a_constraint() {
    let opted_out = Fixture::crowded()
        .with(|pod| pod.template.mobility.disruption.protected_for = Duration::MAX);
    let selecting = Fixture::crowded().with(|pod| pod.template.rules.node_selector = on_host("0"));
    let mut tainted = Fixture::crowded();
    let taint = Taint {
        key: "team".into(),
        value: "other".into(),
        effect: Effect::NoSchedule,
    };
    tainted.nodes[1].0.taints.push(taint);
    for policy in MOVERS {
        assert_eq!(opted_out.placements(policy), [], "{policy}");
        assert!(
            selecting.placements(policy).iter().all(|it| it.1 == 0),
            "{policy}"
        );
        let moves = tainted.placements(policy);
        assert!(
            !moves.is_empty() && moves.iter().all(|it| it.1 != 1),
            "{policy}: {moves:?}"
        );
    }
}

#[test]
fn a_new_pod_goes_where_the_policy_and_its_rules_say() {
    let mut fixture = Fixture::crowded().with(|pod| pod.template.mobility.system_pod = true);
    // By requests node 0 is the emptiest, and the cool node that has more room is barred.
    fixture.add("db", 1).template.requests = cores(6);
    fixture.add("cache", 2).template.requests = cores(8);
    let late = fixture.add("late", 0);
    late.steps = 5..20;
    late.template.rules.pod_anti_affinity.push(PodTerm {
        labels: Some(Selector(vec![(
            "app".into(),
            Operator::In(vec!["db".into()]),
        )])),
        namespaces: vec!["shop".into()],
        topology_key: "host".into(),
        ..PodTerm::default()
    });
    assert_eq!(fixture.placements(P::Recorded), [(6, 0, Cause::Start)]);
    assert_eq!(fixture.placements(P::Default), [(6, 0, Cause::Start)]);
    assert_eq!(fixture.placements(P::Trimtab), [(6, 2, Cause::Start)]);
    fixture.pods[6].template.mobility.scheduler = "another".into();
    assert_eq!(fixture.placements(P::Trimtab), [(6, 0, Cause::Start)]);
}

#[test]
fn pods_use_a_node_only_while_it_existed() {
    let mut fixture = Fixture::crowded();
    fixture.nodes.truncate(2);
    fixture.nodes[1].1 = 3..6;
    let placements = fixture.placements(P::Trimtab);
    let ends: Vec<_> = placements.iter().map(|it| (it.1, it.2)).collect();
    assert_eq!(ends, [(1, Cause::Move), (0, Cause::Drain)]);
    let avoided = fixture.evaluate(&[P::Trimtab]).results[1].hot_node_hours_avoided;
    assert!((avoided - 2.0 / 12.0).abs() < 1e-9, "{avoided}");
}

#[test]
fn a_node_is_promised_only_if_a_run_has_emptied_it() {
    let removable = |change: fn(&mut FixturePod)| {
        let mut fixture = Fixture::crowded();
        fixture.pods.clear();
        (0..3).for_each(|node| _ = fixture.add("web", node));
        let mut fixture = fixture.with(change);
        for node in 0..3 {
            let agent = &mut fixture.add("agent", node).template;
            (agent.workload.kind, agent.mobility.system_pod) = ("DaemonSet".into(), true);
        }
        fixture.evaluate(&[]).removable_nodes.count
    };
    assert_eq!(removable(|_| ()), 2);
    assert_eq!(removable(|pod| pod.template.requests = cores(4)), 1);
    assert_eq!(
        removable(|pod| pod.template.requests = cores(5)),
        0,
        "idle, but requested"
    );
    assert_eq!(removable(|pod| pod.cores = |_| 5.0), 0);
    assert_eq!(
        removable(|pod| pod.template.mobility.local_storage = true),
        0,
        "they fit, but may not move"
    );
    assert_eq!(
        removable(|pod| pod.template.rules.node_selector = on_host(&pod.node.to_string())),
        0
    );
    assert_eq!(removable(|pod| pod.template.rules.opaque = pod.node > 0), 1);
}

/// One idle pod on each node, so that two nodes are removable.
fn idle(edit: fn(usize, &mut Frame)) -> Fixture {
    let mut fixture = Fixture {
        pods: Vec::new(),
        edit,
        ..Fixture::crowded()
    };
    (0..3).for_each(|node| _ = fixture.add("web", node));
    fixture
}

#[test]
fn a_node_that_its_autoscaler_must_keep_cannot_go() {
    let kept = idle(|_, frame| {
        for (node, _) in &mut frame.nodes[1..] {
            Arc::make_mut(node).scale_down_disabled = true;
        }
    });
    assert_eq!(kept.evaluate(&[]).removable_nodes.count, 1);
}

#[test]
fn what_is_unknown_frees_no_node_and_is_reported() {
    let check = |fixture: Fixture, removable: usize, says: &str| {
        let report = fixture.evaluate(&[]);
        let text = report.text().unwrap();
        assert!(
            report.removable_nodes.count == removable && text.contains(says),
            "{text}"
        );
    };
    check(idle(|_, _| ()), 2, "kept that many empty");
    let guessed = idle(|_, frame| _ = frame.guessed_nodes.insert("1".into()));
    check(guessed, 2, "lacks the labels and taints of 1 nodes.");
    let unsized_pod = idle(|_, frame| frame.pods[0].0.unknown = Some(Unknown::Requests));
    check(unsized_pod, 1, "the requests of 1 pods");
    let unmeasured = idle(|_, frame| frame.pods.iter_mut().for_each(|pod| pod.1 = None));
    check(unmeasured, 0, "the usage of 3 pods");
    let busy = idle(|_, frame| {
        frame
            .nodes
            .iter_mut()
            .flat_map(|node| &mut node.1)
            .for_each(|used| used.cpu = 5.0);
    });
    check(busy, 0, "Pods explain little");
}

#[test]
fn a_later_resize_does_not_rewrite_the_past() {
    let shrunk = idle(|step, frame| {
        for (pod, _) in frame.pods.iter_mut().filter(|_| step < 5) {
            Arc::make_mut(&mut pod.template).requests = cores(6);
        }
    });
    assert_eq!(shrunk.evaluate(&[]).removable_nodes.count, 0);

    let mut grown = Fixture::crowded();
    grown.edit = |step, frame| {
        if step >= STEPS / 2 {
            Arc::make_mut(&mut frame.nodes[0].0).allocatable = cores(20);
        }
    };
    let report = grown.evaluate(&[]);
    assert_eq!(report.results[0].metrics.hot_node_hours, 1.0);
    assert_eq!(report.fidelity.recorded_hot_node_hours, 1.0);
}

#[test]
fn backgrounds_can_be_kept_from_a_later_period() {
    let mut fixture = idle(|_, _| ());
    fixture.daemons = |step| if step < 8 { 1.0 } else { 3.0 };
    let mut recording = fixture.recording();
    assert_eq!(recording.background_usage[0].cpu.round(), 3.0);
    recording.estimate_background_usage(8);
    assert_eq!(recording.background_usage[0].cpu.round(), 1.0);
}

#[test]
fn the_report_points_to_advice_only_where_requests_keep_the_nodes() {
    let points = |fixture: Fixture| {
        let text = fixture.evaluate(&[P::Default]).text().unwrap();
        text.contains("`trimtab advise --recording`")
    };
    let mut oversized = Fixture::crowded();
    for node in [0, 1, 2] {
        oversized.add("idle", node).template.requests = cores(6);
    }
    assert_eq!([Fixture::crowded(), oversized].map(points), [false, true]);
}
