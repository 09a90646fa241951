//! A three-service chain under a ramp, beside ServiceScalers that are wrong in every way.

use anyhow::{Result, ensure};
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};
use trimtab::sandbox::{Prometheus, PrometheusSpec, Sandbox, SchedulerSpec, Trimtab, wait_until};

use super::shop::*;
use crate::install::chart;
use crate::stage::*;

const ADVICE: &str = r#"trimtab_recommended_replicas{scaler_namespace="default",scaler="adviser"}"#;

/// Applies a manifest whose CRD may not be served yet.
async fn apply(sandbox: &Sandbox, manifest: Value) -> Result<()> {
    wait_until("it is applied", PATIENCE, async || {
        sandbox.apply(manifest.clone()).await.map(|()| true)
    })
    .await
}

async fn install_scaler_crd(sandbox: &Sandbox) -> Result<()> {
    let rendered = chart::render(
        "default",
        &json!({"config": {"scaling": {"mode": "active"}}}),
    )
    .await?;
    let crd = chart::find(
        &rendered,
        "CustomResourceDefinition",
        "servicescalers.trimtab.dev",
    );
    sandbox.apply(crd.clone()).await
}

#[tokio::test]
async fn a_chain_scales_out_and_in_within_bounds_and_holds_without_prometheus() -> Result<()> {
    let (sandbox, shop) = (
        cluster(&[("hot", 7.0), ("cool", 0.5)]).await?,
        Shop::default(),
    );
    shop.set_rate(10.0);
    let (usage, series) = (shop.clone(), shop.clone());
    sandbox
        .load()
        .replay(move |service, _| usage.usage(service));
    install_scaler_crd(&sandbox).await?;
    let (prometheus, _scheduler) = tokio::try_join!(
        sandbox.start_prometheus(PrometheusSpec::default().extra_series(move |_| series.series())),
        sandbox.start_scheduler(SchedulerSpec::stock()),
    )?;
    for (name, _) in CHAIN {
        sandbox
            .create(&workload(name).replicas(3).deployment()?)
            .await?;
    }
    let settings = json!({
        "usage": {"interval": "200ms"},
        "prometheus": {"url": prometheus.url()},
        "scaling": {"mode": "active", "interval": "60ms"},
    });
    let trimtab = start_with_shipped_rights(&sandbox, &settings.to_string()).await?;
    tokio::select! {
        fault = shop.follow(&sandbox) => fault,
        outcome = ramp(&sandbox, &shop, &trimtab, prometheus) => outcome,
    }
}

async fn ramp(
    sandbox: &Sandbox,
    shop: &Shop,
    trimtab: &Trimtab,
    mut prometheus: Prometheus,
) -> Result<()> {
    for (name, most, dependencies) in [
        ("front", 14, json!(["cart"])),
        ("cart", 6, json!(["default/db"])),
        ("db", 14, json!([])),
    ] {
        let of = |series: &str| format!(r#"sum({series}{{app="{name}"}})"#);
        let queries = json!({"rate": of("calls"), "latency": of("latency"), "queue": of("queue"), "errors": of("errors")});
        let mut spec = json!({"target": {"name": name}, "mode": "Active", "minReplicas": 2, "maxReplicas": most, "dependencies": dependencies, "queries": queries});
        if name == "front" {
            spec["latencyObjective"] = "120ms".into();
        }
        apply(sandbox, scaler(name, spec)).await?;
    }
    let broken = json!({"target": {"name": "nothing"}, "mode": "Active", "maxReplicas": 5});
    sandbox.apply(scaler("broken", broken)).await?;
    for (name, _) in CHAIN {
        condition(sandbox, name, "Ready", "Ready").await?;
    }

    for rate in [20.0, 30.0, 45.0, 60.0, 75.0] {
        shop.set_rate(rate);
        next_sample(trimtab).await?;
    }
    for name in ["front", "db"] {
        status(sandbox, name, |status| {
            count(status, "currentReplicas") >= 9
        })
        .await?;
    }
    status(sandbox, "cart", |status| status["reason"] == "AtMaximum").await?;
    let on_hot_node = async || {
        anyhow::Ok(
            count_by_node(&sandbox.placements("app=front").await?)
                .get("hot")
                .copied()
                .unwrap_or(0),
        )
    };
    wait_until("front has spread", PATIENCE, async || {
        Ok(on_hot_node().await? >= 3)
    })
    .await?;

    shop.set_rate(10.0);
    for name in ["db", "front"] {
        status(sandbox, name, |status| {
            (2..=6).contains(&count(status, "currentReplicas"))
        })
        .await?;
    }
    // Left to itself, the ReplicaSet would keep the two nodes even.
    wait_until("front has left the hot node", PATIENCE, async || {
        let (left, hot) = (
            sandbox.placements("app=front").await?.len(),
            on_hot_node().await?,
        );
        ensure!(2 * hot + 2 <= left, "{hot} of {left} are there");
        Ok(true)
    })
    .await?;

    prometheus.stop();
    let message = condition(sandbox, "cart", "MetricsAvailable", "QueryFailed").await?;
    assert!(message.contains("queries.rate"), "{message}");
    sandbox.scale("db", 12).await?;
    let held = replicas(sandbox, "cart").await?;
    shop.set_rate(0.5);
    // The agents want to shrink both, and may not.
    for name in ["cart", "db"] {
        status(sandbox, name, |status| status["reason"] == "StaleMetrics").await?;
    }
    next_sample(trimtab).await?;
    assert_eq!(
        (
            replicas(sandbox, "cart").await?,
            replicas(sandbox, "db").await?
        ),
        (held, 12)
    );

    for (name, most) in [("front", 14), ("cart", 6), ("db", 14)] {
        let (fewest, largest) = shop.extremes(name);
        assert!(
            fewest >= 2 && largest <= most,
            "{name}: {fewest} to {largest}"
        );
    }
    let events = Api::<Event>::default_namespaced(sandbox.client());
    wait_until("the Events are written", PATIENCE, async || {
        let written = events.list(&ListParams::default()).await?.items;
        let has = |reason: &&str| {
            written
                .iter()
                .any(|event| event.reason.as_deref() == Some(reason))
        };
        Ok(["ScaledOut", "ScaledIn", "OtherWriter", "TargetNotFound"]
            .iter()
            .all(has))
    })
    .await?;

    // Its pods are old and Ready, so only the recent scaling can keep them from moving.
    let pods = sandbox.wait_for_ready("app=cart", held as usize).await?;
    let pod = pods.keys().next().cloned().unwrap_or_default();
    let explanation = http_client()?.get(format!(
        "http://{}/explain/pod/default/{pod}",
        trimtab.admin_addr()
    ));
    let explanation = explanation.send().await?.text().await?;
    assert!(
        explanation.contains("rolling out, scaling"),
        "{explanation}"
    );
    Ok(())
}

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
    let trimtab = start_with_shipped_rights(&sandbox, &settings.to_string()).await?;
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
    wait_until("the Widget has grown", PATIENCE, async || {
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
