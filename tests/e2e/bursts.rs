//! Bursts of pods that mislead, placed by a real kube-scheduler with trimtab and without it.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use trimtab::sandbox::{GIB, NodeSpec, Sandbox, SchedulerSpec, Workload, wait_until};

use crate::harness::*;

const CORES: u32 = 16;

/// Nodes whose daemons use these percentages, and whose metrics then stand still.
async fn lagging_cluster(percentages: &[(&str, f64)]) -> Result<Harness> {
    let sandbox = Sandbox::start().await?;
    for &(name, percent) in percentages {
        sandbox
            .add_node(NodeSpec::new(name, CORES, 64 * GIB))
            .await?;
        set_cores(&sandbox, &[(name, percent / 100.0 * f64::from(CORES))]);
    }
    let harness = Harness::start(sandbox, FAST_POLLING).await?;
    next_sample(&harness.trimtab).await?;
    Ok(harness)
}

/// The true CPU utilization of the hottest node, in percent.
fn hottest(sandbox: &Sandbox) -> f64 {
    let cores = sandbox.load().node_usage().into_values().map(|it| it.cores);
    100.0 * cores.fold(0.0, f64::max) / f64::from(CORES)
}

async fn delete_pods(sandbox: &Sandbox) -> Result<()> {
    let pods = Api::<Pod>::default_namespaced(sandbox.client());
    let all = ListParams::default();
    pods.delete_collection(&DeleteParams::default(), &all)
        .await?;
    wait_until("the pods are gone", TIMEOUT, async || {
        Ok(pods.list(&all).await?.items.is_empty())
    })
    .await
}

/// Runs `burst` with trimtab and then with the stock scheduler.
async fn assert_no_worse_than_stock(burst: impl AsyncFn(&Harness) -> Result<f64>) -> Result<()> {
    let mut harness =
        lagging_cluster(&[("a", 10.0), ("b", 30.0), ("c", 30.0), ("d", 30.0)]).await?;
    let with_trimtab = burst(&harness).await?;
    assert!(
        harness
            .trimtab
            .metric(r#"trimtab_decisions_total{policy="model"}"#)
            .await?
            > 0.0
    );
    delete_pods(&harness.sandbox).await?;
    harness.switch_scheduler(SchedulerSpec::stock()).await?;
    let stock = burst(&harness).await?;
    println!("the hottest node is at {with_trimtab:.0}%, against {stock:.0}%");
    assert!(with_trimtab <= stock + 10.0);
    Ok(())
}

#[tokio::test]
async fn unrelated_pods_without_requests_do_not_pile_up() -> Result<()> {
    assert_no_worse_than_stock(async |Harness { sandbox, .. }| {
        sandbox.load().freeze();
        for index in 0..24 {
            let pod = Workload::new(format!("job-{index}")).uses("1", "64Mi");
            sandbox.create(&pod.pod()?).await?;
        }
        sandbox.wait_for_ready("app", 24).await?;
        sandbox.load().thaw();
        Ok(hottest(sandbox))
    })
    .await
}

#[tokio::test]
async fn a_young_deployment_with_wrong_requests_does_not_pile_up() -> Result<()> {
    assert_no_worse_than_stock(async |harness| {
        let sandbox = &harness.sandbox;
        let name = format!("web-{}", jiff::Timestamp::now().as_millisecond());
        harness.deploy(small(&name).uses("500m", "64Mi"), 2).await?;
        next_sample(&harness.trimtab).await?;
        sandbox.load().freeze();
        sandbox.scale(&name, 48).await?;
        sandbox.wait_for_ready("app", 48).await?;
        sandbox.load().thaw();
        let hottest = hottest(sandbox);
        sandbox.scale(&name, 0).await?;
        Ok(hottest)
    })
    .await
}

#[tokio::test]
async fn a_node_that_rejects_pods_loses_its_appeal_and_explain_says_so() -> Result<()> {
    let harness =
        lagging_cluster(&[("faulty", 5.0), ("b", 45.0), ("c", 45.0), ("d", 45.0)]).await?;
    harness.sandbox.load().reject_pods("faulty", true);
    let placed = harness.deploy(small("web"), 3).await?;
    assert!(!placed.contains_key("faulty"));
    let rejections = harness.pods("web").await?.len() - 3;
    assert!((1..=6).contains(&rejections), "{rejections} rejections");

    let explained = harness
        .command(&format!(
            "explain node faulty --url http://{}",
            harness.trimtab.admin_addr()
        ))
        .await?;
    assert!(
        explained.contains("the kubelet rejected a pod"),
        "{explained}"
    );
    Ok(())
}
