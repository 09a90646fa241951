//! A stress pod heats one node, and the rebalancer moves its neighbours away.

use std::time::Duration;

use anyhow::Result;

use super::placement::{CORES, node_name};
use crate::sandbox::{Process, Sandbox, SchedulerSpec, Trimtab, Workload, wait_until};

/// With the node's own pods, this takes it to about 100%.
const STRESS: &str = "3800m";
/// The demo also waits for this, because no move is in flight between two plans either.
/// Any lower utilization is printed as under 85%.
const COOLED_UTILIZATION: f32 = 0.845;
/// The demo reports whatever has happened by then.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The defaults take minutes to act, which is too slow for a demo.
const SETTINGS: &str = "
usage: {interval: 500ms}
rebalancer: {mode: active, interval: 1s, sustain: 2s, minPodAge: 0s}
log: {format: text}";

pub struct Rebalancing {
    pub node: String,
    /// Each node's CPU utilization.
    pub before: Vec<f32>,
    pub after: Vec<f32>,
    pub moves: f64,
    pub landed: f64,
    pub took: Duration,
}

/// Also returns trimtab and its scheduler, which run for as long as they are kept.
pub async fn rebalance(sandbox: &Sandbox) -> Result<(Rebalancing, (Trimtab, Process))> {
    let node = node_name(0);
    eprintln!("Starting a stress pod on {node}, and then the rebalancer");
    sandbox.install_crds().await?;
    sandbox
        .create(
            &Workload::new("stress")
                .uses(STRESS, "1Gi")
                .on_node(&node)
                .pod()?,
        )
        .await?;
    sandbox.wait_for_ready("app=stress", 1).await?;
    let utilization = || -> Vec<f32> {
        sandbox
            .load()
            .node_usage()
            .into_values()
            .map(|usage| usage.cores as f32 / CORES as f32)
            .collect()
    };
    let before = utilization();

    let trimtab = sandbox
        .start_trimtab(&std::env::current_exe()?, SETTINGS)
        .await?;
    let scheduler = sandbox
        .start_scheduler(SchedulerSpec::default_scheduler(trimtab.extender_addr()))
        .await?;
    let started = tokio::time::Instant::now();
    // A move that was blocked has not touched its pod.
    let moves = async || {
        let blocked = trimtab
            .metric(r#"trimtab_migrations_total{phase="Blocked"}"#)
            .await?;
        anyhow::Ok(trimtab.metric("trimtab_migrations_total").await? - blocked)
    };
    let is_idle = async || {
        let pending = trimtab.metric("trimtab_migrations_in_flight").await?
            + trimtab.metric("trimtab_planned_moves").await?;
        let cooled = utilization()[0] < COOLED_UTILIZATION;
        Ok(moves().await? > 0.0 && pending == 0.0 && cooled)
    };
    if wait_until("the rebalancer is at rest", TIMEOUT, is_idle)
        .await
        .is_err()
    {
        eprintln!("The rebalancer has not come to rest in {TIMEOUT:?}");
    }
    let rebalancing = Rebalancing {
        node,
        before,
        after: utilization(),
        moves: moves().await?,
        landed: trimtab
            .metric(r#"trimtab_migrations_total{reason="Landed"}"#)
            .await?,
        took: started.elapsed(),
    };
    Ok((rebalancing, (trimtab, scheduler)))
}
