//! How long a pod does not answer when Checkpoint moves it, and when Recreate does.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::counter::{Counter, install_with_agents};
use crate::harness::{Cluster, ClusterSpec, CpuLimit};
use crate::migration::{Migration, NAMESPACE};

pub const CLUSTER: ClusterSpec = ClusterSpec {
    workers: 2,
    cpu: CpuLimit::Quota { millicores: 1500 },
    memory_mib: 4096,
    scrape_interval: Duration::from_secs(4),
    controller_flags: &[],
};
const MEMORY_MIB: [u32; 4] = [1, 64, 256, 1024];
/// As if it loaded its cache at 50 MiB a second.
const WARM_UP_PER_MIB: &str = "20ms";
const ASK_EVERY: Duration = Duration::from_millis(100);

pub async fn compare(cluster: &Cluster) -> Result<()> {
    let image = install_with_agents(cluster, json!({})).await?;
    println!(
        "| Memory, MiB | Strategy | Without an answer, s | Pause in the status, s | Transfer, s |"
    );
    println!("|---|---|---|---|---|");
    for mib in MEMORY_MIB {
        let name = format!("cache-{mib}");
        let args = [
            format!("--memory-mib={mib}"),
            format!("--warm-up-per-mib={WARM_UP_PER_MIB}"),
        ];
        let mut counter = Counter::start(cluster, &image, &name, &args, json!({})).await?;
        for strategy in ["Recreate", "Checkpoint", "Checkpoint"] {
            let migration =
                Migration::request(cluster, &counter.pod(cluster).await?, strategy).await?;
            let mut silence = Duration::ZERO;
            tokio::select! {
                () = note_silence(cluster, &counter, &mut silence) => {}
                ended = async {
                    migration.assert_ends("Succeeded", "Landed").await?;
                    sleep(5 * ASK_EVERY).await;
                    anyhow::Ok(())
                } => ended?,
            }
            ensure!(counter.has_kept_its_state(cluster).await? == (strategy == "Checkpoint"));
            let checkpoint = &migration.status().await?["checkpoint"];
            let seconds = |key| {
                checkpoint[key]
                    .as_f64()
                    .map(|it| format!("{:.1}", it / 1000.0))
            };
            let [pause, transfer] =
                ["pauseMillis", "transferMillis"].map(|it| seconds(it).unwrap_or_default());
            println!(
                "| {mib} | {strategy} | {:.1} | {pause} | {transfer} |",
                silence.as_secs_f64()
            );
            migration.delete().await?;
        }
        cluster
            .kubectl(&format!("delete pod {name} --namespace={NAMESPACE}"))
            .await?;
    }
    Ok(())
}

/// Keeps the longest time between two answers, at whichever address the API server shows.
async fn note_silence(cluster: &Cluster, counter: &Counter, longest: &mut Duration) {
    let mut last = Instant::now();
    loop {
        if let Ok(Ok(_)) = timeout(2 * ASK_EVERY, counter.try_get(cluster, "/readyz")).await {
            *longest = last.elapsed().max(*longest);
            last = Instant::now();
        }
        sleep(ASK_EVERY).await;
    }
}
