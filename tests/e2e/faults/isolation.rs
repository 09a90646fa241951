//! One object's error holds up no other.

use kube::api::{Patch, PostParams};
use trimtab::sandbox::PrometheusSpec;

use super::*;

async fn doctor_reports(harness: &Harness, wanted: &str) -> Result<()> {
    wait_until("doctor reports it", TIMEOUT, async || {
        let found = finding(&harness.trimtab, "rebalancer").await?;
        let detail = found["detail"].to_string();
        ensure!(
            found["verdict"] == "warn" && detail.contains(wanted),
            "{found}"
        );
        Ok(true)
    })
    .await
}

fn on_migrations(operation: &str, resource: &str) -> Value {
    json!({"apiGroups": ["trimtab.dev"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]})
}

#[tokio::test]
async fn a_namespace_that_refuses_podmigrations_holds_up_no_other() -> Result<()> {
    // With one move at a time, the best pod's move is the whole plan.
    let harness = one_node(&settings(json!({"limits": {"inFlight": 1}}))).await?;
    let sandbox = &harness.sandbox;
    add_namespace(sandbox, "open").await?;
    admit_only(
        sandbox,
        on_migrations("CREATE", "podmigrations"),
        "request.namespace != 'default'",
    )
    .await?;
    let trial = json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "PodMigration", "metadata": {"name": "trial"}, "spec": {"podName": "none"}});
    let trial = serde_json::from_value(trial)?;
    let dry_run = PostParams {
        dry_run: true,
        ..Default::default()
    };
    wait_until("the policy is in force", TIMEOUT, async || {
        Ok(migrations(sandbox).create(&dry_run, &trial).await.is_err())
    })
    .await?;
    for app in ["big-1", "big-2"] {
        harness.deploy(service(app, "2"), 2).await?;
    }
    harness
        .deploy(service("little", "1").namespace("open"), 2)
        .await?;
    let refused = sandbox.placements("app in (big-1, big-2)").await?;
    harness.grow(&[("target", 0.0)]).await?;

    wait_until("the other namespace's pod moves", TIMEOUT, async || {
        let statuses = harness.statuses().await?;
        Ok(statuses.iter().any(|status| {
            status["reason"] == "Landed" && status["plan"]["workloadName"] == "little"
        }))
    })
    .await?;
    assert_eq!(sandbox.placements("app in (big-1, big-2)").await?, refused);
    let event = harness.event("FailedCreateMigration").await?;
    assert!(event.message.unwrap().contains("ValidatingAdmissionPolicy"));
    doctor_reports(
        &harness,
        "cannot create a PodMigration in namespace default",
    )
    .await
}

#[tokio::test]
async fn a_namespace_that_refuses_updates_to_podmigrations_uses_up_no_cap() -> Result<()> {
    let harness = one_node(&settings(json!({"limits": {"inFlight": 1, "perHour": 1}}))).await?;
    let sandbox = &harness.sandbox;
    add_namespace(sandbox, "open").await?;
    harness.request("trial", json!({"podName": "none"})).await?;
    let rule = on_migrations("UPDATE", "podmigrations");
    admit_only(sandbox, rule, "request.namespace != 'default'").await?;
    let edit = Patch::Merge(json!({"metadata": {"labels": {"edited": "true"}}}));
    wait_until("the policy is in force", TIMEOUT, async || {
        let api = migrations(sandbox);
        Ok(api
            .patch("trial", &Default::default(), &edit)
            .await
            .is_err())
    })
    .await?;
    harness.deploy(service("big", "4"), 2).await?;
    harness
        .deploy(service("little", "1").namespace("open"), 2)
        .await?;
    harness.grow(&[("target", 0.0)]).await?;

    wait_until("the other namespace's pod moves", TIMEOUT, async || {
        let statuses = harness.statuses().await?;
        Ok(statuses.iter().any(|status| status["reason"] == "Landed"))
    })
    .await?;
    doctor_reports(&harness, "stayed Pending").await
}

