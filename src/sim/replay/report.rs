//! Renders a replay report as text and as one self-contained HTML page.

use std::fmt;

use super::evaluate::ReplayReport;
use crate::sim::metrics::RunMetrics;
use crate::sim::page::{BASELINES_NOTE, escape, heat_maps, page_with_table};
use crate::sim::table::{self, Column, aligned};

/// A shorter recording is not representative, and gets a warning.
const MIN_RELIABLE_HOURS: f64 = 12.0;
/// A mean utilization error above this makes the other results unreliable.
const MAX_MEAN_ERROR: f64 = 0.05;
/// If pods account for less than this share of node usage, no policy can move most of the load.
const MIN_EXPLAINED_SHARE: f64 = 0.5;
/// With more than this share of the CPU requested, packing alone frees few nodes.
const REQUESTS_BIND_ABOVE: f64 = 0.6;
/// Requests over use, above which sizing them frees nodes.
const OVERSIZED_ABOVE: f64 = 1.6;
const MAX_LISTED_NODES: usize = 8;
const MAX_LISTED_WORKLOADS: usize = 5;

impl ReplayReport {
    fn summary(&self) -> String {
        format!(
            "Recording {}: {} to {}, {} hours in steps of {} s; {} nodes and {} pods.",
            self.recording,
            self.from,
            self.to,
            self.hours(self.hours),
            self.step_seconds,
            self.nodes,
            self.pods
        )
    }

    /// Formats hours with enough decimals to show one step.
    fn hours(&self, hours: f64) -> String {
        format!("{hours:.0$}", self.decimals())
    }

    fn decimals(&self) -> usize {
        match self.step_seconds {
            300.. => 1,
            60.. => 2,
            _ => 4,
        }
    }

    fn missing_data(&self) -> Option<String> {
        let unknown = &self.unknown;
        let counts = [
            (unknown.node_constraints, "the labels and taints", "nodes"),
            (unknown.pod_constraints, "the constraints", "pods"),
            (unknown.pod_requests, "the requests", "pods"),
            (unknown.pod_use, "the usage", "pods"),
        ];
        let counts = counts.iter().filter(|it| it.0 > 0);
        let parts: Vec<_> = counts
            .map(|(count, what, whose)| format!("{what} of {count} {whose}"))
            .collect();
        if parts.is_empty() {
            return None;
        }
        Some(format!(
            "The recording lacks {}. Unknown constraints count as none, which can overstate the gains and the \
             removable nodes. A node is not counted as removable if it has a pod with unknown requests or usage.",
            parts.join(", ")
        ))
    }

    fn findings(&self) -> Vec<String> {
        let mut findings = vec![self.removable()];
        findings.extend(self.oversized_requests());
        findings.push(self.coverage.to_string());
        findings.extend(self.fixed_workloads());
        findings.extend(self.unfit_pods());
        findings.push(self.fidelity_summary());
        findings.extend(self.missing_data());
        findings.extend(self.caveats().map(String::from));
        findings
    }

    fn headline(&self) -> Option<String> {
        let gain = self.gain.as_ref()?;
        let (avoided, stock) = (
            gain.hot_node_hours_avoided,
            self.hours(gain.stock_hot_node_hours),
        );
        let (margin, certainty) = match gain.margin {
            Some(margin) => (
                format!(" ± {}", self.hours(margin)),
                if margin > avoided.abs() {
                    format!(
                        "Over {} seeds, that cannot be told from no change.",
                        self.seeds
                    )
                } else {
                    format!("± is the 95% interval over {} seeds.", self.seeds)
                },
            ),
            None => (
                String::new(),
                "One seed gives no margin; use --seeds.".into(),
            ),
        };
        let (verb, to) = if avoided < 0.0 {
            ("added", "to")
        } else {
            ("avoided", "of")
        };
        Some(format!(
            "Against the simulated stock scheduler, {} would have {verb} {}{margin} {to} {stock} hot node-hours \
             (CPU above 90%), with {:.0} moves. {certainty}",
            gain.policy,
            self.hours(avoided.abs()),
            gain.moves
        ))
    }

    fn removable(&self) -> String {
        let removable = &self.removable_nodes;
        let requested = 100.0 * self.results[0].metrics.requested;
        if removable.count == 0 {
            return format!(
                "0 of {} nodes are removable: a run under `objective: pack` kept none empty. It needs a node whose pods \
                 may all move and fit elsewhere, and requests fill {requested:.0}% of the CPU.",
                removable.of
            );
        }
        let names = removable.nodes.iter().take(MAX_LISTED_NODES);
        let mut names: Vec<_> = names.map(|it| &**it).collect();
        names.extend((removable.count > MAX_LISTED_NODES).then_some("…"));
        format!(
            "{} of {} nodes are removable: a run under `objective: pack` kept that many empty through the second half, \
             with {:.0} moves and {} hot node-hours. At {} they were {}.",
            removable.count,
            removable.of,
            removable.moves,
            self.hours(removable.hot_node_hours),
            removable.at,
            names.join(", ")
        )
    }

