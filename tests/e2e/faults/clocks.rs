//! One replica's clock is minutes off those of the API server, the kubelets, Prometheus and the other replica.

use std::path::PathBuf;

use trimtab::sandbox::PrometheusSpec;

use super::*;

struct Clock {
    library: PathBuf,
    file: PathBuf,
}

impl Clock {
    async fn build(sandbox: &Sandbox) -> Result<Self> {
        let (library, file) = (sandbox.dir().join("skew.so"), sandbox.dir().join("skew"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/faults/skew.c");
        let mut compiler = tokio::process::Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library);
        ensure!(
            compiler.status().await?.success(),
            "cannot compile {source}"
        );
        Ok(Self { library, file })
    }

    fn set_ahead(&self, seconds: i32) -> Result<()> {
        let draft = self.file.with_extension("new");
        std::fs::write(&draft, seconds.to_string())?;
        Ok(std::fs::rename(draft, &self.file)?)
    }
}

#[tokio::test]
async fn a_clock_that_is_ten_minutes_off_costs_no_pod_and_no_lead() -> Result<()> {
    let mut settings: Value = serde_json::from_str(&manual_settings(json!({})))?;
    settings["leaderElection"]["leaseDuration"] = json!("10s");
    let punctual_settings = settings.to_string();
    let sandbox = prepared_sandbox(&punctual_settings).await?;
    let prometheus = sandbox.start_prometheus(PrometheusSpec::default()).await?;
    settings["usage"] = json!({"source": "prometheus", "interval": "300ms", "backfill": "0s"});
    settings["prometheus"] = json!({"url": prometheus.url()});
    settings["secondScheduler"] = json!({});
    let clock = Clock::build(&sandbox).await?;
    clock.set_ahead(600)?;
    let env = [
        ("LD_PRELOAD", clock.library.as_os_str()),
        ("SKEW_FILE", clock.file.as_os_str()),
    ];
    let skewed = sandbox
        .start_trimtab_with_env(binary(), &settings.to_string(), &env)
        .await?;
    let scheduler = SchedulerSpec::default_scheduler(skewed.extender_addr());
    let mut harness = Harness::around(sandbox, skewed, scheduler).await?;
    let doctor_says = async |harness: &Harness, side: &str| {
        let found = finding(&harness.trimtab, "clock").await?;
        ensure!(
            found["verdict"] == "warn" && found["detail"].to_string().contains(side),
            "{found}"
        );
        Ok(())
    };

    // Ahead of all others, it cannot tell their samples from old ones.
    harness.deploy(opted_in("lone"), 1).await?;
    harness.grow(&[("target", 0.0)]).await?;
    assert_eq!(harness.trimtab.metric(FRESH).await?, 0.0);
    assert_eq!(
        harness.try_move("ahead", "lone", json!({})).await?,
        "StaleMetrics"
    );
    doctor_says(&harness, "ahead of").await?;
    wait_until("a Lease that is being renewed counts as held", TIMEOUT, async || {
        let spec = json!({"holderIdentity": "it", "leaseDurationSeconds": 15, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
        let metadata = json!({"name": "trimtab-scheduler", "namespace": "kube-system"});
        harness.sandbox.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})).await?;
        Ok(harness.trimtab.metric("trimtab_second_scheduler_up").await? == 1.0)
    })
    .await?;

    // Behind them, it works as usual. Prometheus has nothing for its time, which lies before the test.
    clock.set_ahead(-600)?;
    wait_for_value(&harness.trimtab, FRESH, 2.0).await?;
    wait_for_value(&harness.trimtab, UNMEASURED_PODS, 0.0).await?;
    doctor_says(&harness, "behind").await?;
    harness.wait_until_steered("behind").await?;

    // To a replica with the right time, the Lease and the move both look long overdue.
    let (punctual, _cable) = replica(&harness.sandbox, "punctual", &punctual_settings).await?;
    let min_available = MinAvailable::start(&harness.sandbox).await;
    harness.surge_halfway("lone", "target").await?;
    assert_eq!(punctual.metric(IS_LEADER).await?, 0.0);
    harness.trimtab.terminate().await?;
    harness.trimtab = punctual;
    harness.rounds(2).await?;
    harness.phase("lone", "Surging").await?;
    harness.sandbox.hold_readiness(false);
    assert_eq!(harness.outcome("lone").await?, "Landed");
    assert_eq!(min_available.of("lone"), 1);
    assert_eq!(finding(&harness.trimtab, "clock").await?["verdict"], "ok");
    Ok(())
}
