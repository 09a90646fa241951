//! The whole loop, with a real Prometheus, scheduler and S3 server: record, replay, fine-tune,
//! promote, swap under load, and roll back.

use std::cell::Cell;
use std::time::Duration;

use trimtab::sandbox::{PrometheusSpec, SchedulerSpec};

use super::*;

const NODES: [&str; 4] = ["n0", "n1", "n2", "n3"];
const POD_NODES: [usize; 16] = [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3];
const WORKLOADS: usize = 8;
const SHORT_TRAINING: &str =
    "--steps 400 --episodes 4 --learning-rate 0.003 --checkpoints 2 --held-back-worlds 1";
const NEGLIGIBLE_TRAINING: &str =
    "--steps 1 --episodes 1 --learning-rate 1e-6 --held-back-worlds 1";
const MAX_REQUESTS: usize = 20_000;

/// Pods that spike for five minutes at a time. Moving one after its spike gains nothing, which the
/// model of schema 2 does not know.
fn spiky_pods(elapsed: Duration) -> String {
    let step = elapsed.as_secs() as usize / 300;
    let line = |(pod, home): (usize, usize)| {
        let cores = if (step + 5 * pod).is_multiple_of(7 + pod % 3) {
            4.0
        } else {
            0.7
        };
        let name = format!(
            "app{}-5d8f7c9b64-x2x9{}",
            pod % WORKLOADS,
            ["k", "m"][pod / WORKLOADS]
        );
        format!("pod_cores{{namespace=\"default\",pod=\"{name}\",node=\"n{home}\"}} {cores}\n")
    };
    POD_NODES.into_iter().enumerate().map(line).collect()
}

