//! A three-service chain under a ramp, and then without Prometheus.

use anyhow::{Result, ensure};
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;
use trimtab::sandbox::{Prometheus, PrometheusSpec, Sandbox, SchedulerSpec, Trimtab, wait_until};

use super::sample_app::*;
use crate::harness::*;

#[tokio::test]
async fn a_chain_scales_out_and_in_within_bounds_and_holds_without_prometheus() -> Result<()> {
    let (sandbox, sample_app) = (
        cluster(&[("hot", 7.0), ("cool", 0.5)]).await?,
        SampleApp::default(),
    );
    sample_app.set_rate(10.0);
    let (usage, series) = (sample_app.clone(), sample_app.clone());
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
    let trimtab = start_with_chart_rbac(&sandbox, &settings.to_string()).await?;
    tokio::select! {
        fault = sample_app.follow(&sandbox) => fault,
        outcome = ramp(&sandbox, &sample_app, &trimtab, prometheus) => outcome,
    }
}

async fn ramp(
    sandbox: &Sandbox,
    sample_app: &SampleApp,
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
        sample_app.set_rate(rate);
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
    wait_until("front has spread", TIMEOUT, async || {
        Ok(on_hot_node().await? >= 3)
    })
    .await?;

    sample_app.set_rate(10.0);
    for name in ["db", "front"] {
        status(sandbox, name, |status| {
            (2..=6).contains(&count(status, "currentReplicas"))
        })
        .await?;
    }
    // Left to itself, the ReplicaSet would keep the two nodes even.
    wait_until("front has left the hot node", TIMEOUT, async || {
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
    sample_app.set_rate(0.5);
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
        let (fewest, largest) = sample_app.extremes(name);
        assert!(
            fewest >= 2 && largest <= most,
            "{name}: {fewest} to {largest}"
        );
    }
    let events = Api::<Event>::default_namespaced(sandbox.client());
    wait_until("the Events are written", TIMEOUT, async || {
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
