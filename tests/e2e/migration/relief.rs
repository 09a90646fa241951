//! A hot node cools, and its tenants do not notice.

use trimtab::sandbox::SchedulerSpec;

use super::*;

const TENANTS: [(&str, &str, &str); 3] = [
    ("video", "high", "700m"),
    ("sensor", "low", "400m"),
    ("api", "critical", "300m"),
];

#[tokio::test]
async fn a_stressed_node_cools_while_the_scheduler_calls_only_the_follower() -> Result<()> {
    let sandbox = cluster(&[("a", 0.0), ("b", 0.0), ("c", 0.0)]).await?;
    sandbox.install_crds().await?;
    let dry_run = start_with_shipped_rights(
        &sandbox,
        &settings(json!({"mode": "dry-run", "sustain": "3s"})),
    )
    .await?;
    let scheduler = SchedulerSpec::default_scheduler(dry_run.extender_addr());
    let mut stage = Stage::around(sandbox, dry_run, scheduler).await?;
    for (tenant, tier, cpu) in TENANTS {
        stage
            .sandbox
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}}))
            .await?;
        let workload = service(tenant, cpu)
            .requests(cpu, "64Mi")
            .namespace(tenant)
            .label("trimtab.dev/sla", tier);
        stage.deploy(workload.ready_after("500ms"), 9).await?;
    }
    let low_water = LowWater::start(&stage.sandbox).await;
    let before = stage.sandbox.placements("app").await?;

    // Balance, and then a spike of two rounds, give dry run nothing to say.
    stage.rounds(8).await?;
    set_cores(&stage.sandbox, &[("a", 5.5)]);
    stage.rounds(2).await?;
    set_cores(&stage.sandbox, &[("a", 0.0)]);
    stage.rounds(10).await?;
    assert_eq!(
        stage.trimtab.metric("trimtab_dry_run_moves_total").await?,
        0.0,
        "{}",
        stage.trimtab.log()
    );

    stage
        .sandbox
        .create(&service("stress", "5600m").on_node("a").pod()?)
        .await?;
    assert!(
        stage
            .event("WouldMigrate")
            .await?
            .message
            .unwrap()
            .contains("from a to")
    );
    assert_eq!(
        stage
            .trimtab
            .metric(r#"trimtab_unmovable_pods{reason="BarePod"}"#)
            .await?,
        1.0
    );
    assert_eq!(
        stage.try_move("in-dry-run", "stress", json!({})).await?,
        "NotActive"
    );
    assert_eq!(stage.sandbox.placements("app!=stress").await?, before);
    assert!(stage.sandbox.load().node_usage()["a"].cores > 9.0);

    // The lead is handed over on SIGTERM.
    assert!(stage.trimtab.terminate().await?.success());
    // It calls the port that has just closed, and would place an early replacement unseen.
    stage.scheduler.kill();
    let active = settings(json!({"reviewAfter": "1s", "keepFor": "8s"}));
    stage.trimtab = start_with_shipped_rights(&stage.sandbox, &active).await?;
    wait_for_value(&stage.trimtab, "trimtab_leader", 1.0).await?;
    let follower = start_with_shipped_rights(&stage.sandbox, &active).await?;
    stage
        .switch_scheduler(SchedulerSpec::default_scheduler(follower.extender_addr()))
        .await?;

    let mut reviewed = Vec::new();
    let cooled = wait_until(
        "the node has cooled and a move has been reviewed",
        PATIENCE,
        async || {
            let statuses = stage.statuses().await?;
            reviewed.extend(
                statuses
                    .iter()
                    .filter(|status| status["reviewed"] == true)
                    .cloned(),
            );
            Ok(stage.sandbox.load().node_usage()["a"].cores < 8.5 && !reviewed.is_empty())
        },
    );
    cooled.await.with_context(|| stage.trimtab.log())?;
    let gained = |status: &Value| {
        status["predictedGain"].as_f64() > Some(0.0) && status["measuredGain"].as_f64() > Some(0.0)
    };
    assert!(reviewed.iter().any(gained), "{reviewed:?}");
    stage.event("Landed").await?;
    wait_until("old PodMigrations are cleaned up", PATIENCE, async || {
        Ok(stage.statuses().await?.is_empty())
    })
    .await?;

    assert!(
        stage
            .sandbox
            .load()
            .node_usage()
            .values()
            .all(|usage| usage.cores < 8.5)
    );
    assert!(TENANTS.iter().all(|(tenant, ..)| low_water.of(tenant) >= 8));
    assert_eq!(
        stage
            .trimtab
            .metric(r#"trimtab_migrations_total{phase="Failed"}"#)
            .await?,
        0.0
    );
    assert_eq!(
        stage
            .trimtab
            .metric("trimtab_extender_requests_total")
            .await?,
        0.0
    );
    assert_eq!(
        follower.metric(PLANS).await? + follower.metric("trimtab_leader").await?,
        0.0
    );
    Ok(())
}

#[tokio::test]
async fn the_ppo_policy_empties_a_node_that_a_packed_cluster_does_not_need() -> Result<()> {
    let mut config: Value = serde_json::from_str(&settings(json!({"policy": "ppo"})))?;
    config["objective"] = json!("pack");
    let stage = one_node(&config.to_string()).await?;
    stage.deploy(service("web", "200m"), 2).await?;
    stage.grow(&[("fuller", 0.0)]).await?;
    for name in ["one", "two", "three"] {
        stage
            .sandbox
            .create(&service(name, "500m").on_node("fuller").pod()?)
            .await?;
    }
    let policy = r#"trimtab_migration_policy_info{policy="ppo"}"#;
    assert_eq!(stage.trimtab.metric(policy).await?, 1.0);
    wait_until("every pod is on one node", PATIENCE, async || {
        Ok(count_by_node(&stage.sandbox.placements("app").await?) == only("fuller", 5))
    })
    .await
}
