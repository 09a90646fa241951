//! The copies that `scripts/check-install` installs, with nothing of the checkout in reach.

use trimtab::sandbox::SchedulerSpec;

use super::*;

async fn serves_and_simulates(copy: &str) -> Result<()> {
    let folder = PathBuf::from(std::env::var("TRIMTAB_INSTALLED")?).join(copy);
    // Leaves the checkout, and forgets where ONNX Runtime is.
    let launcher = folder.join("launch");
    let script =
        "#!/bin/sh\ncd \"${0%/*}\" && exec env -i KUBECONFIG=\"$KUBECONFIG\" bin/trimtab \"$@\"\n";
    run(
        Command::new("install").arg("/dev/stdin").arg(&launcher),
        script,
    )
    .await?;

    let report = run(
        Command::new(&launcher).args(SHORT_SIMULATION.split(' ')),
        "",
    )
    .await?;
    let report: Value = serde_json::from_str(&report)?;
    assert!(report["results"][0]["objective"].is_number(), "{report}");

    let sandbox = cluster(&[("hot", 8.5), ("cool", 1.0)]).await?;
    let trimtab = sandbox.start_trimtab(&launcher, FAST_POLLING).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let harness = Harness::around(sandbox, trimtab, scheduler).await?;
    assert_eq!(harness.deploy(small("web"), 2).await?, only("cool", 2));
    assert!(
        harness
            .trimtab
            .metric(r#"trimtab_decisions_total{policy="model"}"#)
            .await?
            > 0.0
    );
    Ok(())
}

#[tokio::test]
#[ignore = "scripts/check-install runs it"]
async fn the_crate_works_with_its_embedded_models() -> Result<()> {
    serves_and_simulates("from-crate").await
}

#[tokio::test]
#[ignore = "scripts/check-install runs it"]
async fn an_install_from_git_works_with_its_embedded_models() -> Result<()> {
    serves_and_simulates("from-git").await
}
