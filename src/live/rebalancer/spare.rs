//! Chooses the spare nodes anew after each sample. Every replica does, since new pods avoid them too.

use super::Mode;
use super::gates::Gates;
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::{pack, place};
use crate::live::index::cluster::SharedCluster;

pub async fn choose(cluster: SharedCluster, gates: Gates, placement: place::Settings, mode: Mode) {
    let mut samples = cluster.sampled.subscribe();
    while samples.changed().await.is_ok() {
        let _long_work = cluster.long_work.lock().await;
        let (snapshot, placement) = (cluster.snapshot(), placement.clone());
        let gate = gates.gate(MoveHistory::default(), &[]);
        let choose = move || pack::spare_nodes(&snapshot, &gate, &placement, mode != Mode::Off);
        match tokio::task::spawn_blocking(choose).await {
            Ok(spare) => cluster.lock().set_spare(&spare),
            Err(cause) => tracing::error!(%cause, "cannot choose the spare nodes"),
        }
    }
}
