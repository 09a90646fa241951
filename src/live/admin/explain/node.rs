//! What makes a node as it is.

use std::fmt::Write;

use anyhow::Result;

use super::Explainer;
use super::pod::one_line;
use crate::cluster::{NodeId, Usage};
use crate::decide::value::NodeState;
use crate::live::admin::forecast::forecast;
use crate::live::admin::format::ago;
use crate::live::admin::format::percent;

impl Explainer {
    pub(super) fn node(&mut self, id: NodeId) -> Result<()> {
        let (cluster, now) = (&self.cluster, self.gate.now);
        let (node, state) = (
            cluster.node(id),
            NodeState::of(cluster, cluster.node(id), now),
        );
        let (name, allocatable, requested) = (
            node.spec().name.clone(),
            Usage::from(node.spec().allocatable),
            Usage::from(node.requested()),
        );
        let hotter = cluster
            .nodes()
            .filter(|(_, other)| NodeState::of(cluster, other, now).cpu() > state.cpu())
            .count();
        let mut text = match node.sampled_at().filter(|_| cluster.is_measured(node, now)) {
            Some(at) => format!("Node {name} was measured {}.", ago(at, now)),
            None => format!("Node {name} has no fresh metrics, so its use is assumed."),
        };
        writeln!(
            text,
            " By CPU use it is number {} of {}; the mean is {}.",
            hotter + 1,
            cluster.nodes().count(),
            percent(cluster.totals().utilization())
        )?;
        if let Some(pool) = node.pool_name() {
            writeln!(text, "It is in the pool {pool}.")?;
        }
        if cluster.is_spare(id) {
            writeln!(
                text,
                "It is spare under objective: pack, so new pods avoid it."
            )?;
        }
        if let Some(overload) = self.diagnostics.setup.placement.on(node).overload(&state) {
            writeln!(text, "New pods avoid it: {overload}.")?;
        }
        self.node_backoffs(id, &mut text)?;
        writeln!(
            text,
            "\n\tCPU\tmemory\nrequested\t{}\t{}",
            percent(requested.cpu / allocatable.cpu),
            percent(requested.memory / allocatable.memory)
        )?;
        writeln!(
            text,
            "used\t{}\t{}",
            percent(state.cpu()),
            percent(state.memory())
        )?;
        let means = [
            ("last hour", state.load.mean_1h),
            ("last day", state.load.mean_1d()),
        ]
        .map(|(label, cores)| (label, cores / state.capacity.cpu));
        for (label, share) in means
            .into_iter()
            .chain([("next hour's peak", forecast(node, now))])
        {
            writeln!(text, "{label}\t{}\t-", percent(share))?;
        }

        writeln!(text)?;
        self.busiest_pods(node.pods().to_vec(), &mut text)?;
        let own_pods = node.pods().iter().map(|&id| cluster.pod(id));
        let at_risk = (self.services).workloads_at_risk(cluster, own_pods, &self.gate.settings);
        if !at_risk.is_empty() {
            let names = Vec::from_iter(at_risk.iter().map(|name| one_line(name))).join(", ");
            writeln!(text, "\nBehind a Service, with no preStop: {names}.")?;
        }
        self.text = text;
        self.moves(|migration| {
            let plan = migration.plan();
            plan.is_some_and(|plan| *plan.source == *name || *plan.target == *name)
        })
    }
}