#[tokio::test]
async fn a_podmigration_that_cannot_be_written_takes_no_place_under_the_caps() -> Result<()> {
    let harness = one_node(&manual_settings(json!({"limits": {"inFlight": 1}}))).await?;
    for app in ["frozen", "free"] {
        harness.deploy(service(app, "1"), 2).await?;
    }
    harness.grow(&[("target", 0.0)]).await?;
    harness
        .request("frozen-trial", json!({"podName": "none"}))
        .await?;
    let rule = on_migrations("UPDATE", "podmigrations/status");
    admit_only(&harness.sandbox, rule, "!request.name.startsWith('frozen')").await?;
    let edit = Patch::Merge(json!({"status": {"phase": "Blocked"}}));
    wait_until("the policy is in force", TIMEOUT, async || {
        let api = migrations(&harness.sandbox);
        Ok(api
            .patch_status("frozen-trial", &Default::default(), &edit)
            .await
            .is_err())
    })
    .await?;

    harness.request_for("frozen", "frozen", json!({})).await?;
    doctor_reports(&harness, "cannot carry out PodMigration default/frozen:").await?;
    assert_eq!(harness.try_move("free", "free", json!({})).await?, "Landed");
    Ok(())
}

#[tokio::test]
async fn a_health_query_that_fails_holds_up_only_its_own_review() -> Result<()> {
    let sandbox = cluster(&[("source", 0.0)]).await?;
    sandbox.install_crds().await?;
    let prometheus = sandbox.start_prometheus(PrometheusSpec::default()).await?;
    // It does not parse for a name with a dot in it.
    let health = json!({"latencyQuery": "p99_$workload"});
    let rebalancer = json!({"reviewAfter": "3s", "keepFor": "10m", "health": health});
    let mut settings: Value = serde_json::from_str(&manual_settings(rebalancer))?;
    settings["prometheus"] = json!({"url": prometheus.url()});
    let harness = Harness::start(sandbox, &settings.to_string()).await?;
    harness.deploy(service("sound", "1"), 2).await?;
    harness.deploy(service("not.sound", "1"), 2).await?;
    harness.grow(&[("target", 0.0)]).await?;
    let api = migrations(&harness.sandbox);

    assert_eq!(
        harness.try_move("failing", "not.sound", json!({})).await?,
        "Landed"
    );
    doctor_reports(
        &harness,
        "review PodMigration default/failing: rebalancer.health, latency",
    )
    .await?;
    assert_eq!(
        harness.try_move("older", "sound", json!({})).await?,
        "Landed"
    );
    let finished_at = |seconds_ago| {
        let at = jiff::Timestamp::now() - Duration::from_secs(seconds_ago);
        Patch::Merge(json!({"status": {"phaseSince": format!("{at:.6}"), "reviewed": null}}))
    };
    api.patch_status("failing", &Default::default(), &finished_at(4))
        .await?;
    api.patch_status("older", &Default::default(), &finished_at(10))
        .await?;
    wait_until("the older move is reviewed", TIMEOUT, async || {
        Ok(harness.phase("older", "Succeeded").await?["reviewed"] == true)
    })
    .await?;
    api.patch_status("older", &Default::default(), &finished_at(3600))
        .await?;
    wait_until("the older move is deleted", TIMEOUT, async || {
        Ok(api.get_opt("older").await?.is_none())
    })
    .await?;
    let failing = harness.phase("failing", "Succeeded").await?;
    assert!(
        failing["reviewed"].is_null() && failing["measuredGain"].is_number(),
        "{failing}"
    );

    api.delete("failing", &Default::default()).await?;
    wait_until("doctor has nothing left to report", TIMEOUT, async || {
        Ok(finding(&harness.trimtab, "rebalancer").await?["verdict"] == "ok")
    })
    .await
}