    fn oversized_requests(&self) -> Option<String> {
        let RunMetrics {
            requested,
            utilization,
            ..
        } = self.results[0].metrics;
        (requested > REQUESTS_BIND_ABOVE && requested > OVERSIZED_ABOVE * utilization).then(|| {
            format!(
                "Requests are what keeps the nodes: pods request {:.0}% of the CPU and use {:.0}%. \
                 `trimtab advise --recording` sizes them, and replays what that would save.",
                100.0 * requested,
                100.0 * utilization
            )
        })
    }

    fn fixed_workloads(&self) -> Option<String> {
        let largest = self.coverage.fixed.iter().take(MAX_LISTED_WORKLOADS);
        let largest = Vec::from_iter(largest.map(|it| self.coverage.describe(it)));
        (!largest.is_empty()).then(|| {
            let largest = largest.join("; ");
            format!("The largest that cannot move (--config sets the rules): {largest}.")
        })
    }

    fn unfit_pods(&self) -> Option<String> {
        let unlabelled = match self.unknown.node_constraints {
            0 => String::new(),
            nodes => format!(" No node selector can match the labels that {nodes} nodes lack."),
        };
        let mut results = self.results.iter();
        results.any(|it| it.metrics.unfit_pods > 0.0).then(|| {
            format!(
                "Unfit pods found no node by requests and constraints, so they ran where they really ran. A replay has \
                 only the recorded nodes, and another layout leaves room in other places; a node autoscaler would \
                 have added a node.{unlabelled}"
            )
        })
    }

    fn fidelity_summary(&self) -> String {
        let fit = &self.fidelity;
        format!(
            "The replay of the real placements matches the recorded node load to {:.1} percentage points of CPU on average, \
             and to {:.1} in 95% of the readings. It has {} hot node-hours where {} were recorded. \
             Pods explain {:.0}% of node usage.",
            100.0 * fit.mean_error,
            100.0 * fit.p95_error,
            self.hours(fit.replayed_hot_node_hours),
            self.hours(fit.recorded_hot_node_hours),
            100.0 * fit.explained_by_pods
        )
    }

    fn caveats(&self) -> impl Iterator<Item = &'static str> {
        let fit = &self.fidelity;
        let caveats = [
            (
                fit.mean_error > MAX_MEAN_ERROR,
                "That is a poor match: much of the load is not from recorded pods, so these results are unreliable.",
            ),
            (
                fit.explained_by_pods < MIN_EXPLAINED_SHARE,
                "Pods explain little of the load, and the rest cannot move in a replay. Are some pods' metrics missing?",
            ),
            (
                self.hours < MIN_RELIABLE_HOURS,
                "The recording is short. Record a day or more for reliable results.",
            ),
        ];
        caveats
            .into_iter()
            .filter_map(|(applies, caveat)| applies.then_some(caveat))
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let column = Column::<RunMetrics>::new;
        let mut columns = vec![
            column("hot node-hours", self.decimals(), |all| all.hot_node_hours),
            column("moves", 0, |all| all.moves),
            column("objective", 3, |all| all.objective),
            column("imbalance", 3, |all| all.imbalance),
            column("hot %", 2, |all| 100.0 * all.hot_share),
            column("delay", 2, |all| all.delay),
            column("nodes in use", 1, |all| all.nodes_in_use),
        ];
        if self.unfit_pods().is_some() {
            columns.push(column("unfit pods", 0, |all| all.unfit_pods));
        }
        let results = self.results.iter();
        table::cells(
            &columns,
            results.map(|it| (it.policy, &it.metrics, it.margin.as_ref())),
        )
    }

    pub fn text(&self) -> Result<String, fmt::Error> {
        let (table, findings) = (aligned(&self.cells())?, self.findings().join("\n"));
        let headline = self.headline().map(|it| it + "\n\n").unwrap_or_default();
        Ok(format!(
            "{}\n\n{headline}{table}\n{findings}\n\n{BASELINES_NOTE}\n",
            self.summary()
        ))
    }

    pub fn html(&self) -> Result<String, fmt::Error> {
        let mut paragraphs = vec![self.summary()];
        paragraphs.extend(self.headline());
        paragraphs.extend(
            self.findings()
                .into_iter()
                .chain(self.warnings.iter().cloned()),
        );
        let paragraphs: Vec<_> = paragraphs.iter().map(|text| escape(text)).collect();
        let mut out = page_with_table(&self.recording, &paragraphs.join("<p>"), &self.cells())?;
        heat_maps(
            &mut out,
            self.results.iter().map(|it| (it.policy, &it.snapshots[..])),
        )?;
        Ok(out)
    }
}
