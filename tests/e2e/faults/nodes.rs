//! Nodes come and go in the middle of a move.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ListParams, Patch};

use super::*;

/// An API group, a resource, and the verbs that trimtab keeps while its watch is stalled.
type Kind = (&'static str, &'static str, &'static [&'static str]);
const NODES: Kind = ("", "nodes", &["get"]);
const MOVES: Kind = (
    "trimtab.dev",
    "podmigrations",
    &["get", "list", "create", "patch", "delete"],
);

#[tokio::test]
async fn no_pod_is_evicted_on_the_word_of_a_node_that_is_gone() -> Result<()> {
    let settings = by_hand(json!({}));
    let sandbox = prepared(&settings).await?;
    let (trimtab, cable) = replica(&sandbox, "only", &settings).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let stage = Stage::around(sandbox, trimtab, scheduler).await?;
    for (app, replicas) in [("lone", 1), ("pair", 2), ("orphan", 1)] {
        stage.deploy(opted_in(app), replicas).await?;
    }
    stage.grow(&[("first", 0.0), ("second", 0.0)]).await?;
    let low_water = LowWater::start(&stage.sandbox).await;
    let to = |node: &str| json!({"targetNode": node});

    // A leader whose own watch lacks a plan waits, in whichever phase it finds the move.
    stall(&stage.sandbox, &cable, MOVES).await?;
    let spread = json!({"targetNode": "first", "strategy": "Evict"});
    let old = stage.request_for("spread", "pair", spread).await?;
    stage.phase("spread", "Planned").await?;
    let evicting = Patch::Merge(json!({"status": {"phase": "Evicting"}}));
    migrations(&stage.sandbox)
        .patch_status("spread", &Default::default(), &evicting)
        .await?;
    stage.rounds(2).await?;
    assert!(stage.still_serves(&old).await?);
    allow(&stage.sandbox, MOVES, &["watch"]).await?;
    assert_eq!(stage.outcome("spread").await?, "Landed");

    // The target goes, with a replacement and another workload's pod that both still say Ready.
    // At first the watch of nodes does not show it.
    let old = stage.surge_halfway("lone", "first").await?;
    stall(&stage.sandbox, &cable, NODES).await?;
    delete_node(&stage.sandbox, "first").await?;
    stage.sandbox.hold_readiness(false);
    stage.sandbox.wait_for_ready("app=lone", 2).await?;
    let pair = stage.pods("pair").await?;
    let last = pair.iter().find(|pod| node_of(pod) == "source").unwrap();
    let unwatched = json!({"podName": last.name_any(), "targetNode": "second"});
    stage.request("unwatched", unwatched).await?;
    assert_eq!(stage.outcome("unwatched").await?, "WorkloadUnsettled");
    stage.rounds(2).await?;
    assert_eq!(stage.trimtab.metric("trimtab_nodes").await?, 3.0);
    allow(&stage.sandbox, NODES, &["list", "watch"]).await?;
    wait_for_value(&stage.trimtab, "trimtab_nodes", 2.0).await?;
    stage
        .request("last-living", json!({"podName": last.name_any()}))
        .await?;
    assert_eq!(stage.outcome("last-living").await?, "WorkloadUnsettled");
    stage.rounds(2).await?;
    assert!(stage.still_serves(&old).await? && stage.still_serves(last).await?);

    // What the pod garbage collector does a minute later. A new node has come meanwhile.
    stage.grow(&[("newcomer", 0.0)]).await?;
    let stranded = ListParams::default().fields("spec.nodeName=first");
    Api::<Pod>::default_namespaced(stage.sandbox.client())
        .delete_collection(&Default::default(), &stranded)
        .await?;
    assert_eq!(stage.outcome("lone").await?, "Diverted");
    stage.sole_pod("lone").await?;
    stage.sandbox.wait_for_ready("app=pair", 2).await?;

    // The target goes while the watch of nodes is down.
    stall(&stage.sandbox, &cable, NODES).await?;
    delete_node(&stage.sandbox, "newcomer").await?;
    assert_eq!(
        stage.try_move("unseen", "orphan", to("newcomer")).await?,
        "NodeUnavailable"
    );
    assert_eq!(
        stage.trimtab.metric("trimtab_nodes").await?,
        3.0,
        "the watch did not show it"
    );
    allow(&stage.sandbox, NODES, &["list", "watch"]).await?;
    wait_for_value(&stage.trimtab, "trimtab_nodes", 2.0).await?;

    // The source goes.
    stage.surge_halfway("orphan", "second").await?;
    delete_node(&stage.sandbox, "source").await?;
    stage.sandbox.hold_readiness(false);
    assert_eq!(stage.outcome("orphan").await?, "Landed");
    assert_eq!(
        ["lone", "pair", "orphan"].map(|app| low_water.of(app)),
        [1; 3]
    );
    stage.wait_until_steered("afterwards").await
}

/// Breaks trimtab's watch of a kind, and keeps it from starting another.
async fn stall(sandbox: &Sandbox, cable: &TcpProxy, kind: Kind) -> Result<()> {
    allow(sandbox, kind, &[]).await?;
    let watch = json!({"group": kind.0, "resource": kind.1, "verb": "watch"});
    let spec =
        json!({"user": "system:serviceaccount:default:trimtab", "resourceAttributes": watch});
    let review: SubjectAccessReview =
        serde_json::from_value(json!({"metadata": {}, "spec": spec}))?;
    wait_until("the watch is forbidden", PATIENCE, async || {
        let answer = Api::all(sandbox.client())
            .create(&Default::default(), &review)
            .await?;
        Ok(answer.status.is_some_and(|status| !status.allowed))
    })
    .await?;
    cable.reset();
    Ok(())
}

/// Sets what trimtab's account may do with a kind, beside the verbs that it always keeps.
async fn allow(sandbox: &Sandbox, (group, name, kept): Kind, more: &[&str]) -> Result<()> {
    let verbs = [kept, more].concat();
    let roles = Api::<ClusterRole>::all(sandbox.client());
    for mut role in roles.list(&ListParams::default()).await? {
        let rules = role.rules.get_or_insert_default();
        let in_group = |rule: &&mut k8s_openapi::api::rbac::v1::PolicyRule| {
            rule.api_groups == Some(vec![group.to_owned()])
        };
        let mut had_it = false;
        for resources in rules
            .iter_mut()
            .filter(in_group)
            .flat_map(|rule| &mut rule.resources)
        {
            had_it |= resources
                .extract_if(.., |resource| resource == name)
                .count()
                > 0;
        }
        rules.retain(|rule| rule.resources != Some(Vec::new()));
        rules.push(serde_json::from_value(
            json!({"apiGroups": [group], "resources": [name], "verbs": verbs}),
        )?);
        if had_it && role.name_any().starts_with("trimtab") {
            roles
                .replace(&role.name_any(), &Default::default(), &role)
                .await?;
        }
    }
    Ok(())
}
