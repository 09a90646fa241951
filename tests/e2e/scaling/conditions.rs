//! ServiceScalers that are wrong in every way, side by side.

use anyhow::Result;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use trimtab::sandbox::{PrometheusSpec, wait_until};

use super::sample_app::*;
use crate::harness::*;

const ADVICE: &str = r#"trimtab_recommended_replicas{scaler_namespace="default",scaler="adviser"}"#;

#[tokio::test]
async fn each_scalers_trouble_shows_in_its_own_conditions_and_a_recommendation_writes_nothing()
-> Result<()> {
    let sandbox = cluster(&[("only", 0.5)]).await?;
    install_scaler_crd(&sandbox).await?;
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".status.selector"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    sandbox.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}}]},
    })).await?;
    for (name, cpu) in [("busy", "200m"), ("idle", "1m"), ("owned", "200m")] {
        let pods = workload(name).uses(cpu, "10Mi").on_node("only").replicas(3);
        sandbox.create(&pods.deployment()?).await?;
    }
    sandbox.apply(json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "theirs"},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "owned"}, "minReplicas": 3, "maxReplicas": 3},
    })).await?;
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "custom"}, "spec": {"size": 3}, "status": {"selector": "app=busy"}});
    apply(&sandbox, widget).await?;
    let prometheus = sandbox.start_prometheus(PrometheusSpec::default()).await?;

    let active = |target: Value| json!({"target": target, "mode": "Active", "maxReplicas": 20});
    let mut typo = active(json!({"name": "idle"}));
    typo["queries"] = json!({"rate": "sum(rate(calls[1m])"});
    for (name, spec) in [
        (
            "adviser",
            json!({"target": {"name": "busy"}, "maxReplicas": 20, "dependencies": ["ghost"]}),
        ),
        (
            "custom",
            active(json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "custom"})),
        ),
        ("first", typo),
        ("ghost", active(json!({"name": "nothing"}))),
        (
            "map",
            active(json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "x"})),
        ),
        ("owned", active(json!({"name": "owned"}))),
        ("second", active(json!({"name": "idle"}))),
        (
            "unknown",
            active(json!({"apiVersion": "nowhere.example.com/v1", "name": "x"})),
        ),
    ] {
        apply(&sandbox, scaler(name, spec)).await?;
    }
    let mut stranger = scaler(
        "stranger",
        json!({"target": {"name": "busy"}, "maxReplicas": 5, "dependencies": ["default/owned"]}),
    );
    stranger["metadata"]["namespace"] = "kube-public".into();
    sandbox
        .create(&workload("busy").namespace("kube-public").deployment()?)
        .await?;
    sandbox.apply(stranger).await?;
    for (spec, cause) in [
        (
            json!({"target": {"name": "a"}, "minReplicas": 3, "maxReplicas": 2}),
            "minReplicas is above",
        ),
        (
            json!({"target": {"name": "a"}, "maxReplicas": 2, "latencyObjective": "1s"}),
            "needs queries.latency",
        ),
        (
            json!({"target": {"name": "../a"}, "maxReplicas": 2}),
            "spec.target.name",
        ),
    ] {
        let refusal = sandbox
            .apply(scaler("refused", spec))
            .await
            .err()
            .map(|cause| format!("{cause:#}"));
        assert!(
            refusal.as_ref().is_some_and(|text| text.contains(cause)),
            "{refusal:?}"
        );
    }

    let settings = json!({"usage": {"interval": "200ms"}, "prometheus": {"url": prometheus.url()}, "scaling": {"mode": "active", "interval": "100ms"}});
    let trimtab = start_with_chart_rbac(&sandbox, &settings.to_string()).await?;
    for (name, type_, reason, cause) in [
        ("first", "MetricsAvailable", "QueryFailed", "parse error"),
        ("second", "InControl", "OwnedByAnotherScaler", "first"),
        (
            "ghost",
            "TargetValid",
            "TargetNotFound",
            "Deployment nothing",
        ),
        ("map", "TargetValid", "NotScalable", "ConfigMap"),
        (
            "unknown",
            "TargetValid",
            "UnknownKind",
            "nowhere.example.com/v1",
        ),
        ("owned", "InControl", "OwnedByHpa", "theirs"),
        (
            "adviser",
            "DependenciesValid",
            "DependencyNotFound",
            "default/ghost",
        ),
        (
            "kube-public/stranger",
            "DependenciesValid",
            "DependencyNotAccepted",
            "callerNamespaces",
        ),
        ("custom", "Ready", "Ready", ""),
    ] {
        let message = condition(&sandbox, name, type_, reason).await?;
        assert!(message.contains(cause), "{name}: {message}");
    }
    // Six replicas' worth of load, seen through CPU alone.
    for name in ["adviser", "owned"] {
        status(&sandbox, name, |status| {
            count(status, "recommendedReplicas") >= 8 && count(status, "currentReplicas") == 3
        })
        .await?;
    }
    wait_for_metric(&trimtab, ADVICE, |advice| advice >= 8.0).await?;
    let widgets = api(&sandbox, "example.com", "v1", "Widget");
    wait_until("the Widget has grown", TIMEOUT, async || {
        Ok(count(&widgets.get("custom").await?.data["spec"], "size") >= 8)
    })
    .await?;
    status(&sandbox, "second", |status| {
        count(status, "recommendedReplicas") == 1
    })
    .await?;
    for name in ["busy", "idle", "owned"] {
        assert_eq!(replicas(&sandbox, name).await?, 3, "{name}");
    }

    // Paused, it neither raises a target to a new minimum nor tells an HPA to change anything.
    sandbox
        .apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trimtab-pause"}}),
        )
        .await?;
    wait_for_value(&trimtab, ADVICE, 3.0).await?;
    let mut raised = active(json!({"name": "idle"}));
    raised["minReplicas"] = 5.into();
    sandbox.apply(scaler("first", raised)).await?;
    condition(&sandbox, "first", "MetricsAvailable", "MetricsAvailable").await?;
    condition(&sandbox, "first", "InControl", "Paused").await?;
    assert_eq!(replicas(&sandbox, "idle").await?, 3);
    api(&sandbox, "", "v1", "ConfigMap")
        .delete("trimtab-pause", &DeleteParams::default())
        .await?;
    status(&sandbox, "first", |status| {
        count(status, "currentReplicas") == 5
    })
    .await?;

    api(&sandbox, "trimtab.dev", "v1alpha1", "ServiceScaler")
        .delete("adviser", &DeleteParams::default())
        .await?;
    wait_for_value(&trimtab, ADVICE, 0.0).await
}
