//! How many requests a second the leader makes of the API server while four Surges wait for their replacements.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::json;
use trimtab::sandbox::{GIB, NodeSpec, Sandbox, SchedulerSpec, Workload, wait_until};

const APPS: [&str; 4] = ["a", "b", "c", "d"];
/// Every timer is at its default. Only the caps are lifted, so that one node and namespace hold four moves.
const SETTINGS: &str =
    "rebalancer: {mode: active, limits: {inFlightPerNode: 4, inFlightPerNamespace: 4}}";

#[derive(Parser)]
struct Args {
    /// How long to count for
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Another build, to compare with
    #[arg(long, default_value = env!("CARGO_BIN_EXE_trimtab"))]
    binary: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let nodes = ["one", "two", "three"].map(|name| NodeSpec::new(name, 10, 40 * GIB));
    sandbox.add_nodes(nodes).await?;
    sandbox.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "trimtab"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "trimtab"}],
    })).await?;
    let kubeconfig = sandbox.audited_kubeconfig("trimtab", "leader")?;
    let env = [("KUBECONFIG", kubeconfig.as_os_str())];
    let trimtab = sandbox
        .start_trimtab_with_env(&args.binary, SETTINGS, &env)
        .await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let _scheduler = sandbox.start_scheduler(scheduler).await?;

    let mut pods = Vec::new();
    for app in APPS {
        let workload = Workload::new(app)
            .requests("100m", "64Mi")
            .started_ago("1h");
        sandbox.create(&workload.deployment()?).await?;
        let ready = sandbox.wait_for_ready(&format!("app={app}"), 1).await?;
        pods.push(ready.into_keys().next().context("no pod")?);
    }
    // A pod may move only once it has been measured.
    tokio::time::sleep(Duration::from_secs(20)).await;
    let idle = requests_a_second(&sandbox, args.seconds).await?;

    sandbox.hold_readiness(true);
    for pod in pods {
        sandbox
            .apply(json!({
                "apiVersion": "trimtab.dev/v1alpha1",
                "kind": "PodMigration",
                "metadata": {"name": pod},
                "spec": {"podName": pod, "strategy": "Surge"},
            }))
            .await?;
    }
    wait_until(
        "four pods are detached",
        Duration::from_secs(60),
        async || Ok(sandbox.placements("trimtab.dev/migration").await?.len() == APPS.len()),
    )
    .await
    .with_context(|| trimtab.log())?;
    let waiting = requests_a_second(&sandbox, args.seconds).await?;
    println!("requests a second: {idle:.1} with no move, {waiting:.1} with four in flight");
    Ok(())
}

async fn requests_a_second(sandbox: &Sandbox, seconds: u64) -> Result<f64> {
    let before = sandbox.audited_requests()?.len();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    Ok((sandbox.audited_requests()?.len() - before) as f64 / seconds as f64)
}
