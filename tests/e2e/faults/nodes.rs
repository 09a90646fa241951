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
    let settings = manual_settings(json!({}));
    let sandbox = prepared_sandbox(&settings).await?;
    let (trimtab, proxy) = replica(&sandbox, "only", &settings).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let harness = Harness::around(sandbox, trimtab, scheduler).await?;
    for (app, replicas) in [("lone", 1), ("pair", 2), ("orphan", 1)] {
        harness.deploy(opted_in(app), replicas).await?;
    }
    harness.grow(&[("first", 0.0), ("second", 0.0)]).await?;
    let min_available = MinAvailable::start(&harness.sandbox).await;
    let to = |node: &str| json!({"targetNode": node});

    // A leader whose own watch lacks a plan waits, in whichever phase it finds the move.
    stall(&harness.sandbox, &proxy, MOVES).await?;
    let spread = json!({"targetNode": "first", "strategy": "Evict"});
    let old = harness.request_for("spread", "pair", spread).await?;
    harness.phase("spread", "Planned").await?;
    let evicting = Patch::Merge(json!({"status": {"phase": "Evicting"}}));
    migrations(&harness.sandbox)
        .patch_status("spread", &Default::default(), &evicting)
        .await?;
    harness.rounds(2).await?;
    assert!(harness.still_serves(&old).await?);
    allow(&harness.sandbox, MOVES, &["watch"]).await?;
    assert_eq!(harness.outcome("spread").await?, "Landed");

    // The target goes, with a replacement and another workload's pod that both still say Ready.
    // At first the watch of nodes does not show it.
    let old = harness.surge_halfway("lone", "first").await?;
    stall(&harness.sandbox, &proxy, NODES).await?;
    delete_node(&harness.sandbox, "first").await?;
    harness.sandbox.hold_readiness(false);
    harness.sandbox.wait_for_ready("app=lone", 2).await?;
    let pair = harness.pods("pair").await?;
    let last = pair.iter().find(|pod| node_of(pod) == "source").unwrap();
    let unwatched = json!({"podName": last.name_any(), "targetNode": "second"});
    harness.request("unwatched", unwatched).await?;
    assert_eq!(harness.outcome("unwatched").await?, "WorkloadUnsettled");
    harness.rounds(2).await?;
    assert_eq!(harness.trimtab.metric("trimtab_nodes").await?, 3.0);
    allow(&harness.sandbox, NODES, &["list", "watch"]).await?;
    wait_for_value(&harness.trimtab, "trimtab_nodes", 2.0).await?;
    harness
        .request("last-living", json!({"podName": last.name_any()}))
        .await?;
    assert_eq!(harness.outcome("last-living").await?, "WorkloadUnsettled");
    harness.rounds(2).await?;
    assert!(harness.still_serves(&old).await? && harness.still_serves(last).await?);

    // What the pod garbage collector does a minute later. A new node has come meanwhile.
    harness.grow(&[("newcomer", 0.0)]).await?;
    let stranded = ListParams::default().fields("spec.nodeName=first");
    Api::<Pod>::default_namespaced(harness.sandbox.client())
        .delete_collection(&Default::default(), &stranded)
        .await?;
    assert_eq!(harness.outcome("lone").await?, "Diverted");
    harness.sole_pod("lone").await?;
    harness.sandbox.wait_for_ready("app=pair", 2).await?;

    // The target goes while the watch of nodes is down.
    stall(&harness.sandbox, &proxy, NODES).await?;
    delete_node(&harness.sandbox, "newcomer").await?;
    assert_eq!(
        harness.try_move("unseen", "orphan", to("newcomer")).await?,
        "NodeUnavailable"
    );
    assert_eq!(
        harness.trimtab.metric("trimtab_nodes").await?,
        3.0,
        "the watch did not show it"
    );
    allow(&harness.sandbox, NODES, &["list", "watch"]).await?;
    wait_for_value(&harness.trimtab, "trimtab_nodes", 2.0).await?;

    // The source goes.
    harness.surge_halfway("orphan", "second").await?;
    delete_node(&harness.sandbox, "source").await?;
    harness.sandbox.hold_readiness(false);
    assert_eq!(harness.outcome("orphan").await?, "Landed");
    assert_eq!(
        ["lone", "pair", "orphan"].map(|app| min_available.of(app)),
        [1; 3]
    );
    harness.wait_until_steered("afterwards").await
}

/// Breaks trimtab's watch of a kind, and keeps it from starting another.
async fn stall(sandbox: &Sandbox, proxy: &TcpProxy, kind: Kind) -> Result<()> {
    allow(sandbox, kind, &[]).await?;
    let watch = json!({"group": kind.0, "resource": kind.1, "verb": "watch"});
    let spec =
        json!({"user": "system:serviceaccount:default:trimtab", "resourceAttributes": watch});
    let review: SubjectAccessReview =
        serde_json::from_value(json!({"metadata": {}, "spec": spec}))?;
    wait_until("the watch is forbidden", TIMEOUT, async || {
        let answer = Api::all(sandbox.client())
            .create(&Default::default(), &review)
            .await?;
        Ok(answer.status.is_some_and(|status| !status.allowed))
    })
    .await?;
    proxy.reset();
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
