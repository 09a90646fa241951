//! Whether a checkpoint is small enough for the limit, and for this node's disk.

use anyhow::{Result, ensure};

use super::super::MAX_BYTES;
use super::folder::ROOT;
use super::{Agent, Move};

/// containerd holds it in its content store and unpacked, beside the archive.
const COPIES_ON_DISK: u64 = 3;
/// By default, a kubelet evicts pods once less than this much of `imagefs` or of `nodefs` is available.
const EVICTION_THRESHOLDS_PERCENT: [u64; 2] = [15, 10];

pub fn check_limit(bytes: u64) -> Result<()> {
    let [mebibytes, limit] = [bytes, MAX_BYTES].map(|it| it >> 20);
    ensure!(
        bytes <= MAX_BYTES,
        "it has {mebibytes} MiB, and the limit is {limit}"
    );
    Ok(())
}

/// The room stays reserved until the move ends, since other moves may not have written theirs yet.
pub fn reserve_disk(agent: &Agent, own: &Move, bytes: u64) -> Result<()> {
    let (node, moves) = (&agent.node, agent.moves.lock());
    let others = moves.values().filter(|it| it.uid != own.uid);
    let reserved = others.map(|it| *it.reserved_bytes.lock()).sum();
    let disk = rustix::fs::statvfs(ROOT)?;
    let spare = spare_bytes(disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize)
        .saturating_sub(reserved);
    let needed = bytes.saturating_mul(COPIES_ON_DISK);
    ensure!(
        needed <= spare,
        "it needs {} MiB of disk, and {node} can spare {} without DiskPressure",
        needed.div_ceil(1 << 20),
        spare >> 20
    );
    *own.reserved_bytes.lock() = needed;
    Ok(())
}

/// A node that runs pods below a threshold has a lower one, which is unknown.
fn spare_bytes(available: u64, capacity: u64) -> u64 {
    let thresholds = EVICTION_THRESHOLDS_PERCENT.map(|it| capacity / 100 * it);
    let next = thresholds.into_iter().find(|&it| it <= available);
    available - next.unwrap_or(available / 2)
}

#[cfg(test)]
mod tests {
    use super::spare_bytes;

    #[test]
    fn a_checkpoint_may_fill_a_disk_only_up_to_the_next_eviction_threshold() {
        let spare = [500, 160, 140, 80, 0].map(|available| spare_bytes(available, 1000));
        assert_eq!(spare, [350, 10, 40, 40, 0]);
    }
}
