//! Where trimtab leaves the choice to the scheduler.

use super::*;

#[tokio::test]
async fn shadow_mode_and_opt_outs_leave_the_choice_to_the_scheduler() -> Result<()> {
    let sandbox = cluster(&[("hot", 9.5), ("cool", 1.5)]).await?;
    sandbox.install_crds().await?;
    let rebalancer =
        json!({"mode": "active", "interval": "300ms", "sustain": "0s", "minPodAge": "0s"});
    let shadow = json!({"usage": {"interval": "200ms"}, "extender": {"mode": "shadow"}, "rebalancer": rebalancer});
    let mut harness = Harness::start(sandbox, &shadow.to_string()).await?;
    let placed = harness.deploy(small("web").uses("300m", "64Mi"), 8).await?;
    assert!(placed["hot"] >= 3, "{placed:?}");
    wait_for_value(&harness.trimtab, "trimtab_shadow_choices_total", 8.0).await?;
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_shadow_choices_total{choice="worse"}"#)
            .await?,
        placed["hot"] as f64
    );
    assert!(
        harness
            .decisions("web")
            .await?
            .iter()
            .all(|decision| decision.ends_with("mode=shadow"))
    );
    let verdict = finding(&harness.trimtab, "shadow").await?["detail"].to_string();
    let agreed = format!("for {} of 8 pods", 8 - placed["hot"]);
    assert!(
        verdict.contains(&agreed) && verdict.contains("turn placement on"),
        "{verdict}"
    );
    wait_for_metric(&harness.trimtab, "trimtab_dry_run_moves_total", |moves| {
        moves > 0.0
    })
    .await?;
    assert_eq!(
        count_by_node(&harness.sandbox.placements("app=web").await?),
        placed
    );

    harness.trimtab.terminate().await?;
    let selector = json!({"matchLabels": {"team": "a"}});
    for (name, labels) in [
        ("in", json!({"team": "a"})),
        ("out", json!({"team": "a", "trimtab.dev/place": "false"})),
    ] {
        harness.sandbox.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).await?;
    }
    let trimtab = harness
        .sandbox
        .start_trimtab(
            binary(),
            &json!({"extender": {"namespaceSelector": selector}}).to_string(),
        )
        .await?;
    let nodes = ["hot", "cool"];
    assert_eq!(
        scores(&trimtab, &small("a").namespace("in"), &nodes).await?,
        [0, 10]
    );
    for excluded in [
        small("b"),
        small("c").namespace("out"),
        small("d")
            .namespace("in")
            .label("trimtab.dev/place", "false"),
    ] {
        assert_eq!(scores(&trimtab, &excluded, &nodes).await?, [0, 0]);
    }
    Ok(())
}
