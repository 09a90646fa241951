//! Each rule of the gate, and the record of past moves.

use std::time::Duration;

use super::{deploy, movable, open_gate};
use crate::cluster::fixture::*;
use crate::cluster::*;
use crate::decide::rebalance::gate::{Gate, InFlight, Strategy};
use crate::decide::rebalance::history::{AdmittedMove, MoveHistory, MoveResult};
use crate::decide::rebalance::refusal::Refusal::{self, *};

const MINUTE: Duration = Duration::from_secs(60);

/// The gate's answer for `web-0`, after `edit` has changed its template and `upset` its surroundings.
fn verdict(
    replicas: usize,
    edit: fn(&mut Template),
    upset: impl FnOnce(&mut Fixture, &mut Gate, &Template),
) -> Result<Strategy, Refusal> {
    let mut f = Fixture::measured(&[("a", 0.0), ("b", 0.0)]);
    let mut web = movable("web", 100);
    edit(&mut web);
    let id = deploy(&mut f, &web, &["a", "b"][..replicas])[0];
    f.sample(&[("a", 1.0), ("web-0", 1.0)]);
    let mut gate = open_gate(&f);
    upset(&mut f, &mut gate, &web);
    gate.admit(&f.cluster, f.cluster.pod(id), None)
}

fn admitted(template: &Template) -> AdmittedMove {
    AdmittedMove::of(&pod("moved", template), "a".into())
}

fn pdb(f: &mut Fixture, name: &str, disruptions_allowed: u32, forbids_all: bool) {
    let pdb = Pdb {
        pods: Selector::default(),
        disruptions_allowed,
        forbids_all,
    };
    f.cluster
        .catalog
        .pdbs
        .entry("ns".into())
        .or_default()
        .insert(name.into(), pdb);
}

fn moving(gate: &mut Gate, namespace: &str, node: &str, count: usize) {
    let workload = WorkloadKey {
        kind: "Deployment".into(),
        name: ObjectName::new(namespace, "other"),
    };
    gate.in_flight = vec![
        InFlight {
            workload,
            source: "x".into(),
            target: node.into(),
            is_parked: false,
        };
        count
    ];
}

#[test]
fn checkpoint_is_only_for_a_bare_pod_that_names_it_and_never_gives_way_to_a_restart() {
    use Strategy::{Checkpoint, Recreate};
    let strategy = |kind: &str, annotated, asked, has_agents| {
        let mut f = Fixture::measured(&[("a", 1.0)]);
        let mut bare = movable("job", 100);
        bare.workload.kind = kind.into();
        bare.mobility.disruption.opted_in = true;
        bare.mobility.keeps_memory = annotated;
        let id = f.run(pod("job", &bare), "a");
        let mut gate = open_gate(&f);
        gate.settings.allow.recreate_in = vec!["ns".into()];
        gate.settings.allow.checkpoint = has_agents;
        Strategy::choose(
            &gate.settings.allow,
            &f.cluster,
            f.cluster.pod(id).spec(),
            asked,
        )
    };
    assert_eq!(strategy("Pod", false, None, true), Ok(Recreate));
    assert_eq!(strategy("Pod", true, None, true), Ok(Checkpoint));
    assert_eq!(
        strategy("Pod", false, Some(Checkpoint), true),
        Ok(Checkpoint)
    );
    assert_eq!(strategy("Pod", true, Some(Recreate), true), Ok(Recreate));
    assert_eq!(
        strategy("Pod", true, None, false),
        Err(Refusal::CheckpointOff)
    );
    assert_eq!(
        strategy("Job", false, Some(Checkpoint), true),
        Err(Refusal::UnsuitableStrategy)
    );
}

