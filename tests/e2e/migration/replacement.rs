//! No pod is touched unless its replacement can run.

use k8s_openapi::api::core::v1::{ConfigMap, ResourceQuota, ServiceAccount};
use kube::api::Patch;

use super::*;

fn object(kind: &str, namespace: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "policy", "namespace": namespace}, "spec": spec})
}

/// Sets a quota on the pods of a namespace that has three.
async fn limit_pods(sandbox: &Sandbox, namespace: &str, pods: &str) -> Result<()> {
    let quota = object("ResourceQuota", namespace, json!({"hard": {"pods": pods}}));
    sandbox.apply(quota).await?;
    let quotas = Api::<ResourceQuota>::namespaced(sandbox.client(), namespace);
    wait_until("the quota counts the pods", TIMEOUT, async || {
        Ok(json!(quotas.get("policy").await?.status)["used"]["pods"] == "3")
    })
    .await
}

/// With `may_create_pods`, trimtab asks the API server for a dry run. Without, it reads the policies.
async fn a_pod_that_could_not_be_created_again_stays(may_create_pods: bool) -> Result<()> {
    let cases = [
        ("lowered", "ResourceQuota policy has no pods left"),
        ("full", "ResourceQuota policy has no pods left"),
        ("restricted", "PodSecurity"),
        ("ranged", "minimum cpu"),
        ("orphaned", "runner"),
    ];
    let namespaces = cases.map(|(namespace, _)| namespace);
    let sandbox = cluster(&[("source", 0.0)]).await?;
    sandbox.install_crds().await?;
    for namespace in namespaces {
        add_namespace(&sandbox, namespace).await?;
        sandbox.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "runner", "namespace": namespace}})).await?;
    }
    let recreate_in = &namespaces[..if may_create_pods { cases.len() } else { 0 }];
    let settings = manual_settings(json!({"allow": {"recreateIn": recreate_in}}));
    let harness = Harness::start(sandbox, &settings).await?;
    let sandbox = &harness.sandbox;
    for namespace in namespaces {
        let workload = service(namespace, "100m").namespace(namespace);
        let workload = workload.spec(json!({"serviceAccountName": "runner"}));
        sandbox.create(&workload.replicas(3).deployment()?).await?;
    }
    let before = sandbox.wait_for_ready("app", 3 * cases.len()).await?;

    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    sandbox.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "restricted", "labels": labels}})).await?;
    let range = json!({"limits": [{"type": "Container", "min": {"cpu": "1"}}]});
    sandbox.apply(object("LimitRange", "ranged", range)).await?;
    Api::<ServiceAccount>::namespaced(sandbox.client(), "orphaned")
        .delete("runner", &Default::default())
        .await?;
    limit_pods(sandbox, "lowered", "2").await?;
    limit_pods(sandbox, "full", "3").await?;
    harness.grow(&[("target", 0.0)]).await?;

    for (namespace, cause) in cases {
        let message = harness
            .refusal(&format!("{namespace}/move"), namespace)
            .await?;
        assert!(message.contains(cause), "{namespace}: {message}");
    }
    assert_eq!(sandbox.placements("app").await?, before);

    limit_pods(sandbox, "full", "4").await?;
    assert_eq!(
        harness.try_move("full/again", "full", json!({})).await?,
        "Landed"
    );
    Ok(())
}

#[tokio::test]
async fn a_dry_run_finds_what_would_refuse_the_replacement() -> Result<()> {
    a_pod_that_could_not_be_created_again_stays(true).await
}

#[tokio::test]
async fn the_policies_show_what_would_refuse_the_replacement() -> Result<()> {
    a_pod_that_could_not_be_created_again_stays(false).await
}

#[tokio::test]
async fn a_replacement_has_to_fit_as_its_template_asks_and_to_start_on_the_target() -> Result<()> {
    let harness = one_node(&manual_settings(json!({"allow": {"statefulSets": true}}))).await?;
    let sandbox = &harness.sandbox;
    let pods = Api::<Pod>::default_namespaced(sandbox.client());
    harness
        .deploy(service("resized", "100m").requests("4", "64Mi"), 2)
        .await?;
    for pod in harness.pods("resized").await? {
        // A kubelet that can resize reports each container's resources.
        let mut status = json!(pod.status);
        status["containerStatuses"][0]["resources"] = json!({});
        pods.patch_status(
            &pod.name_any(),
            &Default::default(),
            &Patch::Merge(json!({"status": status})),
        )
        .await?;
        let container = json!({"name": "main", "resources": {"requests": {"cpu": "100m"}}});
        let patch = Patch::Strategic(json!({"spec": {"containers": [container]}}));
        pods.patch_subresource("resize", &pod.name_any(), &Default::default(), &patch)
            .await?;
    }
    harness.deploy(service("plain", "100m"), 2).await?;
    let mut held = json!(service("held", "100m").replicas(2).deployment()?.spec);
    held["template"]["metadata"]["finalizers"] = json!(["example.com/hold"]);
    sandbox.apply(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "held"}, "spec": held})).await?;
    sandbox.wait_for_ready("app=held", 2).await?;

    let large = service("large", "100m")
        .requests("7", "64Mi")
        .on_node("target");
    sandbox.create(&large.pod()?).await?;
    sandbox
        .add_node(node("windows").label("kubernetes.io/os", "windows"))
        .await?;
    sandbox
        .add_node(node("arm").label("kubernetes.io/arch", "arm64"))
        .await?;
    harness.grow(&[("target", 0.0)]).await?;
    let before = sandbox.wait_for_ready("app", 7).await?;

    for (app, target, reason) in [
        ("resized", "target", "Requests"),
        ("plain", "windows", "Platform"),
        ("plain", "arm", "Platform"),
        ("held", "target", "Preflight"),
    ] {
        let (name, spec) = (format!("{app}-{target}"), json!({"targetNode": target}));
        assert_eq!(harness.try_move(&name, app, spec).await?, reason, "{name}");
    }
    assert_eq!(sandbox.placements("app").await?, before);
    assert_eq!(
        harness.try_move("anywhere", "plain", json!({})).await?,
        "Landed"
    );
    assert_eq!(
        harness.phase("anywhere", "Succeeded").await?["plan"]["target"],
        "target"
    );
    Ok(())
}