#[tokio::test]
async fn a_model_tuned_on_the_past_is_promoted_swapped_in_under_load_and_rolled_back() -> Result<()>
{
    let (sandbox, mut s3) = tokio::try_join!(Sandbox::start(), S3::start())?;
    let past = PrometheusSpec::default().past(Duration::from_secs(24 * 3600));
    let prometheus = sandbox
        .start_prometheus(past.extra_series(spiky_pods))
        .await?;
    sandbox.add_nodes(NODES.map(node)).await?;
    let user = User::of(&sandbox).await?.with_keys(&s3);
    let [recording, store] = ["recording", "models"].map(|it| format!("s3://{}/{it}", S3::BUCKET));
    let settings =
        json!({"usage": {"interval": "200ms"}, "model": {"store": store, "pollInterval": "100ms"}});
    let trimtab = user.serve(&sandbox, &settings).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let _scheduler = sandbox.start_scheduler(scheduler).await?;
    for app in 0..WORKLOADS {
        sandbox
            .create(&small(&format!("app{app}")).deployment()?)
            .await?;
    }
    sandbox.wait_for_ready("app", WORKLOADS).await?;

    let queries = json!({
        "podCpu": "pod_cores", "podMemory": "0 * pod_cores + 2e8",
        "nodeCpu": "sum by (node) (pod_cores)", "nodeMemory": "sum by (node) (0 * pod_cores + 1e9)",
    });
    let config = json!({"prometheus": {"url": prometheus.url()}, "usage": {"queries": queries}});
    user.write("config.yaml", config.to_string())?;
    user.run(&format!(
        "record --since 23h --interval 5m --rotate-every 6h --config config.yaml --out {recording}"
    ))
    .await?;
    let queries =
        json!({"nodeCpu": queries["nodeCpu"], "podCpu": "missing", "podMemory": "missing"});
    user.write(
        "podless.yaml",
        json!({"prometheus": config["prometheus"], "usage": {"queries": queries}}).to_string(),
    )?;
    user.is_refused(
        "record --since 1h --config podless.yaml --out podless",
        "has no pod in that period",
    )
    .await?;
    assert!(files(&user.path("podless")).is_empty());
    drop(prometheus);

    let replay = format!("simulate --recording {recording} --policy trimtab");
    user.write(
        "old.onnx",
        include_bytes!("../../../src/model/schema-2.onnx"),
    )?;
    user.write("old.yaml", "model: {path: old.onnx}")?;
    let before = user.json(&format!("{replay} --model old.onnx")).await?;
    assert_eq!(
        (&before["nodes"], &before["mobility"]["movable"]),
        (&json!(4), &json!(16))
    );
    assert!(number(&before["hours"]) > 23.0 && number(&before["fidelity"]["mean_error"]) < 1e-3);

    // One step of learning leaves the model as it was, and that does not beat itself.
    let train = format!(
        "train placement --recording {recording} --config old.yaml --store {store} --promote --min-held-back 5h"
    );
    let unchanged = user
        .run(&format!(
            "{train} --from old.onnx {NEGLIGIBLE_TRAINING} --out same.onnx"
        ))
        .await?;
    assert!(unchanged.contains("Gate failed"), "{unchanged}");
    user.is_refused(
        &format!("model promote same.onnx --store {store}"),
        "failed the gate",
    )
    .await?;
    let hasty = user.run(&format!("train placement --recording {recording} --store {store} --promote {NEGLIGIBLE_TRAINING} --out hasty.onnx")).await?;
    assert!(hasty.contains("shorter than --min-held-back"), "{hasty}");
    let list = format!("model list --store {store}");
    assert_eq!(user.json(&list).await?["placement"]["versions"], json!([]));

    let (requests, over) = (Cell::new(0), Cell::new(false));
    let load = async {
        while !over.get() && requests.get() < MAX_REQUESTS {
            ensure!(
                scores(&trimtab, &small("probe"), &NODES)
                    .await?
                    .contains(&10)
            );
            requests.set(requests.get() + 1);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        ensure!(over.get(), "the load ended before the swaps did");
        Ok(())
    };
    let changes = async {
        let passed = user
            .run(&format!("{train} {SHORT_TRAINING} --out tuned.onnx"))
            .await?;
        ensure!(passed.contains("Gate passed"), "{passed}");
        let tuned = digest_in(&passed);
        wait_for_model(&trimtab, &tuned).await?;
        sandbox.scale("app0", 21).await?;

        let forced = user
            .run(&format!("model promote same.onnx --force --store {store}"))
            .await?;
        wait_for_model(&trimtab, &digest_in(&forced)).await?;
        for earlier in [&*tuned, "embedded"] {
            user.run(&format!("model rollback --store {store}")).await?;
            wait_for_model(&trimtab, earlier).await?;
        }
        sandbox.wait_for_ready("app=app0", 21).await?;
        over.set(true);
        Ok(tuned)
    };
    let ((), tuned) = tokio::try_join!(load, changes)?;
    let calls = async |labels| {
        trimtab
            .metric(&format!("trimtab_extender_requests_total{labels}"))
            .await
    };
    assert_eq!(calls("").await?, calls(r#"{outcome="ok"}"#).await?);
    let by_model = trimtab
        .metric(r#"trimtab_decisions_total{policy="model"}"#)
        .await?;
    assert!(by_model >= requests.get() as f64 + 20.0, "{by_model}");
    assert_eq!(trimtab.metric("trimtab_fallbacks_total").await?, 0.0);

    let after = user.json(&format!("{replay} --model tuned.onnx")).await?;
    let cost = |report: &Value| number(&report["results"][1]["objective"]);
    assert!(cost(&after) < 0.9 * cost(&before), "{before:#}{after:#}");
    assert_eq!(
        user.json(&list).await?["placement"]["log"]
            .as_array()
            .unwrap()
            .len(),
        4
    );

    let kept = fs::read(user.path("tuned.onnx"))?;
    let again = format!(
        "train placement --recording {recording} --from tuned.onnx --out tuned.onnx --min-held-back 5h {NEGLIGIBLE_TRAINING}"
    );
    assert!(user.run(&again).await?.contains("Gate failed"));
    assert!(fs::read(user.path("tuned.onnx"))? == kept);

    // S3 keeps a version from being written again, and an outage changes nothing.
    user.run(&format!("model promote {tuned} --store {store}"))
        .await?;
    wait_for_model(&trimtab, &tuned).await?;
    s3.put(
        &format!("models/placement/versions/{}.onnx", &tuned[7..]),
        "altered".into(),
    )
    .await?;
    user.is_refused(
        &format!("model add tuned.onnx --store {store}"),
        "wrong checksum",
    )
    .await?;
    s3.stop();
    let failed = r#"trimtab_polls_total{subject="model_store",outcome="failed"}"#;
    wait_for_metric(&trimtab, failed, |polls| polls > 0.0).await?;
    wait_for_model(&trimtab, &tuned).await
}
