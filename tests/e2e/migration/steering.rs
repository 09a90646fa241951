//! A replacement lands where it was planned.

use trimtab::sandbox::SchedulerSpec;

use super::*;

fn limits() -> Value {
    json!({"inFlight": 8, "inFlightPerNamespace": 8, "perHour": 500})
}

#[tokio::test]
async fn planned_moves_land_on_their_targets_among_20_nodes() -> Result<()> {
    let names: Vec<_> = (0..20).map(|index| format!("node-{index}")).collect();
    let nodes: Vec<_> = names.iter().map(|name| (name.as_str(), 0.0)).collect();
    let sandbox = cluster(&nodes[..6]).await?;
    sandbox.install_crds().await?;
    let harness = Harness::start(
        sandbox,
        &settings(json!({"limits": limits(), "payback": "2h"})),
    )
    .await?;
    for index in 0..18 {
        harness
            .deploy(
                service(&format!("app-{index}"), "800m").requests("800m", "64Mi"),
                4,
            )
            .await?;
    }
    harness.grow(&nodes[6..]).await?;

    let mut finished = Vec::new();
    let moved = wait_until("30 moves have finished", 2 * TIMEOUT, async || {
        finished = harness
            .statuses()
            .await?
            .into_iter()
            .filter(|status| is_final(status) && status["phase"] != "Blocked")
            .collect();
        ensure!(finished.len() >= 30, "{} have", finished.len());
        Ok(true)
    });
    moved.await.with_context(|| harness.trimtab.log())?;
    let on_target = finished
        .iter()
        .filter(|status| status["replacement"]["node"] == status["plan"]["target"])
        .count();
    println!(
        "{on_target} of {} moves landed on the planned node",
        finished.len()
    );
    assert!(on_target * 100 >= finished.len() * 95, "{finished:?}");
    Ok(())
}

#[tokio::test]
async fn a_target_that_fills_or_is_not_sampled_costs_no_pod_its_place() -> Result<()> {
    let mut limits = limits();
    limits["inFlightPerNode"] = json!(8);
    let mut harness = one_node(&manual_settings(json!({"limits": limits}))).await?;
    for index in 0..16 {
        harness
            .deploy(service(&format!("app-{index}"), "10m"), 2)
            .await?;
    }
    harness.grow(&[("planned", 4.0), ("other", 4.0)]).await?;

    // With the scheduler down, the replacement waits while the target fills.
    harness.scheduler.kill();
    harness
        .request_for("filled", "app-0", json!({"targetNode": "planned"}))
        .await?;
    harness.phase("filled", "Replacing").await?;
    harness
        .sandbox
        .create(
            &service("filler", "10m")
                .requests("10", "1Gi")
                .on_node("planned")
                .pod()?,
        )
        .await?;
    harness
        .switch_scheduler(SchedulerSpec::default_scheduler(
            harness.trimtab.extender_addr(),
        ))
        .await?;
    assert_eq!(harness.outcome("filled").await?, "Diverted");
    assert_eq!(harness.statuses().await?[0]["replacement"]["node"], "other");

    // The source stays the coolest node by far, so only steering keeps pods off it.
    let names: Vec<_> = (0..497).map(|index| format!("node-{index}")).collect();
    harness
        .grow(
            &names
                .iter()
                .map(|name| (name.as_str(), 5.0))
                .collect::<Vec<_>>(),
        )
        .await?;
    wait_for_value(&harness.trimtab, FRESH, 500.0).await?;
    next_sample(&harness.trimtab).await?;
    for index in 1..16 {
        harness
            .request_for(
                &format!("move-{index}"),
                &format!("app-{index}"),
                json!({"targetNode": names[index * 31]}),
            )
            .await?;
    }
    let mut outcomes = BTreeMap::<_, usize>::new();
    for index in 1..16 {
        *outcomes
            .entry(harness.outcome(&format!("move-{index}")).await?)
            .or_default() += 1;
    }
    println!("at 500 nodes: {outcomes:?}");
    assert_eq!(
        outcomes.keys().collect::<Vec<_>>(),
        ["Diverted", "Landed"],
        "the scheduler offers the target about half the time"
    );
    assert_eq!(
        count_by_node(&harness.sandbox.wait_for_ready("app!=filler", 32).await?)["source"],
        16
    );
    Ok(())
}
