//! What the planner moves, under every policy.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;

use super::scene::{Scene, every_policy, policy};
use super::{movable, open_gate};
use crate::cluster::fixture::*;
use crate::cluster::*;
use crate::decide::rebalance::history::AdmittedMove;

#[test]
fn a_move_starts_once_it_has_paid_for_sustain_and_before_the_node_is_hot() {
    every_policy(|policy| {
        let mut scene = Scene::new(&[("warm", 7.5), ("cool", 3.0)], policy);
        scene.deploy(&movable("web", 100), 0.5, &["warm", "warm"]);
        assert!(scene.watch(120).moves.is_empty());
        // The same sample again, however much later, proves nothing.
        scene.f.wait(100);
        assert!(scene.plan(&open_gate(&scene.f)).moves.is_empty());
        let plan = scene.watch(15);
        assert_eq!(scene.moved(&plan), ["web>cool"]);
        assert_eq!(
            scene.f.cores("warm"),
            8.5,
            "planning leaves the cluster as it was"
        );
    });
}

#[test]
fn the_model_parts_pods_whose_spikes_coincide_while_they_are_still_quiet() {
    let moves = [0, 1].map(|index| {
        let mut scene = Scene::new(&[("a", 1.0), ("b", 3.0), ("c", 3.0)], policy(index));
        scene.deploy(&movable("report", 100), 1.0, &["a", "a"]);
        // They take 5 cores each for ten minutes of every hour, and the last step is a quarter of an hour before that.
        for slot in 0.. {
            scene.f.wait(285);
            let of_hour = scene.f.now.slot_of_hour();
            let cores = if (6..8).contains(&of_hour) { 5.0 } else { 1.0 };
            scene.cores.values_mut().for_each(|it| *it = cores);
            scene.sample();
            if slot > 288 && of_hour == 3 {
                break;
            }
        }
        scene.plan_at_once(|_| {}).moves.len()
    });
    assert_eq!(moves, [0, 1]);
}

#[test]
fn a_checkpoint_is_priced_by_its_memory_and_the_measured_rate() {
    let moves = [1e9, 1e4].map(|bytes_a_second| {
        let mut scene = Scene::new(&[("warm", 7.5), ("cool", 3.0)], policy(0));
        let mut cache = movable("cache", 100);
        cache.workload.kind = "Pod".into();
        cache.mobility.disruption.opted_in = true;
        cache.mobility.keeps_memory = true;
        scene.deploy(&cache, 1.0, &["warm"]);
        scene.f.cluster.catalog.checkpoint_rate = Some(bytes_a_second);
        let plan = scene.plan_at_once(|gate| {
            gate.settings.allow.recreate_in = vec!["ns".into()];
            gate.settings.allow.checkpoint = true;
        });
        plan.moves.len()
    });
    assert_eq!(moves, [1, 0]);
}

#[test]
fn a_new_leader_does_not_send_a_workload_back_to_the_node_that_it_left() {
    let mut scene = Scene::new(&[("hot", 6.0), ("cool", 0.0)], policy(0));
    let web = movable("web", 100);
    scene.deploy(&web, 1.5, &["hot", "hot"]);
    scene.sample();
    let moves = [45, 61].map(|minutes_ago| {
        let mut gate = open_gate(&scene.f);
        gate.settings.sustain = Duration::ZERO;
        let left = AdmittedMove::of(&pod("earlier", &web), "cool".into());
        let at = gate.now - Duration::from_secs(60 * minutes_ago);
        gate.history.add_finished(left, gate.settings.cooldown, at);
        gate.history = serde_json::from_value(serde_json::json!(gate.history)).unwrap();
        scene.plan(&gate).moves.len()
    });
    assert_eq!(moves, [0, 1]);
}

#[test]
fn neither_balance_nor_a_spike_moves_anything() {
    every_policy(|policy| {
        let mut scene = Scene::new(&[("a", 3.0), ("b", 3.0), ("c", 3.2)], policy);
        scene.deploy(&movable("web", 100), 1.0, &["a", "b", "c"]);
        assert!(scene.watch(60).moves.is_empty());
        scene.daemons[0].1 = 9.0;
        assert!(scene.watch(30).moves.is_empty());
        scene.daemons[0].1 = 3.0;
        assert!(scene.watch(900).moves.is_empty());
    });
}

