//! The stop button, the breaker, and what a change of leader must not forget.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::process::Command;
use trimtab::sandbox::{PrometheusSpec, find_program};

use super::*;

impl Stage {
    /// Runs a subcommand of trimtab against the sandbox, and returns what it printed.
    pub(super) async fn command(&self, arguments: &str) -> Result<String> {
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
    let mut stage = one_node(&by_hand(
        json!({"cooldown": "1h", "limits": {"perHour": 2}}),
    ))
    .await?;
    for app in ["first", "second", "third"] {
        stage.deploy(service(app, "1"), 2).await?;
    }
    stage.grow(&[("target", 0.0)]).await?;
    let nodes = ["source", "target"];
    let kubectl = find_program("kubectl")?;

    // A pause undoes a Surge that is under way.
    stage.sandbox.hold_readiness(true);
    let old = stage
        .request_for("halted", "third", json!({"strategy": "Surge"}))
        .await?;
    stage
        .status_when("halted", |status| !status["replacement"].is_null())
        .await?;
    assert_eq!(
        scores(&stage.trimtab, &small("probe"), &nodes).await?,
        [0, 10]
    );
    stage
        .run(&kubectl, "create configmap trimtab-pause")
        .await?;
    assert_eq!(stage.outcome("halted").await?, "Paused");
    assert!(
        stage
            .sandbox
            .wait_for_ready("app=third", 2)
            .await?
            .contains_key(&old.name_any())
    );
    assert_eq!(
        scores(&stage.trimtab, &small("probe"), &nodes).await?,
        [0, 0]
    );
    stage.sandbox.hold_readiness(false);
    stage
        .run(&kubectl, "delete configmap trimtab-pause")
        .await?;
    wait_for_value(&stage.trimtab, "trimtab_paused", 0.0).await?;
    assert_eq!(stage.try_move("one", "first", json!({})).await?, "Landed");
    let table = stage.run(&kubectl, "get podmigrations one").await?;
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
        stage
            .command("pause --namespace kube-public")
            .await
            .is_err_and(|error| error.to_string().contains("pass --namespace default"))
    );
    assert_eq!(
        stage.command("pause").await?,
        "Paused trimtab in namespace default.\n"
    );
    stage.trimtab.restart().await?;
    assert_eq!(
        scores(&stage.trimtab, &small("probe"), &nodes).await?,
        [0, 0]
    );
    assert_eq!(
        stage.try_move("paused", "second", json!({})).await?,
        "Paused"
    );
    stage.command("resume").await?;
    wait_for_value(&stage.trimtab, "trimtab_paused", 0.0).await?;
    assert_eq!(
        stage.try_move("too-soon", "first", json!({})).await?,
        "Cooldown"
    );
    assert_eq!(stage.try_move("two", "second", json!({})).await?, "Landed");

    stage.trimtab.restart().await?;
    assert_eq!(
        stage.try_move("three", "third", json!({})).await?,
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
    let mut settings: Value = serde_json::from_str(&by_hand(
        json!({"timeout": "4s", "reviewAfter": "2s", "limits": {"missesInARow": 2}, "health": health}),
    ))?;
    settings["prometheus"] = json!({"url": prometheus.url()});
    let mut stage = Stage::start(sandbox, &settings.to_string()).await?;
    for app in ["calm", "touchy", "stuck-1", "stuck-2"] {
        stage.deploy(service(app, "1"), 2).await?;
    }
    stage.grow(&[("target", 0.0)]).await?;

    stage.sandbox.hold_readiness(true);
    for app in ["stuck-1", "stuck-2"] {
        stage
            .request_for(app, app, json!({"strategy": "Surge"}))
            .await?;
    }
    assert_eq!(stage.outcome("stuck-1").await?, "RolledBack");
    assert_eq!(stage.outcome("stuck-2").await?, "RolledBack");
    stage.sandbox.hold_readiness(false);
    stage.trimtab.restart().await?;
    assert_eq!(
        stage.try_move("tripped", "calm", json!({})).await?,
        "BreakerTripped"
    );
    assert!(
        stage
            .command("resume")
            .await?
            .contains("2 moves in a row missed")
    );
    wait_for_value(&stage.trimtab, "trimtab_breaker_tripped", 0.0).await?;
    assert_eq!(
        stage.try_move("backing-off", "stuck-1", json!({})).await?,
        "Cooldown"
    );

    assert_eq!(stage.try_move("calm", "calm", json!({})).await?, "Landed");
    wait_until("calm is reviewed", PATIENCE, async || {
        Ok(stage.phase("calm", "Succeeded").await?["reviewed"] == true)
    })
    .await?;
    stage.request_for("touchy", "touchy", json!({})).await?;
    stage
        .status_when("touchy", |status| !status["plan"].is_null())
        .await?;
    // Prometheus stamps a scrape with its start, which must not fall before the plan.
    stage.rounds(1).await?;
    slow.store(true, Ordering::Relaxed);
    assert!(
        stage
            .event("WorkloadSuffered")
            .await?
            .message
            .unwrap()
            .contains("latency of Deployment default/touchy rose from 0.1000 to 0.9000")
    );
    wait_for_value(&stage.trimtab, "trimtab_breaker_tripped", 1.0).await
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stands_down_before_another_takes_over() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let (cable, path) = sandbox.through_a_cable(sandbox.kubeconfig()).await?;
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

    cable.cut();
    wait_until("the Lease changes hands", PATIENCE, async || {
        Ok(holder().await? != before)
    })
    .await?;
    assert_eq!(first.metric("trimtab_leader").await?, 0.0);
    assert!(first.log().contains("lost the lead"));
    wait_for_value(&second, "trimtab_leader", 1.0).await
}
