//! Overloaded nodes: chains that make room, their first call on the caps, and plans that look ahead.

use std::time::Duration;

use super::movable;
use super::scene::{Scene, every_policy, policy};
use crate::cluster::fixture::*;
use crate::cluster::*;
use crate::decide::rebalance::evaluator::Purpose;
use crate::decide::rebalance::gate::{Gate, InFlight};
use crate::decide::rebalance::history::AdmittedMove;
use crate::decide::rebalance::plan::{Horizon, Planner};
use crate::decide::scorer::Scorer;

/// The hog requests 3 cores. Only `other` has room by requests, and only for 2.
fn full_by_requests(policy: (Scorer, Planner), hot_cores: f32) -> Scene {
    let nodes = [
        ("hot", hot_cores),
        ("cool", 0.0),
        ("other", 1.0),
        ("far", 5.0),
    ];
    let mut scene = Scene::new(&nodes, policy);
    scene.deploy(&movable("hog", 3000), 4.0, &["hot", "far"]);
    scene.deploy(&movable("idle", 2000), 0.1, &["cool", "other"]);
    scene.deploy(&template("fixed", 6500), 0.0, &["hot", "cool", "far"]);
    scene.deploy(&template("smaller", 6000), 0.0, &["other"]);
    scene
}

fn make_moves(gate: &mut Gate, count: usize) {
    for index in 0..count {
        let mut earlier = pod("earlier", &template(&format!("earlier{index}"), 0));
        let template = std::sync::Arc::make_mut(&mut earlier.template);
        template.workload.name = ObjectName::new("elsewhere", &index.to_string());
        let admitted = AdmittedMove::of(&earlier, Name::default());
        gate.history
            .add_finished(admitted, Duration::ZERO, gate.now);
    }
}

#[test]
fn a_cool_pod_makes_room_and_the_hot_one_follows_only_once_it_has_gone() {
    every_policy(|policy| {
        let mut scene = full_by_requests(policy, 6.0);
        let plan = scene.plan_at_once(|_| ());
        assert_eq!(scene.moved(&plan), ["idle>other"]);
        let step = &plan.moves[0];
        assert!(matches!(step.purpose, Purpose::MakeRoomFor(_)) && step.profit() > 0.0);

        // The live planner counts a move in flight as landed.
        scene.f.cluster.relocate(step.pod, step.target, scene.f.now);
        let in_flight = InFlight {
            workload: movable("idle", 0).workload,
            source: "cool".into(),
            target: "other".into(),
            is_parked: false,
        };
        let meanwhile = scene.plan_at_once(|gate| gate.in_flight.push(in_flight.clone()));
        assert_eq!((meanwhile.moves, meanwhile.short_of_room), (vec![], vec![]));
        let really_gone = scene.plan_at_once(|gate| {
            gate.shown_as_they_are.insert(in_flight.workload.clone());
            gate.in_flight.push(in_flight);
        });
        assert_eq!(scene.moved(&really_gone), ["hog>cool"]);
        let plan = scene.plan_at_once(|_| ());
        assert_eq!(scene.moved(&plan), ["hog>cool"]);
    });
}

#[test]
fn a_chain_is_listed_whole_and_is_not_begun_unless_it_pays_and_can_be_finished() {
    let moves = |hot_cores, change: fn(&mut Gate)| {
        let mut scene = full_by_requests(policy(1), hot_cores);
        scene.daemons[3].1 = 3.0;
        scene.horizon = Horizon::InTurn(10);
        let plan = scene.plan_at_once(change);
        scene.moved(&plan)
    };
    assert_eq!(moves(6.0, |_| ()), ["idle>other", "hog>cool"]);
    assert_eq!(moves(6.0, |gate| make_moves(gate, 59)), [""; 0]);
    assert_eq!(
        moves(6.0, |gate| gate.settings.payback = Duration::from_secs(10)),
        [""; 0]
    );
    assert_eq!(
        moves(3.0, |_| ()),
        [""; 0],
        "its node is not near a ceiling"
    );
}

/// Three nodes at 99%, 92% and 70%, each with a workload of its own, and three idle ones.
fn unevenly_hot() -> Scene {
    let nodes = [
        ("worst", 7.9),
        ("hot", 7.2),
        ("warm", 3.0),
        ("x", 0.0),
        ("y", 0.0),
        ("z", 0.0),
    ];
    let mut scene = Scene::new(&nodes, policy(1));
    scene.horizon = Horizon::InTurn(10);
    for (node, cores) in [("worst", 1.0), ("hot", 1.0), ("warm", 2.0)] {
        scene.deploy(&movable(node, 100), cores, &[node, node]);
    }
    scene
}

