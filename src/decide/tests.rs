use super::features::FEATURE_COUNT;
use super::place::{Ranking, SchedulingRequest, Settings};
use super::scorer::{ModelError, ScoredBy, Scorer, ValueModel};
use crate::cluster::fixture::*;
use crate::cluster::*;

fn offered<T>(f: &Fixture, pod: &Template, ask: impl FnOnce(SchedulingRequest) -> T) -> T {
    let nodes: Vec<_> = f.cluster.nodes().map(|(id, _)| id).collect();
    ask(SchedulingRequest {
        cluster: &f.cluster,
        settings: &Settings::default(),
        pod,
        nodes: &nodes,
        now: f.now,
    })
}

fn rank(f: &Fixture, pod: &Template) -> Option<Ranking> {
    offered(f, pod, |request| request.rank(&mut Scorer::analytic()))
}

fn scores(f: &Fixture, pod: &Template) -> Vec<u8> {
    rank(f, pod)
        .unwrap()
        .candidates
        .iter()
        .map(|candidate| candidate.score)
        .collect()
}

fn dropped(f: &Fixture, pod: &Template) -> Vec<bool> {
    offered(f, pod, |request| request.exclusions())
        .iter()
        .map(|status| !status.passes())
        .collect()
}

fn preferring(names: &[&str]) -> Template {
    let term = NodeTerm {
        name: vec![Operator::In(
            names.iter().map(|&name| name.into()).collect(),
        )],
        ..NodeTerm::default()
    };
    Template {
        rules: Rules {
            preferred_nodes: vec![(1, term)],
            ..Rules::default()
        },
        ..template("web", 100)
    }
}

#[test]
fn scores_fall_with_load_whatever_the_size_of_the_pod() {
    let f = Fixture::measured(&[("a", 2.0), ("b", 2.0), ("c", 2.4), ("d", 6.0)]);
    for millicores in [10, 1000] {
        let mut web = template("web", millicores);
        web.requests.bytes = millicores * GIB / 10_000;
        assert_eq!(scores(&f, &web), [10, 10, 6, 0]);
    }
}

#[test]
fn filter_drops_nodes_past_the_ceiling_but_never_the_last() {
    let f = Fixture::measured(&[("a", 8.5), ("b", 7.0)]);
    assert_eq!(dropped(&f, &template("web", 100)), [false, false]);
    assert_eq!(dropped(&f, &template("web", 1000)), [true, false]);
    assert_eq!(dropped(&f, &template("web", 3000)), [false, false]);
    assert_eq!(scores(&f, &template("web", 3000)), [0, 10]);
}

#[test]
fn a_node_without_metrics_is_neither_idle_nor_a_refuge() {
    let mut f = Fixture::measured(&[("a", 2.0)]);
    f.cluster.apply_node(node("silent"));
    assert_eq!(scores(&f, &template("web", 100)), [10, 0]);
    f.sample(&[("a", 9.5)]);
    assert_eq!(dropped(&f, &template("web", 100)), [false, false]);
    f.wait(181);
    assert!(rank(&f, &template("web", 100)).is_none());
}

#[test]
fn a_preferred_node_is_kept_and_load_decides_among_the_preferred() {
    let f = Fixture::measured(&[("a", 9.5), ("b", 6.0), ("c", 8.0), ("d", 1.0)]);
    assert_eq!(dropped(&f, &preferring(&["a"])), [false; 4]);
    assert_eq!(scores(&f, &preferring(&["a"])), [10, 0, 0, 2]);
    assert_eq!(scores(&f, &preferring(&["b", "c"])), [0, 10, 0, 2]);
}

#[test]
fn a_soft_taint_wins_over_load_unless_it_is_tolerated() {
    let mut f = Fixture::measured(&[("a", 9.5), ("b", 1.0)]);
    let taint = Taint {
        key: "leaving".into(),
        value: "".into(),
        effect: Effect::PreferNoSchedule,
    };
    f.cluster.apply_node(NodeSpec {
        taints: vec![taint],
        ..node("b")
    });
    let mut web = template("web", 100);
    assert_eq!(
        (dropped(&f, &web), scores(&f, &web)),
        (vec![false, false], vec![10, 2])
    );
    web.rules.tolerations.push(Toleration::default());
    assert_eq!(
        (dropped(&f, &web), scores(&f, &web)),
        (vec![true, false], vec![0, 10])
    );
}

