//! Owners other than Deployments, and workloads that change in the middle of a move.

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::Patch;

use super::*;

#[tokio::test]
async fn each_kind_of_owner_moves_and_one_that_is_short_of_pods_does_not() -> Result<()> {
    let allow = json!({"jobs": true, "statefulSets": true});
    let harness = one_node(&manual_settings(
        json!({"allow": allow, "minPodAge": "1m", "timeout": "4s"}),
    ))
    .await?;
    let sandbox = &harness.sandbox;
    for (version, kind, app) in [
        ("apps/v1", "StatefulSet", "stateful"),
        ("apps/v1", "ReplicaSet", "bare-set"),
        ("batch/v1", "Job", "job"),
    ] {
        let mut spec = serde_json::to_value(service(app, "100m").replicas(3).deployment()?.spec)?;
        if kind == "Job" {
            spec["template"]["spec"]["restartPolicy"] = json!("Never");
            // Without this the Job waits out its back-off before it replaces an evicted pod.
            let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
            spec = json!({"template": spec["template"], "podFailurePolicy": {"rules": [ignore]}});
        }
        sandbox.apply(json!({"apiVersion": version, "kind": kind, "metadata": {"name": app}, "spec": spec})).await?;
    }
    harness.deploy(service("scaled", "100m"), 2).await?;
    let port = json!({"containers": [{"name": "main", "image": "sandbox.invalid/app:1", "ports": [{"containerPort": 53, "hostPort": 53}]}]});
    sandbox.wait_for_ready("app", 9).await?;
    harness.grow(&[("other", 0.0)]).await?;
    harness
        .deploy(service("dns", "100m").spec(port.clone()), 2)
        .await?;
    harness.grow(&[("third", 0.0), ("fourth", 0.0)]).await?;
    harness
        .deploy(service("dns-too", "100m").spec(port), 2)
        .await?;
    harness.grow(&[("target", 0.0)]).await?;
    let target = json!({"targetNode": "target"});

    // The second is judged as if the first had already landed.
    harness.request_for("dns", "dns", target.clone()).await?;
    assert_eq!(
        harness
            .try_move("dns-too", "dns-too", target.clone())
            .await?,
        "HostPortTaken"
    );
    assert_eq!(harness.outcome("dns").await?, "Landed");
    for app in ["stateful", "bare-set"] {
        assert_eq!(
            harness.try_move(app, app, target.clone()).await?,
            "Landed",
            "{app}"
        );
    }
    let job = harness.request_for("job", "job", target.clone()).await?;
    harness.phase("job", "Replacing").await?;
    assert!(
        harness
            .pods("job")
            .await?
            .iter()
            .all(|pod| pod.uid() != job.uid() || !is_serving(pod))
    );

    let scaler = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}, "maxReplicas": 9});
    sandbox.apply(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "scaled"}, "spec": scaler})).await?;
    let wish = Patch::Merge(json!({"status": {"currentReplicas": 2, "desiredReplicas": 3}}));
    Api::<HorizontalPodAutoscaler>::default_namespaced(sandbox.client())
        .patch_status("scaled", &Default::default(), &wish)
        .await?;

    // A ReplicaSet that cannot make a replacement loses one pod, and no second one.
    deny(
        sandbox,
        "!object.metadata.name.startsWith('bare-set-')  || request.kind.kind == 'Eviction'",
        "bare-set-trial",
    )
    .await?;
    assert_eq!(
        harness.try_move("starved", "bare-set", json!({})).await?,
        "TimedOut"
    );
    for app in ["bare-set", "scaled"] {
        harness
            .request_for(&format!("{app}-waits"), app, json!({}))
            .await?;
        harness
            .status_when(&format!("{app}-waits"), |status| {
                status["reason"] == "WorkloadUnsettled"
            })
            .await?;
    }
    assert_eq!(harness.pods("bare-set").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_surge_is_undone_when_it_is_cancelled_opted_out_scaled_away_or_drained() -> Result<()> {
    let mut harness = one_node(&manual_settings(
        json!({"allow": {"surge": true, "recreateIn": ["default"]}}),
    ))
    .await?;
    for app in ["cancelled", "opted-out", "scaled-away", "drained"] {
        harness.deploy(service(app, "100m"), 1).await?;
    }
    harness.sandbox.create(&opted_in("bare").pod()?).await?;
    harness.sandbox.wait_for_ready("app=bare", 1).await?;
    harness.grow(&[("target", 0.0)]).await?;
    let pods = Api::<Pod>::default_namespaced(harness.sandbox.client());
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "scaled-away"}}});
    harness.sandbox.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": budget})).await?;
    harness.sandbox.hold_readiness(true);
    let surge = async |harness: &Harness, app: &str| {
        let pod = harness.request_for(app, app, json!({})).await?;
        harness
            .status_when(app, |status| !status["replacement"].is_null())
            .await
            .map(|_| pod)
    };

    let old = surge(&harness, "cancelled").await?;
    migrations(&harness.sandbox)
        .delete("cancelled", &Default::default())
        .await?;
    assert_eq!(harness.sole_pod("cancelled").await?.uid(), old.uid());

    let old = surge(&harness, "opted-out").await?;
    pods.patch(
        &old.name_any(),
        &Default::default(),
        &Patch::Merge(
            json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}),
        ),
    )
    .await?;
    assert_eq!(harness.outcome("opted-out").await?, "OptedOut");
    assert_eq!(harness.sole_pod("opted-out").await?.uid(), old.uid());

    surge(&harness, "scaled-away").await?;
    harness.sandbox.scale("scaled-away", 0).await?;
    harness.outcome("scaled-away").await?;
    wait_until("its pods are gone", TIMEOUT, async || {
        Ok(harness.pods("scaled-away").await?.is_empty())
    })
    .await?;

    // Uninstalled with one pod detached and another evicted, but not yet created again.
    let old = surge(&harness, "drained").await?;
    // The policy holds the move there, however late a busy machine is with the kill.
    deny(
        &harness.sandbox,
        "request.kind.kind == 'Eviction' || (request.dryRun && object.metadata.name != 'trial')",
        "trial",
    )
    .await?;
    harness.request_for("bare", "bare", json!({})).await?;
    harness
        .status_when("bare", |status| status["reason"] == "CreateRefused")
        .await?;
    harness.trimtab.kill();
    Api::<ValidatingAdmissionPolicyBinding>::all(harness.sandbox.client())
        .delete("p", &Default::default())
        .await?;
    assert!(harness.pods("bare").await?.is_empty());
    assert!(harness.command("drain").await?.contains("safe to remove"));
    assert_eq!(harness.sole_pod("drained").await?.uid(), old.uid());
    assert_eq!(harness.pods("bare").await?.len(), 1);
    let left = migrations(&harness.sandbox)
        .list(&ListParams::default())
        .await?;
    assert!(
        left.iter()
            .all(|migration| migration.finalizers().is_empty()
                && is_final(&migration.data["status"]))
    );
    Ok(())
}
