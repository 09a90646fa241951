//! Pausing, the circuit breaker, and the state that must survive a change of leader.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::process::Command;
use trimtab::sandbox::{PrometheusSpec, find_program};

use super::*;

impl Harness {
    /// Runs a subcommand of trimtab against the sandbox, and returns what it printed.
    pub async fn command(&self, arguments: &str) -> Result<String> {
        self.run(binary(), arguments).await
    }

    async fn run(&self, program: &std::path::Path, arguments: &str) -> Result<String> {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.sandbox.dir())
            .env("KUBECONFIG", self.sandbox.kubeconfig());
        let output = command.args(arguments.split(' ')).output().await?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{arguments}: {text}");
        Ok(text)
    }
}

#[tokio::test]
async fn pause_cooldown_and_the_hourly_cap_survive_a_failover() -> Result<()> {
    let mut harness = one_node(&manual_settings(
        json!({"cooldown": "1h", "limits": {"perHour": 3}}),
    ))
    .await?;
    for app in ["first", "second", "third", "fourth"] {
        harness.deploy(service(app, "1"), 2).await?;
    }
    harness.grow(&[("target", 0.0)]).await?;
    let nodes = ["source", "target"];
    let kubectl = find_program("kubectl")?;

    // A pause undoes a Surge that is under way. It has started a pod, so it counts against the cap.
    harness.sandbox.hold_readiness(true);
    let old = harness
        .request_for("halted", "third", json!({"strategy": "Surge"}))
        .await?;
    harness
        .status_when("halted", |status| !status["replacement"].is_null())
        .await?;
    assert_eq!(
        scores(&harness.trimtab, &small("probe"), &nodes).await?,
        [0, 10]
    );
    harness
        .run(&kubectl, "create configmap trimtab-pause")
        .await?;
    assert_eq!(harness.outcome("halted").await?, "Paused");
    assert!(
        harness
            .sandbox
            .wait_for_ready("app=third", 2)
            .await?
            .contains_key(&old.name_any())
    );
    assert_eq!(
        scores(&harness.trimtab, &small("probe"), &nodes).await?,
        [0, 0]
    );
    harness.sandbox.hold_readiness(false);
    harness
        .run(&kubectl, "delete configmap trimtab-pause")
        .await?;
    wait_for_value(&harness.trimtab, "trimtab_paused", 0.0).await?;
    assert_eq!(harness.try_move("one", "first", json!({})).await?, "Landed");
    let table = harness.run(&kubectl, "get podmigrations one").await?;
    assert_eq!(
        table
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()[2..7],
        ["Evict", "source", "target", "Succeeded", "Landed"]
    );

    assert!(
        harness
            .command("pause --namespace kube-public")
            .await
            .is_err_and(|error| error.to_string().contains("pass --namespace default"))
    );
    assert_eq!(
        harness.command("pause").await?,
        "Paused trimtab in namespace default.\n"
    );
    harness.trimtab.restart().await?;
    assert_eq!(
        scores(&harness.trimtab, &small("probe"), &nodes).await?,
        [0, 0]
    );
    assert_eq!(
        harness.try_move("paused", "second", json!({})).await?,
        "Paused"
    );
    harness.command("resume").await?;
    wait_for_value(&harness.trimtab, "trimtab_paused", 0.0).await?;
    assert_eq!(
        harness.try_move("too-soon", "first", json!({})).await?,
        "Cooldown"
    );
    assert_eq!(
        harness.try_move("two", "second", json!({})).await?,
        "Landed"
    );

    harness.trimtab.restart().await?;
    assert_eq!(
        harness.try_move("three", "fourth", json!({})).await?,
        "HourlyCap"
    );
    Ok(())
}

