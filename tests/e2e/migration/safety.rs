//! The safety checks that make trimtab refuse a migration.

use kube::api::DeleteParams;

use super::*;

#[tokio::test]
async fn a_requested_move_that_would_do_harm_is_blocked_with_its_reason() -> Result<()> {
    let harness = one_node(&manual_settings(
        json!({"allow": {"recreateIn": ["default"]}}),
    ))
    .await?;
    let sandbox = &harness.sandbox;
    for app in ["budgeted", "denied", "picky"] {
        harness.deploy(service(app, "100m"), 2).await?;
    }
    harness.deploy(opted_in("lone"), 1).await?;
    sandbox.create(&opted_in("bare").pod()?).await?;
    sandbox.wait_for_ready("app=bare", 1).await?;
    let object = |version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let budget = |least: u32| {
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "b",
            json!({"minAvailable": least, "selector": {"matchLabels": {"app": "budgeted"}}}),
        )
    };
    sandbox.apply(budget(2)).await?;

    let unwelcome = "!(request.kind.kind == 'Eviction' && request.name.startsWith('denied-')) && !object.metadata.name.startsWith('trimtab-trial')";
    deny(sandbox, unwelcome, "trimtab-trial").await?;

    let shunning = json!({"labelSelector": {"matchLabels": {"app": "picky"}}, "topologyKey": "kubernetes.io/hostname"});
    let repels = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [shunning]}}});
    sandbox
        .create(
            &service("hermit", "0")
                .spec(repels)
                .on_node("target")
                .pod()?,
        )
        .await?;
    sandbox
        .add_node(node("leaving").taint(
            "DeletionCandidateOfClusterAutoscaler",
            "1",
            "PreferNoSchedule",
        ))
        .await?;
    harness.grow(&[("target", 0.0), ("hot", 8.95)]).await?;
    sandbox.wait_for_ready("app=hermit", 1).await?;
    let before = sandbox.placements("app").await?;

    for (index, (app, spec, reason)) in [
        ("budgeted", json!({}), "DisruptionBudget"),
        ("denied", json!({}), "EvictionRefused"),
        ("picky", json!({}), "NoTarget"),
        ("picky", json!({"targetNode": "target"}), "PodAffinity"),
        ("picky", json!({"targetNode": "leaving"}), "NodeUnavailable"),
        ("picky", json!({"targetNode": "ghost"}), "NodeUnavailable"),
        ("picky", json!({"targetNode": "hot"}), "WouldOverload"),
        (
            "picky",
            json!({"strategy": "Recreate"}),
            "UnsuitableStrategy",
        ),
        ("picky", json!({"podUID": "another"}), "PodGone"),
        ("bare", json!({}), "Preflight"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            harness
                .try_move(&format!("case-{index}"), app, spec)
                .await?,
            reason,
            "case {index}"
        );
    }
    assert!(
        harness
            .request("case-0", json!({"podName": "other"}))
            .await
            .is_err_and(|error| format!("{error:#}").contains("immutable"))
    );

    let hash = harness.first_pod("lone").await?.labels()["pod-template-hash"].clone();
    sandbox
        .apply(object(
            "v1",
            "Service",
            "canary",
            json!({"clusterIP": "None", "selector": {"pod-template-hash": hash}}),
        ))
        .await?;
    assert!(
        harness
            .refusal("by-hash", "lone")
            .await?
            .contains("Service canary selects on pod-template-hash")
    );
    Api::<k8s_openapi::api::core::v1::Service>::default_namespaced(sandbox.client())
        .delete("canary", &DeleteParams::default())
        .await?;

    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "bare", "uid": harness.first_pod("bare").await?.uid()});
    sandbox.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "lock", "ownerReferences": [owner]}})).await?;
    assert!(
        harness
            .refusal("owner", "bare")
            .await?
            .contains("the pod owns ConfigMap lock")
    );

    // A budget that opens later brings no blocked move back to life.
    sandbox.apply(budget(1)).await?;
    harness.rounds(6).await?;
    assert_eq!(sandbox.placements("app").await?, before);

    sandbox.load().fail_api(true);
    sandbox
        .apply(object(
            "v1",
            "ResourceQuota",
            "full",
            json!({"hard": {"pods": "9"}}),
        ))
        .await?;
    let quotas =
        Api::<k8s_openapi::api::core::v1::ResourceQuota>::default_namespaced(sandbox.client());
    let used = json!({"status": {"hard": {"pods": "9"}, "used": {"pods": "9"}}});
    quotas
        .patch_status("full", &Default::default(), &kube::api::Patch::Merge(used))
        .await?;
    assert!(
        harness
            .refusal("over-quota", "lone")
            .await?
            .contains("ResourceQuota full has no pods left")
    );

    let mut harness = harness;
    harness.trimtab.restart().await?;
    assert_eq!(
        harness.try_move("blind", "budgeted", json!({})).await?,
        "StaleMetrics"
    );
    Ok(())
}

#[tokio::test]
async fn a_pod_too_big_for_comfort_stays_and_nodes_on_their_way_out_get_nothing() -> Result<()> {
    let sandbox = cluster(&[("a", 0.0), ("b", 0.0)]).await?;
    sandbox.install_crds().await?;
    let harness = Harness::start(sandbox, &settings(json!({}))).await?;
    harness
        .deploy(service("big", "9500m").requests("6", "1Gi"), 2)
        .await?;
    let tolerant =
        service("tolerant", "400m").spec(json!({"tolerations": [{"operator": "Exists"}]}));
    for (name, effect) in [
        ("karpenter.sh/disrupted", "NoSchedule"),
        ("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"),
    ] {
        harness
            .sandbox
            .add_node(node(&format!("leaving-{}", effect.to_lowercase())).taint(name, "", effect))
            .await?;
    }
    next_sample(&harness.trimtab).await?;
    assert!(
        harness
            .deploy(tolerant, 2)
            .await?
            .keys()
            .all(|node| !node.starts_with("leaving"))
    );
    assert_eq!(
        harness
            .event("ShortOfRoom")
            .await?
            .involved_object
            .kind
            .unwrap(),
        "Node"
    );
    assert_eq!(harness.statuses().await?, [] as [Value; 0]);

    // An empty node takes the small pods, and would be no better for a big one.
    let big = harness.sandbox.placements("app=big").await?;
    harness.grow(&[("empty", 0.0)]).await?;
    wait_for_value(&harness.trimtab, "trimtab_migrations_total", 2.0).await?;
    harness.rounds(8).await?;
    assert_eq!(harness.statuses().await?.len(), 2);
    assert_eq!(
        count_by_node(&harness.sandbox.placements("app=tolerant").await?),
        only("empty", 2)
    );
    assert_eq!(harness.sandbox.placements("app=big").await?, big);
    Ok(())
}