#[test]
fn each_rule_refuses_on_its_own() {
    type Upset = fn(&mut Fixture, &mut Gate, &Template);
    fn labelled() -> Selector {
        Selector(vec![("move".into(), Operator::Exists)])
    }
    let cases: [(Refusal, Upset); 27] = [
        (Paused, |_, gate, _| gate.closed = Some(Paused)),
        (ClusterCap, |_, gate, _| moving(gate, "far", "y", 4)),
        (NamespaceCap, |_, gate, _| moving(gate, "ns", "y", 2)),
        (NodeCap, |_, gate, _| moving(gate, "far", "a", 2)),
        (WorkloadMoving, |_, gate, web| {
            gate.in_flight.push(InFlight {
                workload: web.workload.clone(),
                source: "x".into(),
                target: "y".into(),
                is_parked: false,
            })
        }),
        (HourlyCap, |f, gate, _| {
            gate.settings.limits.per_hour = 1;
            gate.history
                .begin(admitted(&template("other", 1)), MINUTE, f.now - 59 * MINUTE);
        }),
        (NamespaceHourlyCap, |f, gate, _| {
            gate.settings.limits.per_hour = 2;
            gate.history
                .begin(admitted(&template("other", 1)), MINUTE, f.now);
            let mut neighbour = movable("neighbour", 1);
            neighbour.workload.name = ObjectName::new("far", "neighbour");
            for id in deploy(f, &neighbour, &["b", "b"]) {
                let mut spec = f.cluster.pod(id).spec().clone();
                spec.name = ObjectName::new("far", spec.name.name());
                f.run(spec, "b");
                let reading = Reading {
                    at: f.now,
                    usage: Usage::default(),
                };
                let sample = Sample {
                    nodes: Vec::new(),
                    pods: vec![(id, reading)],
                };
                f.cluster.observe(&sample, f.now);
            }
        }),
        (BreakerTripped, |_, gate, _| {
            _ = gate.tripped.insert("ns".into())
        }),
        (LastMoveFailed, |f, gate, web| {
            gate.history.note_failed_start(web.workload.clone(), f.now)
        }),
        (Cooldown, |f, gate, web| {
            gate.history
                .begin(admitted(web), MINUTE, f.now - 29 * MINUTE)
        }),
        (NotSelected, |_, gate, _| {
            gate.settings.excluded_namespaces.push("ns".into())
        }),
        (NotSelected, |_, gate, _| {
            gate.settings.namespace_selector = labelled()
        }),
        (NotSelected, |_, gate, _| {
            gate.settings.pod_selector = labelled()
        }),
        (OptedOut, |f, _, _| {
            _ = f.cluster.apply_node(NodeSpec {
                do_not_disrupt: true,
                ..node("a")
            })
        }),
        (OptedOut, |f, _, _| pdb(f, "none", 0, true)),
        (DisruptionBudget, |f, _, _| pdb(f, "spent", 0, false)),
        (DisruptionBudget, |f, _, _| {
            ["one", "two"]
                .into_iter()
                .for_each(|name| pdb(f, name, 1, false))
        }),
        (NotSteerable, |_, gate, _| gate.steerable.clear()),
        (NotSteerable, |f, _, web| {
            f.cluster
                .catalog
                .rollouts
                .get_mut(&web.workload)
                .unwrap()
                .pinned = true
        }),
        (TooYoung, |f, _, web| {
            _ = f.run(
                PodSpec {
                    started: Some(f.now - 4 * MINUTE),
                    ..pod("web-0", web)
                },
                "a",
            )
        }),
        (NotReady, |f, _, web| {
            _ = f.run(
                PodSpec {
                    ready_after: None,
                    ..pod("web-0", web)
                },
                "a",
            )
        }),
        (WorkloadUnsettled, |f, _, web| {
            _ = f.run(
                PodSpec {
                    ready_after: None,
                    ..pod("web-1", web)
                },
                "b",
            )
        }),
        (WorkloadUnsettled, |f, _, web| {
            f.cluster
                .catalog
                .rollouts
                .get_mut(&web.workload)
                .unwrap()
                .settled = false
        }),
        (WorkloadUnsettled, |f, _, web| {
            f.cluster.catalog.pending.insert(
                Uid("new".into()),
                PendingPod {
                    workload: web.workload.clone(),
                    scheduler: "".into(),
                },
            )
        }),
        (WorkloadUnsettled, |f, _, web| {
            _ = f
                .cluster
                .catalog
                .scalings
                .insert(web.workload.clone(), f.now - MINUTE)
        }),
        (StaleMetrics, |f, gate, _| gate.now = f.now + 4 * MINUTE),
        (NodeUnavailable, |f, _, _| {
            let taint = Taint {
                key: "karpenter.sh/disrupted".into(),
                value: "".into(),
                effect: Effect::NoSchedule,
            };
            f.cluster.apply_node(NodeSpec {
                taints: vec![taint],
                ..node("a")
            });
        }),
    ];
    assert_eq!(
        verdict(2, |_| {}, |f, _, _| pdb(f, "roomy", 1, false)),
        Ok(Strategy::Evict)
    );
    for (index, (refusal, upset)) in cases.into_iter().enumerate() {
        assert_eq!(verdict(2, |_| {}, upset), Err(refusal), "case {index}");
    }
}