fn sources(change: impl FnOnce(&mut Gate)) -> (Vec<String>, usize) {
    let mut scene = unevenly_hot();
    let plan = scene.plan_at_once(change);
    let name = |id| scene.f.cluster.node(id).spec().name.to_string();
    (
        plan.moves.iter().map(|it| name(it.source)).collect(),
        plan.held_by_cap.len(),
    )
}

#[test]
fn the_last_moves_of_the_hour_go_to_the_worst_nodes() {
    let after = |made| sources(|gate| make_moves(gate, made));
    assert_eq!(
        after(0),
        (vec!["worst".into(), "hot".into(), "warm".into()], 0)
    );
    assert_eq!(after(45), (vec!["worst".into(), "hot".into()], 1));
    assert_eq!(after(59), (vec!["worst".into()], 2));
    assert_eq!(after(60), (vec![], 3));
}

#[test]
fn only_overloaded_leaves_a_warm_node_alone() {
    assert_eq!(
        sources(|gate| gate.settings.only_overloaded = true).0,
        ["worst", "hot"]
    );
}

#[test]
fn a_plan_that_looks_ahead_lists_what_round_after_round_would_do() {
    let scene = || {
        let mut scene = Scene::new(
            &[("hot", 0.1), ("a", 0.0), ("b", 0.5), ("c", 1.0)],
            policy(1),
        );
        for (index, cores) in [3.0, 1.5, 1.4, 1.3, 1.2, 0.9, 0.7].into_iter().enumerate() {
            scene.deploy(&movable(&format!("w{index}"), 100), cores, &["hot"]);
        }
        scene
    };
    let lone_pods = |gate: &mut Gate| gate.settings.allow.surge = true;
    let mut dry_run = scene();
    dry_run.horizon = Horizon::InTurn(60);
    let plan = dry_run.plan_at_once(lone_pods);
    let listed = dry_run.moved(&plan);

    let (mut active, mut made) = (scene(), Vec::new());
    for _ in 0..5 {
        let plan = active.plan_at_once(lone_pods);
        assert!(plan.moves.len() <= 2);
        made.extend(active.moved(&plan));
        for each in plan.moves {
            active
                .f
                .cluster
                .relocate(each.pod, each.target, active.f.now);
        }
    }
    assert!(made.len() > 2 && listed == made, "{listed:?} {made:?}");
}

#[test]
fn no_move_rests_on_a_sample_that_may_still_hold_the_last_pod_to_leave() {
    let mut scene = Scene::new(&[("hot", 4.0), ("cool", 0.0)], policy(0));
    scene.deploy(&movable("web", 100), 2.0, &["hot", "hot"]);
    let lingering = PodSpec {
        terminating: true,
        ..pod("moved", &movable("moved", 100))
    };
    scene.f.run(lingering.clone(), "hot");
    scene.f.cluster.remove_pod(&lingering.uid, scene.f.now);
    let (left, at) = (AdmittedMove::of(&lingering, "hot".into()), scene.f.now);
    let moves = [(); 4].map(|()| {
        let note = |gate: &mut Gate| gate.history.add_finished(left.clone(), Duration::ZERO, at);
        scene.plan_at_once(note).moves.len()
    });
    assert_eq!(moves, [0, 0, 0, 1]);
}

#[test]
fn a_pod_leaves_a_node_that_is_no_fuller_now_only_ahead_of_an_overload() {
    let moves_before_the_peak = |index, peak: f32| {
        let mut scene = Scene::new(&[("a", 1.0), ("b", 2.0)], policy(index));
        for name in ["one", "two"] {
            scene.deploy(&movable(name, 100), 0.5, &["a"]);
        }
        for round in 0.. {
            scene.f.wait(285);
            let slot = scene.f.now.slot_of_hour();
            let cores = if (6..9).contains(&slot) { peak } else { 0.5 };
            scene.cores.values_mut().for_each(|it| *it = cores);
            scene.sample();
            if round > 2 * 288 && slot == 4 {
                break;
            }
        }
        let plan = scene.plan_at_once(|gate| gate.settings.allow.surge = true);
        plan.moves.len()
    };
    let [analytic, learned] = [0, 1];
    assert_eq!(moves_before_the_peak(learned, 4.5), 1);
    assert_eq!(moves_before_the_peak(learned, 3.0), 0);
    assert_eq!(moves_before_the_peak(analytic, 4.5), 0);
}
