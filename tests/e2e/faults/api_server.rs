//! The API server restarts, watches expire, and a CRD is out of date.

use k8s_openapi::api::apps::v1::Deployment;

use super::*;

#[tokio::test]
async fn a_restart_in_mid_move_and_deletions_that_no_watch_saw_are_got_over() -> Result<()> {
    let settings = manual_settings(json!({}));
    let sandbox = prepared_sandbox(&settings).await?;
    let (trimtab, proxy) = replica(&sandbox, "only", &settings).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let mut harness = Harness::around(sandbox, trimtab, scheduler).await?;
    harness.deploy(opted_in("lone"), 1).await?;
    harness.deploy(service("doomed", "2"), 3).await?;
    harness.grow(&[("target", 3.0), ("spare", 3.0)]).await?;
    let old = harness.surge_halfway("lone", "target").await?;
    let ranking = async |harness: &Harness| {
        scores(&harness.trimtab, &small("probe"), &["source", "target"]).await
    };

    harness.sandbox.kill_api_server();
    wait_for_value(&harness.trimtab, IS_LEADER, 0.0).await?;
    assert_eq!(
        ranking(&harness).await?,
        [0, 10],
        "it answers from what it knows"
    );

    proxy.cut();
    harness.sandbox.restart_api_server().await?;
    delete_node(&harness.sandbox, "spare").await?;
    let (client, all) = (harness.sandbox.client(), Default::default());
    Api::<Deployment>::default_namespaced(client)
        .delete("doomed", &all)
        .await?;
    wait_until("the doomed pods are gone", TIMEOUT, async || {
        Ok(harness.pods("doomed").await?.is_empty())
    })
    .await?;
    assert_eq!(harness.trimtab.metric("trimtab_pods").await?, 5.0);

    proxy.reset();
    wait_for_value(&harness.trimtab, "trimtab_pods", 2.0).await?;
    wait_for_value(&harness.trimtab, "trimtab_nodes", 2.0).await?;
    let log = harness.trimtab.log();
    let expired = |line: &str| line.contains("cannot watch pods") && line.contains("too old");
    assert!(log.lines().any(expired), "{log}");
    wait_until(
        "the node that was emptied ranks first",
        TIMEOUT,
        async || Ok(ranking(&harness).await?[0] == 10),
    )
    .await?;

    harness.rounds(1).await?;
    assert!(harness.still_serves(&old).await?);
    let min_available = MinAvailable::start(&harness.sandbox).await;
    harness.sandbox.hold_readiness(false);
    assert_eq!(harness.outcome("lone").await?, "Landed");
    assert_eq!(min_available.of("lone"), 1);
    harness.wait_until_steered("afterwards").await
}

#[tokio::test]
async fn doctor_finds_a_crd_that_is_older_than_the_program() -> Result<()> {
    let settings = manual_settings(json!({}));
    let sandbox = prepared_sandbox(&settings).await?;
    let (trimtab, _cable) = replica(&sandbox, "only", &settings).await?;
    let becomes = async |verdict: &str, detail: &str| {
        wait_until("doctor judges the CRD", TIMEOUT, async || {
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
