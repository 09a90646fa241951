//! The API server restarts, watches expire, and a CRD is out of date.

use k8s_openapi::api::apps::v1::Deployment;

use super::*;

#[tokio::test]
async fn a_restart_in_mid_move_and_deletions_that_no_watch_saw_are_got_over() -> Result<()> {
    let settings = by_hand(json!({}));
    let sandbox = prepared(&settings).await?;
    let (trimtab, cable) = replica(&sandbox, "only", &settings).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let mut stage = Stage::around(sandbox, trimtab, scheduler).await?;
    stage.deploy(opted_in("lone"), 1).await?;
    stage.deploy(service("doomed", "2"), 3).await?;
    stage.grow(&[("target", 3.0), ("spare", 3.0)]).await?;
    let old = stage.surge_halfway("lone", "target").await?;
    let ranking =
        async |stage: &Stage| scores(&stage.trimtab, &small("probe"), &["source", "target"]).await;

    stage.sandbox.kill_api_server();
    wait_for_value(&stage.trimtab, LEADS, 0.0).await?;
    assert_eq!(
        ranking(&stage).await?,
        [0, 10],
        "it answers from what it knows"
    );

    cable.cut();
    stage.sandbox.restart_api_server().await?;
    delete_node(&stage.sandbox, "spare").await?;
    let (client, all) = (stage.sandbox.client(), Default::default());
    Api::<Deployment>::default_namespaced(client)
        .delete("doomed", &all)
        .await?;
    wait_until("the doomed pods are gone", PATIENCE, async || {
        Ok(stage.pods("doomed").await?.is_empty())
    })
    .await?;
    assert_eq!(stage.trimtab.metric("trimtab_pods").await?, 5.0);

    cable.reset();
    wait_for_value(&stage.trimtab, "trimtab_pods", 2.0).await?;
    wait_for_value(&stage.trimtab, "trimtab_nodes", 2.0).await?;
    let log = stage.trimtab.log();
    let expired = |line: &str| line.contains("cannot watch pods") && line.contains("too old");
    assert!(log.lines().any(expired), "{log}");
    wait_until(
        "the node that was emptied ranks first",
        PATIENCE,
        async || Ok(ranking(&stage).await?[0] == 10),
    )
    .await?;

    stage.rounds(1).await?;
    assert!(stage.still_serves(&old).await?);
    let low_water = LowWater::start(&stage.sandbox).await;
    stage.sandbox.hold_readiness(false);
    assert_eq!(stage.outcome("lone").await?, "Landed");
    assert_eq!(low_water.of("lone"), 1);
    stage.wait_until_steered("afterwards").await
}

#[tokio::test]
async fn doctor_finds_a_crd_that_is_older_than_the_program() -> Result<()> {
    let settings = by_hand(json!({}));
    let sandbox = prepared(&settings).await?;
    let (trimtab, _cable) = replica(&sandbox, "only", &settings).await?;
    let becomes = async |verdict: &str, detail: &str| {
        wait_until("doctor judges the CRD", PATIENCE, async || {
            let found = finding(&trimtab, "CRDs").await?;
            ensure!(
                found["verdict"] == verdict && found["detail"].to_string().contains(detail),
                "{found}"
            );
            Ok(true)
        })
        .await
    };

    let mut crd: Value =
        serde_saphyr::from_str(include_str!("../../../manifests/crds/podmigrations.yaml"))?;
    let status = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
        ["properties"];
    status["phase"]["enum"]
        .as_array_mut()
        .unwrap()
        .retain(|phase| phase != "Evicting");
    status["replacement"]["properties"]
        .as_object_mut()
        .unwrap()
        .remove("bound");
    sandbox.apply(crd).await?;
    becomes(
        "fail",
        "lacks status.phase=Evicting, status.replacement.bound,",
    )
    .await?;
    sandbox.install_crds().await?;
    becomes("ok", "served").await
}