#[tokio::test]
async fn two_moves_do_not_count_on_the_last_place_in_a_quota() -> Result<()> {
    let harness = one_node(&manual_settings(json!({"notice": "2s"}))).await?;
    harness.deploy(opted_in("first"), 1).await?;
    harness.deploy(service("second", "100m"), 2).await?;
    harness.grow(&[("target", 0.0)]).await?;
    limit_pods(&harness.sandbox, "default", "4").await?;
    harness.request_for("first", "first", json!({})).await?;
    harness.phase("first", "Planned").await?;
    let message = harness.refusal("second", "second").await?;
    assert!(message.contains("no pods left"), "{message}");
    assert_eq!(harness.outcome("first").await?, "Landed");
    Ok(())
}

#[tokio::test]
async fn a_bare_pod_that_the_target_rejects_is_created_again() -> Result<()> {
    let harness = one_node(&manual_settings(
        json!({"allow": {"recreateIn": ["default"]}}),
    ))
    .await?;
    harness.sandbox.create(&opted_in("bare").pod()?).await?;
    harness.sandbox.wait_for_ready("app=bare", 1).await?;
    harness.grow(&[("faulty", 0.0)]).await?;
    harness.sandbox.load().reject_pods("faulty", true);
    assert_eq!(
        harness.try_move("bare", "bare", json!({})).await?,
        "Returned"
    );
    assert_eq!(node_of(&harness.sole_pod("bare").await?), "source");
    Ok(())
}

impl Harness {
    /// Dates every past move back to 1970, and has a new leader read that.
    async fn end_cooldowns(&mut self) -> Result<()> {
        self.trimtab.kill();
        let config_maps = Api::<ConfigMap>::default_namespaced(self.sandbox.client());
        let stored = config_maps.get("trimtab-state").await?.data.unwrap();
        let mut history: Value = serde_json::from_str(&stored["moves"])?;
        for entry in history["moves"].as_array_mut().unwrap() {
            entry["at"] = json!(0);
        }
        let patch = Patch::Merge(json!({"data": {"moves": history.to_string()}}));
        config_maps
            .patch("trimtab-state", &Default::default(), &patch)
            .await?;
        self.trimtab.restart().await
    }
}

#[tokio::test]
async fn a_move_that_fails_gives_the_kubelets_reason_and_stops_its_workloads_moves() -> Result<()> {
    let mut harness = one_node(&manual_settings(json!({"timeout": "4s"}))).await?;
    harness.deploy(opted_in("web"), 1).await?;
    harness.grow(&[("target", 0.0)]).await?;
    harness.sandbox.hold_readiness(true);
    harness.request_for("first", "web", json!({})).await?;
    let status = harness
        .status_when("first", |it| it["replacement"]["node"] == "target")
        .await?;
    let (pods, name) = (
        Api::<Pod>::default_namespaced(harness.sandbox.client()),
        status["replacement"]["name"].as_str().unwrap(),
    );
    wait_until("it runs", TIMEOUT, async || {
        Ok(json!(pods.get(name).await?.status)["phase"] == "Running")
    })
    .await?;
    let waiting =
        json!({"running": null, "waiting": {"reason": "ErrImagePull", "message": "no such tag"}});
    let container = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
    let patch = Patch::Merge(json!({"status": {"containerStatuses": [container]}}));
    pods.patch_status(name, &Default::default(), &patch).await?;

    let message = harness.phase("first", "Failed").await?["message"].to_string();
    assert!(message.contains("ErrImagePull: no such tag"), "{message}");
    harness.sandbox.hold_readiness(false);
    harness.sole_pod("web").await?;
    assert_eq!(
        harness.try_move("second", "web", json!({})).await?,
        "Cooldown"
    );
    harness.end_cooldowns().await?;
    assert_eq!(
        harness.try_move("third", "web", json!({})).await?,
        "LastMoveFailed"
    );
    Ok(())
}