#[test]
fn risky_kinds_of_pod_move_only_by_opt_in() {
    type Case = (usize, fn(&mut Template), Refusal, Result<Strategy, Refusal>);
    let cases: [Case; 9] = [
        (1, |_| {}, LoneReplica, Ok(Strategy::Surge)),
        (
            2,
            |web| web.mobility.local_storage = true,
            LocalStorage,
            Ok(Strategy::Evict),
        ),
        (
            1,
            |web| web.workload.kind = "Job".into(),
            OwnerNotAllowed,
            Ok(Strategy::Evict),
        ),
        (
            2,
            |web| web.workload.kind = "StatefulSet".into(),
            OwnerNotAllowed,
            Ok(Strategy::Evict),
        ),
        (
            1,
            |web| web.workload.kind = "StatefulSet".into(),
            OwnerNotAllowed,
            Err(LoneReplica),
        ),
        (
            2,
            |web| web.workload.kind = "Kafka".into(),
            OwnerNotAllowed,
            Ok(Strategy::Evict),
        ),
        (
            1,
            |web| web.workload.kind = "Pod".into(),
            BarePod,
            Ok(Strategy::Recreate),
        ),
        (
            2,
            |web| web.mobility.system_pod = true,
            SystemPod,
            Err(SystemPod),
        ),
        (
            1,
            |web| web.rules.pvcs.push(ObjectName::new("ns", "data")),
            LoneReplica,
            Err(UnsuitableStrategy),
        ),
    ];
    for (index, (replicas, edit, by_default, opted_in)) in cases.into_iter().enumerate() {
        let grant = |gate: &mut Gate| gate.settings.allow.recreate_in.push("ns".into());
        assert_eq!(
            verdict(replicas, edit, |_, gate, _| grant(gate)),
            Err(by_default),
            "case {index}"
        );
        let opt_in = |f: &mut Fixture, gate: &mut Gate, web: &Template| {
            let mut web = web.clone();
            web.mobility.disruption.opted_in = true;
            f.run(pod("web-0", &web), "a");
            grant(gate);
        };
        assert_eq!(verdict(replicas, edit, opt_in), opted_in, "case {index}");
    }
}

