//! Placement, planning and packing among nodes that not every pod may use.

use std::sync::Arc;

use super::scene::{Scene, every_policy, policy};
use super::{movable, open_gate};
use crate::cluster::fixture::*;
use crate::cluster::*;
use crate::decide::objective::Objective;
use crate::decide::place::{Fraction, PoolOverrides, SchedulingRequest};
use crate::decide::rebalance::gate::InFlight;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::rebalance::steer;
use crate::decide::{pack, place};

const SIX: [&str; 6] = ["a0", "a1", "a2", "a3", "a4", "a5"];
const TAINTED: [&str; 4] = ["t0", "t1", "t2", "t3"];

fn in_pool(mut template: Template, pool: &str) -> Template {
    let is_named = Operator::In(vec![pool.into()]);
    template.rules.node_selector = Selector(vec![(NODE_POOL_LABEL.into(), is_named)]);
    template
}

fn taint(spec: &mut NodeSpec) {
    spec.taints.push(Taint {
        key: "dedicated".into(),
        value: Name::default(),
        effect: Effect::NoSchedule,
    });
}

fn idle(names: &[&'static str]) -> Vec<(&'static str, f32)> {
    names.iter().map(|&name| (name, 0.0)).collect()
}

fn overrides(yaml: &str) -> PoolOverrides {
    serde_saphyr::from_str(yaml).unwrap()
}

fn spare(scene: &mut Scene) -> Vec<String> {
    spare_if(scene, true)
}

fn spare_if(scene: &mut Scene, relocates: bool) -> Vec<String> {
    scene.sample();
    let spare = pack::spare_nodes(
        &scene.f.cluster,
        &open_gate(&scene.f),
        &scene.placement,
        relocates,
    );
    let name = |&id: &NodeId| scene.f.cluster.node(id).spec().name.to_string();
    spare.iter().map(name).collect()
}

fn offer<T>(scene: &Scene, nodes: &[&str], ask: impl FnOnce(SchedulingRequest) -> T) -> T {
    ask(SchedulingRequest {
        cluster: &scene.f.cluster,
        settings: &scene.placement,
        pod: &movable("web", 100),
        nodes: &Vec::from_iter(nodes.iter().map(|name| scene.f.id(name))),
        now: scene.f.now,
    })
}

#[test]
fn a_node_that_a_pod_cannot_use_changes_nothing_for_it() {
    let barriers: [fn(&mut NodeSpec); 4] = [
        taint,
        |spec| spec.schedulable = false,
        |spec| spec.labels = [("kubernetes.io/os", "windows")].into_iter().collect(),
        |spec| (taint(spec), spec.speed = 100.0).0,
    ];
    for (index, objective) in [
        (0, Objective::Balance),
        (1, Objective::Balance),
        (1, Objective::Pack),
    ] {
        let outcome = |barrier: Option<fn(&mut NodeSpec)>| {
            let mut nodes = vec![("hot", 6.0), ("mild", 5.5), ("cool", 4.5)];
            nodes.extend(barrier.map(|_| ("huge", 0.0)));
            let mut scene = Scene::new(&nodes, policy(index));
            scene.placement.objective = objective;
            if let Some(barrier) = barrier {
                scene.edit_nodes(&["huge"], |spec| spec.allocatable.millicores = 500_000);
                scene.edit_nodes(&["huge"], barrier);
            }
            scene.f.cluster.apply_node(node("unmeasured"));
            scene.deploy(&movable("web", 100), 1.5, &["hot", "hot"]);
            let plan = scene.plan_at_once(|_| ());
            let ranking = offer(&scene, &["hot", "mild", "cool", "unmeasured"], |request| {
                request.rank(&mut policy(index).0).unwrap()
            });
            let scores = Vec::from_iter(ranking.candidates.iter().map(|it| (it.score, it.q)));
            let gains = Vec::from_iter(plan.moves.iter().map(|it| it.gain));
            (scene.moved(&plan), gains, scores)
        };
        let alone = outcome(None);
        assert_eq!(alone.0, ["web>cool"]);
        for barrier in barriers {
            assert_eq!(outcome(Some(barrier)), alone);
        }
    }
}

#[test]
fn a_warm_pool_does_not_take_the_planners_attention_from_another() {
    every_policy(|policy| {
        let mut scene = Scene::new(&idle(&[&SIX[..], &["b0", "b1"]].concat()), policy);
        scene.label(&SIX, NODE_POOL_LABEL, "a");
        scene.label(&["b0", "b1"], NODE_POOL_LABEL, "b");
        for index in 0..7 {
            scene.deploy(
                &in_pool(movable(&format!("held{index}"), 100), "a"),
                1.0,
                &SIX,
            );
        }
        let nodes = [&["b0"; 16][..], &["b1"; 2]].concat();
        scene.deploy(&in_pool(movable("web", 100), "b"), 0.5, &nodes);
        let plan = scene.plan_at_once(|_| ());
        assert_eq!(scene.moved(&plan), ["web>b1"]);
    });
}

#[test]
fn packing_empties_general_nodes_whatever_a_tainted_pool_holds() {
    for selects_its_pool in [true, false] {
        let mut scene = Scene::new(&idle(&[&SIX[..], &TAINTED].concat()), policy(1));
        scene.placement.objective = Objective::Pack;
        scene.edit_nodes(&TAINTED, taint);
        scene.label(&TAINTED, NODE_POOL_LABEL, "db");
        for name in ["web", "api", "worker"] {
            scene.deploy(&movable(name, 1000), 1.23, &SIX);
        }
        let mut large = movable("db", 8000);
        large.rules.tolerations.push(Toleration::default());
        scene.deploy(
            &if selects_its_pool {
                in_pool(large, "db")
            } else {
                large
            },
            7.0,
            &TAINTED,
        );
        assert_eq!(spare(&mut scene), ["a0", "a1"]);
        assert_eq!(scene.plan_at_once(|_| ()).moves.len(), 2);
    }
}

#[test]
fn only_nodes_that_can_be_emptied_are_spare() {
    let blockers: [fn(&mut Template); 4] = [
        |pod| pod.workload.kind = "Pod".into(),
        |pod| pod.mobility.local_storage = true,
        |pod| {
            pod.rules.node_selector = Selector(vec![(
                "host".into(),
                Operator::In(vec!["a0".into(), "a1".into()]),
            )])
        },
        |pod| pod.requests.millicores = 9000,
    ];
    for block in blockers {
        let mut scene = Scene::new(&idle(&SIX), policy(0));
        scene.placement.objective = Objective::Pack;
        let mut stuck = movable("stuck", 6000);
        block(&mut stuck);
        scene.deploy(&stuck, 0.1, &SIX[..2]);
        scene.deploy(&movable("web", 1000), 2.0, &[&SIX[2..], &SIX[2..]].concat());
        scene.deploy(&movable("api", 100), 1.0, &SIX[2..]);
        let spare = spare(&mut scene);
        assert!(
            spare.contains(&"a2".into()) && spare.iter().all(|it| **it >= *"a2"),
            "{spare:?}"
        );
    }
}

#[test]
fn a_pool_has_its_own_objective_and_ceilings() {
    let mut scene = Scene::new(&idle(&SIX), policy(0));
    scene.label(&SIX[..3], NODE_POOL_LABEL, "batch");
    scene.label(&SIX[3..], NODE_POOL_LABEL, "web");
    scene.deploy(&in_pool(movable("batch", 100), "batch"), 3.0, &SIX[..3]);
    scene.deploy(&in_pool(movable("shop", 100), "web"), 3.0, &SIX[3..]);
    scene.placement.pools = overrides("{batch: {objective: pack}, web: {cpuCeiling: 0.25}}");
    assert_eq!(spare(&mut scene), ["a0"]);
    let passes = offer(&scene, &["a1", "a3"], |request| request.exclusions());
    assert_eq!(
        passes[1].reason().unwrap(),
        "trimtab expects CPU use above 25%"
    );
    assert!(passes[0].passes());

    scene.placement = place::Settings {
        objective: Objective::Pack,
        pack_to: Fraction::percent(40),
        pools: overrides("{web: {packTo: 0.6}}"),
        ..Default::default()
    };
    assert_eq!(spare(&mut scene), ["a3"]);
}

#[test]
fn a_pod_goes_to_a_spot_node_only_if_its_workload_runs_on_one() {
    let moves = |replicas: &[&str]| {
        let mut scene = Scene::new(
            &[("hot", 6.0), ("spot", 0.0), ("busy-spot", 8.0)],
            policy(0),
        );
        scene.label(&["spot"], "karpenter.sh/capacity-type", "spot");
        scene.label(&["busy-spot"], "cloud.google.com/gke-spot", "true");
        scene.deploy(&movable("web", 100), 1.5, replicas);
        let plan = scene.plan_at_once(|_| ());
        let replacement = pod("new", &movable("web", 100));
        let offered = offer(&scene, &["hot", "spot"], |request| {
            steer::narrow(&request, &replacement, Some(scene.f.id("hot")), None)
        });
        (plan.moves.len(), offered)
    };
    assert_eq!(moves(&["hot", "hot"]), (0, vec![true, false]));
    assert_eq!(moves(&["hot", "hot", "busy-spot"]), (1, vec![false, true]));
}

#[test]
fn a_node_pools_budget_limits_how_many_of_its_nodes_shed_pods() {
    let mut scene = Scene::new(&idle(&SIX), policy(0));
    scene.label(&SIX[..5], NODE_POOL_LABEL, "general");
    scene.deploy(&movable("web", 100), 1.0, &["a0", "a5"]);
    scene.sample();
    let mut refusal = |budgets: Option<&[Allowance]>, shedding: &[&str], replica: usize| {
        let (mut gate, cluster) = (open_gate(&scene.f), &mut scene.f.cluster);
        cluster.catalog.node_pool_budgets = budgets.map_or(NodePoolBudgets::Unknown, |budgets| {
            NodePoolBudgets::Active(Arc::new([("general".into(), budgets.to_vec())].into()))
        });
        gate.in_flight
            .extend(shedding.iter().map(|&source| InFlight {
                workload: template("other", 0).workload,
                source: source.into(),
                target: "a4".into(),
                is_parked: false,
            }));
        let pod = cluster.pod_named(&ObjectName::new("ns", &format!("web-{replica}")));
        gate.admit(cluster, cluster.pod(pod.unwrap()), None).err()
    };
    let (refused, tenth) = (Some(Refusal::NodePoolBudget), Allowance::Percent(10));
    assert_eq!(refusal(Some(&[tenth]), &[], 0), None);
    assert_eq!(refusal(Some(&[tenth]), &["a0"], 0), None, "the same node");
    assert_eq!(refusal(Some(&[tenth]), &["a5"], 0), None, "another pool");
    assert_eq!(refusal(Some(&[tenth]), &["a1"], 0), refused);
    assert_eq!(refusal(Some(&[Allowance::Percent(21)]), &["a1"], 0), None);
    assert_eq!(
        refusal(Some(&[tenth, Allowance::Nodes(0)]), &[], 0),
        refused
    );
    assert_eq!([0, 1].map(|pod| refusal(None, &[], pod)), [refused, None]);
}

#[test]
fn nodes_whose_pods_fit_nowhere_else_do_not_hold_up_packing() {
    let names = [&SIX[..], &TAINTED].concat();
    let mut scene = Scene::new(&idle(&names), policy(0));
    scene.placement.objective = Objective::Pack;
    scene.deploy(&movable("large", 6000), 0.1, &SIX);
    scene.deploy(&movable("web", 2500), 0.1, &[TAINTED, TAINTED].concat());
    assert_eq!(spare(&mut scene), TAINTED[..3]);
}

#[test]
fn a_node_is_spare_if_its_pods_end_by_themselves_or_the_autoscaler_is_to_drain_it() {
    let is_spare = |kind: &str, relocates| {
        let mut scene = Scene::new(&idle(&SIX[..3]), policy(0));
        scene.placement.objective = Objective::Pack;
        let mut pod = movable("work", 100);
        pod.workload.kind = kind.into();
        scene.deploy(&pod, 0.1, &SIX[..3]);
        !spare_if(&mut scene, relocates).is_empty()
    };
    assert!(is_spare("Job", true));
    assert!(!is_spare("StatefulSet", true));
    assert!(is_spare("StatefulSet", false));
    assert!(!is_spare("Pod", false));
}

#[test]
fn a_pod_with_endless_constraints_gets_the_pool_of_one_with_none() {
    let mut scene = Scene::new(&idle(&SIX), policy(0));
    scene.label(&SIX[..2], NODE_POOL_LABEL, "a");
    let mut pod = in_pool(movable("web", 100), "a");
    assert_eq!(scene.f.cluster.pool_of(&pod).nodes().len(), 2);
    pod.rules.tolerations = vec![Toleration::default(); 1000];
    assert_eq!(scene.f.cluster.pool_of(&pod).nodes().len(), 6);
}