#[test]
fn preferences_about_other_pods_leave_only_a_nudge() {
    let f = Fixture::measured(&[("a", 9.5), ("b", 1.0)]);
    let web = Template {
        rules: Rules {
            preferred_pods: vec![(1, PodTerm::default())],
            ..Rules::default()
        },
        ..template("web", 100)
    };
    assert_eq!(
        (dropped(&f, &web), scores(&f, &web)),
        (vec![false, false], vec![0, 2])
    );
}

#[test]
fn small_replicas_do_not_share_a_node_for_a_small_gain() {
    let mut f = Fixture::measured(&[("a", 3.0), ("b", 4.0)]);
    let web = template("web", 10);
    f.run(pod("first", &web), "a");
    assert_eq!(rank(&f, &web).unwrap().best, f.id("b"));
    f.sample(&[("a", 3.0), ("b", 7.0)]);
    assert_eq!(rank(&f, &web).unwrap().best, f.id("a"));
}

#[test]
fn packing_keeps_new_pods_off_the_nodes_that_are_not_needed() {
    let packed = |loads: [f32; 3], scale_down_disabled: bool| {
        let mut f = Fixture::measured(&[("a", loads[0]), ("b", loads[1]), ("c", loads[2])]);
        f.cluster.apply_node(crate::cluster::NodeSpec {
            scale_down_disabled,
            ..node("c")
        });
        for name in ["a", "b"] {
            f.run(pod(name, &template(name, 10)), name);
        }
        let nodes = ["a", "b", "c"].map(|name| f.id(name));
        let settings = Settings {
            objective: super::objective::Objective::Pack,
            ..Settings::default()
        };
        let gate = super::rebalance::gate::Gate::new(Default::default(), Default::default(), f.now);
        let spare = super::pack::spare_nodes(&f.cluster, &gate, &settings, true);
        f.cluster.set_spare(&spare);
        let request = SchedulingRequest {
            cluster: &f.cluster,
            settings: &settings,
            pod: &template("web", 100),
            nodes: &nodes,
            now: f.now,
        };
        let best = request.rank(&mut Scorer::analytic()).unwrap().best;
        nodes.iter().position(|&node| node == best)
    };
    assert_eq!(packed([5.0, 4.0, 0.0], false), Some(1));
    assert_eq!(packed([5.0, 4.0, 0.0], true), Some(2));
    assert_eq!(packed([8.0, 7.5, 0.0], false), Some(2));
}

#[test]
fn a_failing_model_gives_way_to_the_analytic_policy() {
    struct Broken(fn(usize) -> Result<Vec<f32>, ModelError>);
    impl ValueModel for Broken {
        fn residuals(&mut self, rows: &[f32]) -> Result<Vec<f32>, ModelError> {
            self.0(rows.len() / FEATURE_COUNT)
        }
    }
    let f = Fixture::measured(&[("a", 7.0), ("b", 1.0)]);
    let web = template("web", 100);
    for model in [
        Broken(|_| Err(ModelError("no".into()))),
        Broken(|rows| Ok(vec![f32::NAN; rows])),
        Broken(|_| Ok(vec![1.0])),
    ] {
        let ranking = offered(&f, &web, |request| {
            request.rank(&mut Scorer::learned(model))
        })
        .unwrap();
        assert!(matches!(ranking.policy, ScoredBy::Fallback(_)));
        assert_eq!(ranking.candidates, rank(&f, &web).unwrap().candidates);
    }
}

/// Binds a new pod to a node, where it comes to `status`.
fn start(f: &mut Fixture, template: &Template, node: &str, status: StartStatus) {
    let name = format!("new-{}", f.cluster.pods().count());
    let pod = PodSpec {
        ready_after: (status == StartStatus::Ready).then_some(Default::default()),
        ..pod(&name, template)
    };
    let id = f.run(pod, node);
    f.cluster.follow_start(id, f.now);
    f.cluster.report_start(&Uid(name.into()), status, f.now);
    if status == REJECTED {
        let uid = f.cluster.pod(id).spec().uid.clone();
        f.cluster.remove_pod(&uid, f.now);
    }
}

