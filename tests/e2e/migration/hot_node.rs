//! Migrations relieve a hot node without disrupting its workloads.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use trimtab::sandbox::SchedulerSpec;

use super::*;

const WORKLOADS: [(&str, &str, &str); 3] = [
    ("video", "high", "700m"),
    ("sensor", "low", "400m"),
    ("api", "critical", "300m"),
];

/// How far a node cools depends on the SLA tiers of its pods, so each node gets the same ones.
async fn scale_to_three_on_each_node(sandbox: &Sandbox, app: &str) -> Result<()> {
    let nodes = Api::<Node>::all(sandbox.client());
    let deployments = Api::<Deployment>::namespaced(sandbox.client(), app);
    let names = ["a", "b", "c"];
    for (open, replicas) in names.into_iter().zip([3, 6, 9]) {
        let others = names.into_iter().filter(|&name| name != open);
        for name in others.clone() {
            nodes.cordon(name).await?;
        }
        let scale = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let params = PatchParams::default();
        deployments.patch_scale(app, &params, &scale).await?;
        let selector = format!("app={app}");
        sandbox.wait_for_ready(&selector, replicas).await?;
        for name in others {
            nodes.uncordon(name).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_stressed_node_cools_while_the_scheduler_calls_only_the_follower() -> Result<()> {
    let sandbox = cluster(&[("a", 0.0), ("b", 0.0), ("c", 0.0)]).await?;
    sandbox.install_crds().await?;
    let dry_run = start_with_chart_rbac(
        &sandbox,
        &settings(json!({"mode": "dry-run", "sustain": "3s"})),
    )
    .await?;
    let scheduler = SchedulerSpec::default_scheduler(dry_run.extender_addr());
    let mut harness = Harness::around(sandbox, dry_run, scheduler).await?;
    for (name, tier, cpu) in WORKLOADS {
        harness
            .sandbox
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await?;
        let workload = service(name, cpu)
            .requests(cpu, "64Mi")
            .namespace(name)
            .label("trimtab.dev/sla", tier);
        harness.deploy(workload.ready_after("500ms"), 0).await?;
        scale_to_three_on_each_node(&harness.sandbox, name).await?;
    }
    let min_available = MinAvailable::start(&harness.sandbox).await;
    let before = harness.sandbox.placements("app").await?;

    // Balance, and then a spike of two rounds, give dry run nothing to say.
    harness.rounds(8).await?;
    set_cores(&harness.sandbox, &[("a", 5.5)]);
    harness.rounds(2).await?;
    set_cores(&harness.sandbox, &[("a", 0.0)]);
    harness.rounds(10).await?;
    assert_eq!(
        harness
            .trimtab
            .metric("trimtab_dry_run_moves_total")
            .await?,
        0.0,
        "{}",
        harness.trimtab.log()
    );

    harness
        .sandbox
        .create(&service("stress", "5600m").on_node("a").pod()?)
        .await?;
    assert!(
        harness
            .event("WouldMigrate")
            .await?
            .message
            .unwrap()
            .contains("from a to")
    );
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_unmovable_pods{reason="BarePod"}"#)
            .await?,
        1.0
    );
    assert_eq!(
        harness.try_move("in-dry-run", "stress", json!({})).await?,
        "NotActive"
    );
    assert_eq!(harness.sandbox.placements("app!=stress").await?, before);
    assert!(harness.sandbox.load().node_usage()["a"].cores > 9.0);

    // The lead is handed over on SIGTERM.
    assert!(harness.trimtab.terminate().await?.success());
    // It calls the port that has just closed, and would place an early replacement unseen.
    harness.scheduler.kill();
    let active = settings(json!({"reviewAfter": "1s", "keepFor": "8s"}));
    harness.trimtab = start_with_chart_rbac(&harness.sandbox, &active).await?;
    wait_for_value(&harness.trimtab, "trimtab_leader", 1.0).await?;
    let follower = start_with_chart_rbac(&harness.sandbox, &active).await?;
    harness
        .switch_scheduler(SchedulerSpec::default_scheduler(follower.extender_addr()))
        .await?;

    let mut reviewed = Vec::new();
    let cooled = wait_until(
        "the node has cooled and a move has been reviewed",
        TIMEOUT,
        async || {
            let statuses = harness.statuses().await?;
            reviewed.extend(
                statuses
                    .iter()
                    .filter(|status| status["reviewed"] == true)
                    .cloned(),
            );
            Ok(harness.sandbox.load().node_usage()["a"].cores < 8.5 && !reviewed.is_empty())
        },
    );
    cooled.await.with_context(|| harness.trimtab.log())?;
    let gained = |status: &Value| {
        status["predictedGain"].as_f64() > Some(0.0) && status["measuredGain"].as_f64() > Some(0.0)
    };
    assert!(reviewed.iter().any(gained), "{reviewed:?}");
    harness.event("Landed").await?;
    wait_until("old PodMigrations are cleaned up", TIMEOUT, async || {
        Ok(harness.statuses().await?.is_empty())
    })
    .await?;

    assert!(
        harness
            .sandbox
            .load()
            .node_usage()
            .values()
            .all(|usage| usage.cores < 8.5)
    );
    assert!(
        WORKLOADS
            .iter()
            .all(|(name, ..)| min_available.of(name) >= 8)
    );
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_migrations_total{phase="Failed"}"#)
            .await?,
        0.0
    );
    assert_eq!(
        harness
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
    let harness = one_node(&config.to_string()).await?;
    harness.deploy(service("web", "200m"), 2).await?;
    harness.grow(&[("fuller", 0.0)]).await?;
    for name in ["one", "two", "three"] {
        harness
            .sandbox
            .create(&service(name, "500m").on_node("fuller").pod()?)
            .await?;
    }
    let policy = r#"trimtab_migration_policy_info{policy="ppo"}"#;
    assert_eq!(harness.trimtab.metric(policy).await?, 1.0);
    wait_until("every pod is on one node", TIMEOUT, async || {
        Ok(count_by_node(&harness.sandbox.placements("app").await?) == only("fuller", 5))
    })
    .await
}