#[test]
fn the_neighbours_of_a_pod_that_is_too_big_leave_lowest_tier_first_and_then_room_is_short() {
    every_policy(|policy| {
        let mut scene = Scene::new(&[("hot", 0.0), ("b", 2.0), ("c", 0.0)], policy);
        scene.deploy(&movable("big", 100), 9.5, &["hot", "c"]);
        for (name, tier, cores) in [
            ("vital", Tier::Critical, 1.0),
            ("batch", Tier::Low, 0.3),
            ("usual", Tier::Normal, 0.6),
        ] {
            let mut template = movable(name, 100);
            template.mobility.tier = tier;
            scene.deploy(&template, cores, &["hot", "b"]);
        }
        let plan = scene.watch(300);
        assert_eq!(scene.moved(&plan), ["batch>b", "usual>b"]);
        assert_eq!(plan.short_of_room, [scene.f.id("c")]);
    });
}

#[test]
fn nothing_moves_when_anti_affinity_bars_the_only_cool_node() {
    every_policy(|policy| {
        let mut scene = Scene::new(&[("hot", 9.0), ("cool", 0.0)], policy);
        scene.deploy(&loner(movable("web", 100)), 1.0, &["hot", "cool"]);
        let plan = scene.watch(300);
        assert_eq!(
            (plan.moves, plan.short_of_room),
            (vec![], vec![scene.f.id("hot")])
        );
    });
}

/// One that shares no node with its own kind.
fn loner(mut template: Template) -> Template {
    let name = template.workload.name.name();
    let labels = Some(Selector(vec![(
        "app".into(),
        Operator::In(vec![name.into()]),
    )]));
    template.labels = [("app", name)].into_iter().collect();
    template.rules.pod_anti_affinity = vec![PodTerm {
        labels,
        namespaces: vec!["ns".into()],
        namespace_labels: None,
        topology_key: "host".into(),
    }];
    template
}

const NODES: [&str; 6] = ["n0", "n1", "n2", "n3", "n4", "cordoned"];

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn plans_keep_every_rule_and_a_static_load_comes_to_rest(
        workloads in prop::collection::vec((0.05..2.5_f32, 100..1100_u64, 0..4_u8, 0..2_usize), 3..10),
        daemons in prop::array::uniform6(0.0..4.0_f32),
        index in 0..3_usize,
    ) {
        let mut scene = Scene::new(&NODES.into_iter().zip(daemons).collect::<Vec<_>>(), policy(index));
        scene.f.cluster.apply_node(NodeSpec { schedulable: false, ..node("cordoned") });
        // Requests leave little room on the nodes that are coolest.
        scene.deploy(&template("reserved", 8000), 0.0, &["n3", "n4"]);
        for (index, &(cores, millicores, quirk, first)) in workloads.iter().enumerate() {
            let mut template = movable(&format!("w{index}"), millicores);
            template.mobility.disruption.protected_for = if quirk == 0 { Duration::MAX } else { Duration::ZERO };
            scene.deploy(&if quirk == 1 { loner(template) } else { template }, cores, &NODES[first..first + 2]);
        }

        let (mut moves, mut quiet_rounds) = (0, 0);
        while quiet_rounds < 10 {
            scene.sample();
            let mut gate = open_gate(&scene.f);
            (gate.settings.sustain, gate.settings.cooldown) = (Duration::ZERO, Duration::ZERO);
            gate.settings.limits.in_flight = 3;
            gate.settings.limits.in_flight_per_namespace = 3;
            let plan = scene.plan(&gate);
            let cluster = &mut scene.f.cluster;
            let workloads: BTreeSet<_> = plan.moves.iter().map(|each| cluster.pod(each.pod).spec().template.workload.clone()).collect();
            prop_assert!(plan.moves.len() <= 3 && workloads.len() == plan.moves.len());
            for (node, _) in cluster.nodes() {
                prop_assert!(plan.moves.iter().filter(|each| each.source == node || each.target == node).count() <= 2);
            }
            for each in &plan.moves {
                cluster.relocate(each.pod, each.target, gate.now);
                let (own, target) = (&cluster.pod(each.pod).spec().template, cluster.node(each.target));
                let residents = || target.pods().iter().map(|&id| &cluster.pod(id).spec().template);
                prop_assert!(own.mobility.disruption.protected_for.is_zero() && target.spec().schedulable);
                prop_assert!(residents().map(|pod| pod.requests.millicores).sum::<u64>() <= 10_000);
                prop_assert!(own.rules.pod_anti_affinity.is_empty() || residents().filter(|pod| pod.workload == own.workload).count() == 1);
                prop_assert!(target.load().latest <= 9.001);
            }
            moves += plan.moves.len();
            quiet_rounds = if plan.moves.is_empty() { quiet_rounds + 1 } else { 0 };
            prop_assert!(moves <= 2 * scene.cores.len(), "pods keep moving");
        }
    }
}