#[test]
fn replicas_surge_only_by_the_opt_in_for_replicas() {
    let plain: fn(&mut Template) = |_| {};
    let opted_in: fn(&mut Template) = |web| web.mobility.disruption.opted_in = true;
    let (replicated, lone) = (r#"{"surgeReplicated": true}"#, r#"{"surge": true}"#);
    for (replicas, edit, allow, may_overlap, expected) in [
        (2, plain, replicated, true, Ok(Strategy::Surge)),
        (2, plain, replicated, false, Err(UnsuitableStrategy)),
        (1, plain, replicated, true, Err(LoneReplica)),
        (2, opted_in, lone, true, Ok(Strategy::Evict)),
    ] {
        let grant = |f: &mut Fixture, gate: &mut Gate, web: &Template| {
            gate.settings.allow = serde_json::from_str(allow).unwrap();
            let rollout = f.cluster.catalog.rollouts.get_mut(&web.workload);
            rollout.unwrap().may_overlap = may_overlap;
        };
        assert_eq!(verdict(replicas, edit, grant), expected, "{allow}");
    }
}

#[test]
fn exempt_storage_and_inline_csi_volumes_each_need_an_opt_in_of_their_own() {
    let exempt: fn(&mut Template) =
        |web| (web.mobility.local_storage, web.mobility.safe_to_evict) = (true, true);
    let local: fn(&mut Template) = |web| web.mobility.local_storage = true;
    let inline: fn(&mut Template) = |web| {
        web.mobility.inline_csi_drivers = vec!["keys".into()];
        web.mobility.disruption.opted_in = true;
    };
    for (edit, allow, expected) in [
        (exempt, "{}", Err(LocalStorage)),
        (exempt, r#"{"safeToEvict": true}"#, Ok(Strategy::Evict)),
        (local, r#"{"safeToEvict": true}"#, Err(LocalStorage)),
        (
            inline,
            r#"{"localStorage": true, "inlineCsiDrivers": ["disk"]}"#,
            Err(CannotJudge),
        ),
        (
            inline,
            r#"{"inlineCsiDrivers": ["keys"]}"#,
            Ok(Strategy::Evict),
        ),
    ] {
        let grant = |_: &mut Fixture, gate: &mut Gate, _: &Template| {
            gate.settings.allow = serde_json::from_str(allow).unwrap();
        };
        assert_eq!(verdict(2, edit, grant), expected, "{allow}");
    }
}

#[test]
fn each_miss_in_a_row_doubles_the_wait_and_a_success_resets_it() {
    let (web, cooldown) = (template("web", 1).workload, 10 * MINUTE);
    let (mut history, mut now) = (MoveHistory::default(), Timestamp::default());
    let waits = [
        MoveResult::Missed,
        MoveResult::Missed,
        MoveResult::Refused,
        MoveResult::Worked,
    ]
    .map(|verdict| {
        let admitted = admitted(&template("web", 1));
        history.begin(admitted.clone(), cooldown, now);
        history.end(&admitted.id, verdict, now);
        let misses = history.namespace_misses("ns");
        history = serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap();
        let minutes = (0..)
            .find(|&minutes| !history.is_cooling_down(&web, cooldown, now + minutes * MINUTE))
            .unwrap();
        now = now + minutes * MINUTE;
        (misses, minutes)
    });
    assert_eq!(waits, [(1, 20), (2, 40), (2, 80), (0, 10)]);
}

#[test]
fn what_others_have_done_does_not_hold_a_pod_back() {
    type Upset = fn(&mut Fixture, &mut Gate, &Template);
    let cases: [Upset; 5] = [
        |_, gate, _| _ = gate.tripped.insert("far".into()),
        |_, gate, _| {
            moving(gate, "far", "a", 4);
            gate.in_flight
                .iter_mut()
                .for_each(|other| other.is_parked = true);
        },
        // A namespace that is alone gets the whole cap.
        |f, gate, _| {
            gate.settings.limits.per_hour = 2;
            gate.history
                .begin(admitted(&template("other", 1)), MINUTE, f.now);
        },
        |f, gate, _| {
            let refused = admitted(&template("other", 1));
            gate.settings.limits.per_hour = 1;
            gate.history.begin(refused.clone(), MINUTE, f.now);
            gate.history.end_harmless(&refused.id, f.now);
        },
        // Its pods are newer than the failed start.
        |_, gate, web| {
            gate.history
                .note_failed_start(web.workload.clone(), Timestamp::from_secs(-1))
        },
    ];
    for (index, upset) in cases.into_iter().enumerate() {
        assert_eq!(
            verdict(2, |_| {}, upset),
            Ok(Strategy::Evict),
            "case {index}"
        );
    }
}

#[test]
fn only_planned_misses_in_several_namespaces_count_for_the_cluster() {
    let (mut history, now) = (MoveHistory::default(), Timestamp::default());
    let misses =
        [("a", true), ("a", true), ("b", false), ("b", true)].map(|(namespace, planned)| {
            let mut missed = AdmittedMove {
                planned,
                ..admitted(&template("web", 1))
            };
            missed.id.migration = ObjectName::new(namespace, "move");
            history.begin(missed.clone(), MINUTE, now);
            history.end(&missed.id, MoveResult::Missed, now);
            (
                history.namespace_misses(namespace),
                history.cluster_misses(),
            )
        });
    assert_eq!(misses, [(1, 0), (2, 0), (1, 0), (2, 3)]);
}

#[test]
fn a_podmigration_that_takes_the_name_of_another_counts_by_itself() {
    let (mut history, now) = (MoveHistory::default(), Timestamp::default());
    let [first, second] = ["1", "2"].map(|uid| {
        let mut admitted = admitted(&template("web", 1));
        admitted.id.uid = Some(uid.into());
        history.begin(admitted.clone(), MINUTE, now);
        admitted.id
    });
    assert_eq!(history.in_last_hour(now).count(), 2);
    history.withdraw(&second);
    history.withdraw(&second);
    assert!(history.is_open(&first));
}

#[test]
fn the_history_of_the_first_release_is_read_whole() {
    let stored = r#"{"moves":[{"migration":"ns/moved","workload":{"kind":"Deployment","name":"ns/web"},"at":1000,"verdict":null}],"missesInARow":2}"#;
    let history: MoveHistory = serde_json::from_str(stored).unwrap();
    let mut open = admitted(&template("web", 1));
    open.id.uid = Some("any".into());
    let now = Timestamp::from_secs(2);
    assert!(history.is_open(&open.id) && history.is_cooling_down(&open.workload, MINUTE, now));
    assert_eq!(history.in_last_hour(now).count(), 1);
}
