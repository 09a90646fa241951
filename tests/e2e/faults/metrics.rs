//! The metrics source is down, slow, partial, frozen or wrong.

use std::sync::Arc;

use parking_lot::Mutex;
use trimtab::sandbox::{Load, PrometheusSpec};

use super::*;

const REFUSED: &str = "trimtab_readings_refused_total";

/// Its name, how to cause it, and the value of a metric that shows trimtab has noticed.
type Fault = (&'static str, fn(&Load), &'static str, f64);

const FAULTS: [Fault; 7] = [
    ("down", |load| load.fail_api(true), FRESH, 0.0),
    ("slow", Load::stall_api, FRESH, 0.0),
    ("frozen", Load::freeze, FRESH, 0.0),
    ("no-target", |load| load.hide("target"), FRESH, 3.0),
    ("no-pods", Load::fail_api_for_pods, UNMEASURED_PODS, 2.0),
    (
        "next-year",
        |load| load.postdate(Duration::from_secs(365 * 86_400)),
        FRESH,
        0.0,
    ),
    (
        "nonsense",
        |load| {
            for (node, cpu) in [("source", "1M"), ("third", "NaN"), ("fourth", "-3")] {
                load.misreport(node, cpu);
            }
        },
        FRESH,
        1.0,
    ),
];

#[tokio::test]
async fn nothing_moves_on_bad_metrics_and_all_resumes_with_good_ones() -> Result<()> {
    // The planner is at work too, and would relieve a source that it took to be hot.
    let mut settings: Value = serde_json::from_str(&settings(json!({})))?;
    settings["usage"]["staleAfter"] = json!("3s");
    let harness = one_node(&settings.to_string()).await?;
    harness.deploy(service("web", "100m"), 2).await?;
    harness
        .grow(&[("target", 0.0), ("third", 0.0), ("fourth", 0.0)])
        .await?;
    let (load, trimtab) = (harness.sandbox.load(), &harness.trimtab);
    let to_target = || json!({"targetNode": "target"});

    for (name, cause, symptom, value) in FAULTS {
        cause(load);
        wait_for_value(trimtab, symptom, value)
            .await
            .context(name)?;
        assert_eq!(
            harness.try_move(name, "web", to_target()).await?,
            "StaleMetrics",
            "{name}"
        );
        // A bare pod is unmovable for another reason, so it does not count as unmeasured.
        harness.sandbox.create(&small(name).pod()?).await?;
        harness
            .sandbox
            .wait_for_ready(&format!("app={name}"), 1)
            .await?;
        load.mend();
        wait_for_value(trimtab, FRESH, 4.0).await.context(name)?;
        wait_for_value(trimtab, UNMEASURED_PODS, 0.0)
            .await
            .context(name)?;
    }
    assert_eq!(
        harness.statuses().await?.len(),
        FAULTS.len(),
        "the planner moved a pod"
    );
    assert!(trimtab.metric(REFUSED).await? > 0.0);

    // Stamps that are only minutes ahead are used. On a busy machine a poll can be late.
    load.postdate(Duration::from_secs(600));
    let mut attempt = 0;
    wait_until("a move lands", TIMEOUT, async || {
        attempt += 1;
        let outcome = harness
            .try_move(&format!("well-{attempt}"), "web", to_target())
            .await?;
        ensure!(outcome == "Landed", "the last ended as {outcome}");
        Ok(true)
    })
    .await?;
    harness.wait_until_steered("afterwards").await
}

#[tokio::test]
async fn nonsense_from_prometheus_is_refused_and_leaves_no_trace() -> Result<()> {
    let sandbox = cluster(&[("hot", 8.5), ("cool", 1.5)]).await?;
    let cores = Arc::new(Mutex::new(["NaN", "-3"]));
    let served = cores.clone();
    let series = move |_| {
        let [hot, cool] = *served.lock();
        format!("cores{{node=\"hot\"}} {hot}\ncores{{node=\"cool\"}} {cool}\n")
    };
    let prometheus = sandbox
        .start_prometheus(PrometheusSpec::default().extra_series(series))
        .await?;
    let usage = json!({"source": "prometheus", "interval": "200ms", "backfill": "0s", "queries": {"nodeCpu": "cores"}});
    let settings = json!({"usage": usage, "prometheus": {"url": prometheus.url()}});
    let harness = Harness::start(sandbox, &settings.to_string()).await?;
    assert_eq!(harness.deploy(small("blind"), 2).await?.len(), 2);

    *cores.lock() = ["+Inf", "1e6"];
    wait_until("Prometheus has the new values", TIMEOUT, async || {
        Ok(prometheus.query("cores > 1000").await?.len() == 2)
    })
    .await?;
    let before = harness.trimtab.metric(REFUSED).await?;
    wait_for_metric(&harness.trimtab, REFUSED, |refused| refused >= before + 6.0).await?;
    assert_eq!(harness.trimtab.metric(FRESH).await?, 0.0);

    *cores.lock() = ["8.5", "1.5"];
    wait_for_value(&harness.trimtab, FRESH, 2.0).await?;
    assert_eq!(
        scores(&harness.trimtab, &small("probe"), &["hot", "cool"]).await?,
        [0, 10]
    );
    Ok(())
}
