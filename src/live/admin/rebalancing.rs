//! `doctor`'s checks of how much the rebalancer can do: its pools, what may move, and its hourly cap.

use std::collections::BTreeMap;

use super::finding::{Check, Finding};
use super::setup::Setup;
use crate::cluster::Cluster;
use crate::decide::rebalance::coverage::Coverage;
use crate::decide::rebalance::gate::Gate;
use crate::live::index::Index;
use crate::live::rebalancer::{self, Demand};
use crate::live::runtime::clock::now;

const POOLS_SHOWN: usize = 12;
const WORKLOADS_SHOWN: usize = 5;

pub fn gate(index: &Index, setup: &Setup) -> Gate {
    let steerable = rebalancer::steerable(index, setup.rebalancer);
    Gate::new(setup.rules.clone(), steerable, now())
}

/// Each pod counts at its use over the last hour.
pub fn coverage_of(cluster: &Cluster, gate: &Gate) -> Coverage {
    Coverage::of(cluster, gate, |id| cluster.load_of(cluster.pod(id)).mean_1h)
}

pub fn coverage(coverage: &Coverage) -> Finding {
    let mut detail = coverage.to_string();
    let largest = coverage.fixed.iter().take(WORKLOADS_SHOWN);
    let largest = Vec::from_iter(largest.map(|it| coverage.describe(it)));
    if !largest.is_empty() {
        detail += &format!(" The largest that cannot: {}.", largest.join("; "));
    }
    Check("coverage").ok(detail)
}

pub fn pools(cluster: &Cluster, setup: &Setup) -> Finding {
    let mut sizes = BTreeMap::<_, usize>::new();
    for name in cluster.nodes().filter_map(|(_, node)| node.pool_name()) {
        *sizes.entry(name).or_default() += 1;
    }
    let shown = sizes.iter().take(POOLS_SHOWN);
    let mut shown = Vec::from_iter(shown.map(|(name, nodes)| format!("{name} ({nodes})")));
    shown.extend((sizes.len() > POOLS_SHOWN).then(|| "…".into()));
    let found = if shown.is_empty() {
        "no node has a label that names its pool".into()
    } else {
        format!("nodes by pool: {}", shown.join(", "))
    };
    let configured = setup.placement.pools.keys();
    let unmatched = Vec::from_iter(
        configured
            .filter(|it| !sizes.contains_key(it))
            .map(|it| &**it),
    );
    if unmatched.is_empty() {
        return Check("pools").ok(found);
    }
    Check("pools").warn(
        format!("no node is in {}, which `pools` has settings for; {found}", unmatched.join(" or ")),
        "unless the pool is scaled to zero, correct its name or label its nodes trimtab.dev/pool=NAME",
    )
}

pub fn hourly_cap(demand: &Demand, setup: &Setup) -> Finding {
    let (check, cap) = (Check("limits"), setup.rules.limits.per_hour);
    match demand.waiting_nodes() {
        0 => check.ok(format!("no move waits for the cap of {cap} an hour")),
        nodes => {
            let needed = demand.needed_per_hour().max(cap.saturating_add(1));
            check.warn(
                format!("moves off {nodes} nodes wait for the cap of {cap} an hour, which goes to the worst nodes first; the cluster needs at least {needed}"),
                format!("set rebalancer.limits.perHour: {needed}, or keep the cap and set rebalancer.onlyOverloaded"),
            )
        }
    }
}
