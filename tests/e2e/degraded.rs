//! trimtab is never the reason that a pod is Pending.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use trimtab::sandbox::SchedulerSpec;

use crate::harness::*;

const NO_METRICS: &str = r#"trimtab_fallbacks_total{reason="no_metrics"}"#;

#[tokio::test]
async fn pods_schedule_when_nodes_are_hot_and_when_metrics_are_missing_or_stale() -> Result<()> {
    let sandbox = cluster(&[("a", 9.5), ("b", 12.0), ("c", 12.0)]).await?;
    let harness = Harness::start(sandbox, "usage: {interval: 200ms, staleAfter: 4s}").await?;
    let (load, trimtab) = (harness.sandbox.load(), &harness.trimtab);
    assert_eq!(harness.deploy(small("all-hot"), 2).await?, only("a", 2));

    // `c` really is idle, but trimtab cannot know that.
    set_cores(&harness.sandbox, &[("a", 2.0), ("b", 7.0), ("c", 0.0)]);
    next_sample(trimtab).await?;
    load.hide("c");
    load.hide("new");
    harness.sandbox.add_node(node("new")).await?;
    wait_for_value(trimtab, r#"trimtab_nodes{metrics="missing"}"#, 2.0).await?;
    for name in ["some-missing-1", "some-missing-2", "some-missing-3"] {
        assert_eq!(harness.deploy(small(name), 1).await?, only("a", 1));
    }

    load.backdate(Duration::from_secs(600));
    wait_for_value(trimtab, FRESH, 0.0).await?;
    assert_eq!(
        harness.deploy(small("all-stale"), 8).await?.len(),
        4,
        "the scheduler spreads them as it would alone"
    );
    assert_eq!(trimtab.metric(NO_METRICS).await?, 8.0);

    load.fail_api(true);
    let mut harness = harness;
    harness.trimtab.restart().await?;
    assert_eq!(harness.deploy(small("no-source"), 8).await?.len(), 4);
    assert_eq!(harness.decisions("no-source").await?, ["policy=none"; 8]);

    harness.sandbox.load().fail_api(false);
    harness.sandbox.load().backdate(Duration::ZERO);
    wait_for_value(&harness.trimtab, FRESH, 2.0).await?;
    assert_eq!(harness.deploy(small("recovered"), 1).await?, only("a", 1));
    Ok(())
}

#[tokio::test]
async fn pods_schedule_with_a_corrupt_model_without_onnx_runtime_and_without_trimtab() -> Result<()>
{
    let sandbox = cluster(&[("hot", 8.5), ("cool", 1.5)]).await?;
    let model = sandbox.dir().join("corrupt.onnx");
    std::fs::write(&model, &include_bytes!("../../onnx/placement.onnx")[..700])?;
    let mut harness =
        Harness::start(sandbox, &json!({"model": {"path": model}}).to_string()).await?;
    assert_eq!(harness.deploy(small("corrupt"), 4).await?, only("cool", 4));
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_fallbacks_total{reason="no_model"}"#)
            .await?,
        4.0
    );

    assert!(harness.trimtab.terminate().await?.success());
    let log = harness.trimtab.log();
    let lines = log
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "ERROR"
                && line["cause"].to_string().contains("corrupt.onnx")),
        "{log}"
    );

    assert_eq!(harness.deploy(small("dead"), 4).await?.len(), 2);
    assert_eq!(harness.decisions("dead").await?, [""; 4]);

    let no_library = [("ORT_DYLIB_PATH", model.as_os_str())];
    harness.trimtab = harness
        .sandbox
        .start_trimtab_with_env(binary(), FAST_POLLING, &no_library)
        .await?;
    harness
        .switch_scheduler(SchedulerSpec::default_scheduler(
            harness.trimtab.extender_addr(),
        ))
        .await?;
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_model_info{engine="built-in"}"#)
            .await?,
        1.0
    );
    assert_eq!(harness.deploy(small("built-in"), 4).await?, only("cool", 4));
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_decisions_total{policy="model"}"#)
            .await?,
        4.0
    );

    harness.trimtab.suspend()?;
    assert_eq!(harness.deploy(small("hung"), 1).await?.len(), 1);
    Ok(())
}
