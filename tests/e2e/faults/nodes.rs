//! Nodes come and go in the middle of a move.

use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::ListParams;

use super::*;

#[tokio::test]
async fn no_pod_is_evicted_on_the_word_of_a_node_that_is_gone() -> Result<()> {
    let settings = by_hand(json!({}));
    let sandbox = prepared(&settings).await?;
    let (trimtab, cable) = replica(&sandbox, "only", &settings).await?;
    let extender = trimtab.extender_addr();
    let stage = Stage::around(sandbox, trimtab, extender).await?;
    for (app, replicas) in [("lone", 1), ("pair", 2), ("orphan", 1)] {
        stage.deploy(opted_in(app), replicas).await?;
    }
    stage.grow(&[("first", 0.0), ("second", 0.0)]).await?;
    let low_water = LowWater::start(&stage.sandbox).await;
    let to = |node: &str| json!({"targetNode": node});
    assert_eq!(
        stage.try_move("spread", "pair", to("first")).await?,
        "Landed"
    );

    // The target goes, with a replacement and another workload's pod that both still say Ready.
    let old = stage.surge_halfway("lone", "first").await?;
    delete_node(&stage.sandbox, "first").await?;
    wait_for_value(&stage.trimtab, "trimtab_nodes", 2.0).await?;
    stage.sandbox.hold_readiness(false);
    stage.sandbox.wait_for_ready("app=lone", 2).await?;
    let pair = stage.pods("pair").await?;
    let last = pair.iter().find(|pod| node_of(pod) == "source").unwrap();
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
    let_nodes_be(&stage.sandbox, &["get"]).await?;
    wait_until("the watch of nodes is refused", PATIENCE, async || {
        cable.reset();
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(stage.trimtab.log().contains("cannot watch nodes"))
    })
    .await?;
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
    let_nodes_be(&stage.sandbox, &["get", "list", "watch"]).await?;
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

/// Sets what trimtab's account may do with nodes.
async fn let_nodes_be(sandbox: &Sandbox, verbs: &[&str]) -> Result<()> {
    let roles = Api::<ClusterRole>::all(sandbox.client());
    for mut role in roles.list(&ListParams::default()).await? {
        let rules = role.rules.get_or_insert_default();
        let is_core = |rule: &&mut k8s_openapi::api::rbac::v1::PolicyRule| {
            rule.api_groups == Some(vec![String::new()])
        };
        let mut had_nodes = false;
        for resources in rules
            .iter_mut()
            .filter(is_core)
            .flat_map(|rule| &mut rule.resources)
        {
            had_nodes |= resources
                .extract_if(.., |resource| resource == "nodes")
                .count()
                > 0;
        }
        rules.retain(|rule| rule.resources != Some(Vec::new()));
        rules.push(serde_json::from_value(
            json!({"apiGroups": [""], "resources": ["nodes"], "verbs": verbs}),
        )?);
        if had_nodes && role.name_any().starts_with("trimtab") {
            roles
                .replace(&role.name_any(), &Default::default(), &role)
                .await?;
        }
    }
    Ok(())
}