const REJECTED: StartStatus = StartStatus::Failed(StartFailure::Rejected);

#[test]
fn a_node_that_rejects_pods_is_avoided_for_a_time_that_doubles() {
    let mut f = Fixture::measured(&[("a", 0.5), ("b", 4.5)]);
    let web = template("web", 100);
    let seconds_avoided = [(); 3].map(|()| {
        start(&mut f, &web, "a", REJECTED);
        let mut seconds = 0;
        while dropped(&f, &web) == [true, false] {
            assert_eq!(scores(&f, &web), [0, 10]);
            f.sample(&[("a", 0.5), ("b", 4.5)]);
            seconds += 15;
        }
        seconds
    });
    assert_eq!(seconds_avoided, [30, 60, 120]);

    // With every node failing, the pod has to try one.
    for node in ["a", "b"] {
        start(&mut f, &web, node, REJECTED);
    }
    assert_eq!(dropped(&f, &web), [false, false]);
}

#[test]
fn only_evidence_against_the_node_closes_it_to_other_workloads() {
    let is_closed = |starts: &[(&str, &str, StartStatus)]| {
        let mut f = Fixture::measured(&[("a", 0.5), ("b", 4.5), ("c", 4.5)]);
        for &(workload, node, status) in starts {
            start(&mut f, &template(workload, 10), node, status);
        }
        f.wait(1);
        dropped(&f, &template("other", 100))[0]
    };
    let bad_image = StartStatus::Failed(StartFailure::ImagePull);
    let ready = StartStatus::Ready;
    assert!(is_closed(&[("x", "a", REJECTED), ("y", "a", REJECTED)]));
    assert!(is_closed(&[("x", "b", ready), ("x", "a", REJECTED)]));
    assert!(!is_closed(&[("x", "a", REJECTED)]));
    assert!(!is_closed(&[("x", "a", bad_image), ("y", "a", bad_image)]));
    assert!(!is_closed(&[("x", "b", ready), ("x", "a", bad_image)]));
    let bad_command = StartStatus::Failed(StartFailure::RuntimeError);
    assert!(!is_closed(&[("x", "b", ready), ("x", "a", bad_command)]));
}

#[test]
fn a_workload_that_crashes_everywhere_does_not_pile_up_on_the_last_node() {
    let mut f = Fixture::measured(&[("a", 1.0), ("b", 1.0), ("c", 1.0)]);
    let web = template("web", 100);
    for node in ["a", "b"] {
        start(
            &mut f,
            &web,
            node,
            StartStatus::Failed(StartFailure::CrashLoop),
        );
    }
    f.wait(1);
    assert_eq!(dropped(&f, &web), [false; 3]);
}

#[test]
fn a_node_where_a_pod_never_starts_is_avoided_by_its_replicas() {
    let mut f = Fixture::measured(&[("a", 0.5), ("b", 4.5)]);
    let web = template("web", 100);
    start(&mut f, &web, "a", StartStatus::Creating);
    let is_avoided = [119, 2].map(|seconds| {
        f.wait(seconds);
        dropped(&f, &web)[0]
    });
    assert_eq!(is_avoided, [false, true]);
}

#[test]
fn an_idle_node_of_another_platform_is_not_favoured_without_evidence() {
    let scores_with = |label, arrange: fn(&mut Fixture, &Template)| {
        let mut f = Fixture::measured(&[("a", 5.0), ("b", 6.0), ("odd", 0.0)]);
        f.cluster.apply_node(NodeSpec {
            labels: [label].into_iter().collect(),
            ..node("odd")
        });
        let web = template("web", 100);
        arrange(&mut f, &web);
        scores(&f, &web)
    };
    let (windows, arm) = (
        ("kubernetes.io/os", "windows"),
        ("kubernetes.io/arch", "arm64"),
    );
    assert_eq!(scores_with(windows, |_, _| {}), [10, 4, 0]);
    // The scheduler decides alone, since many images run on both.
    assert_eq!(scores_with(arm, |_, _| {}), [10, 10, 10]);
    assert_eq!(
        scores_with(arm, |f, web| _ = f.run(pod("first", web), "odd"))[2],
        10
    );
}