#[tokio::test]
async fn misses_in_a_row_and_a_workload_that_suffers_trip_the_breaker() -> Result<()> {
    let sandbox = cluster(&[("source", 0.0)]).await?;
    sandbox.install_crds().await?;
    let slow = Arc::new(AtomicBool::new(false));
    let series = {
        let slow = slow.clone();
        move |_| {
            format!(
                "p99{{app=\"calm\"}} 0.1\np99{{app=\"touchy\"}} {}\n",
                if slow.load(Ordering::Relaxed) {
                    0.9
                } else {
                    0.1
                }
            )
        }
    };
    let prometheus = sandbox
        .start_prometheus(PrometheusSpec::default().extra_series(series))
        .await?;
    let health = json!({"latencyQuery": r#"p99{app="$workload"}"#});
    let mut settings: Value = serde_json::from_str(&manual_settings(
        json!({"timeout": "4s", "reviewAfter": "2s", "limits": {"missesInARow": 2}, "health": health}),
    ))?;
    settings["prometheus"] = json!({"url": prometheus.url()});
    let mut harness = Harness::start(sandbox, &settings.to_string()).await?;
    for app in ["calm", "touchy", "stuck-1", "stuck-2"] {
        harness.deploy(service(app, "1"), 2).await?;
    }
    harness.grow(&[("target", 0.0)]).await?;

    harness.sandbox.hold_readiness(true);
    for app in ["stuck-1", "stuck-2"] {
        harness
            .request_for(app, app, json!({"strategy": "Surge"}))
            .await?;
    }
    assert_eq!(harness.outcome("stuck-1").await?, "RolledBack");
    assert_eq!(harness.outcome("stuck-2").await?, "RolledBack");
    harness.sandbox.hold_readiness(false);
    harness.trimtab.restart().await?;
    assert_eq!(
        harness.try_move("tripped", "calm", json!({})).await?,
        "BreakerTripped"
    );
    assert!(
        harness
            .command("resume")
            .await?
            .contains("2 moves in a row missed")
    );
    wait_for_value(&harness.trimtab, "trimtab_breaker_tripped", 0.0).await?;
    assert_eq!(
        harness
            .try_move("backing-off", "stuck-1", json!({}))
            .await?,
        "Cooldown"
    );

    assert_eq!(harness.try_move("calm", "calm", json!({})).await?, "Landed");
    wait_until("calm is reviewed", TIMEOUT, async || {
        Ok(harness.phase("calm", "Succeeded").await?["reviewed"] == true)
    })
    .await?;
    harness.request_for("touchy", "touchy", json!({})).await?;
    harness
        .status_when("touchy", |status| !status["plan"].is_null())
        .await?;
    // Prometheus stamps a scrape with its start, which must not fall before the plan.
    harness.rounds(1).await?;
    slow.store(true, Ordering::Relaxed);
    assert!(
        harness
            .event("WorkloadSuffered")
            .await?
            .message
            .unwrap()
            .contains("latency of Deployment default/touchy rose from 0.1000 to 0.9000")
    );
    wait_for_value(&harness.trimtab, "trimtab_breaker_tripped", 1.0).await
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stands_down_before_another_takes_over() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (proxy, path) = sandbox.through_a_cable(sandbox.kubeconfig()).await?;
    let settings = "{leaderElection: {leaseDuration: 4s}, rebalancer: {mode: 'off'}}";
    let first = sandbox
        .start_trimtab_with_env(binary(), settings, &[("KUBECONFIG", path.as_os_str())])
        .await?;
    wait_for_value(&first, "trimtab_leader", 1.0).await?;
    let second = sandbox.start_trimtab(binary(), settings).await?;
    let holder = async || {
        anyhow::Ok(
            Api::<Lease>::default_namespaced(sandbox.client())
                .get("trimtab")
                .await?
                .spec
                .unwrap()
                .holder_identity,
        )
    };
    let before = holder().await?;

    proxy.cut();
    wait_until("the Lease changes hands", TIMEOUT, async || {
        Ok(holder().await? != before)
    })
    .await?;
    assert_eq!(first.metric("trimtab_leader").await?, 0.0);
    assert!(first.log().contains("lost the lead"));
    wait_for_value(&second, "trimtab_leader", 1.0).await
}
