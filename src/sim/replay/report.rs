//! Renders a replay report as text and as one self-contained HTML page.

use std::fmt;

use super::evaluate::{ReplayReport, ReplayResult};
use crate::sim::page::{BASELINES_NOTE, escape, heat_maps, page_with_table};
use crate::sim::runner::PolicyName;
use crate::sim::table::aligned;

/// A shorter recording is not representative, and gets a warning.
const MIN_RELIABLE_HOURS: f64 = 12.0;
/// A mean utilization error above this makes the other results unreliable.
const MAX_MEAN_ERROR: f64 = 0.05;
/// If pods account for less than this share of node usage, no policy can move most of the load.
const MIN_EXPLAINED_SHARE: f64 = 0.5;
const MAX_LISTED_NODES: usize = 8;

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
        let decimals = match self.step_seconds {
            300.. => 1,
            60.. => 2,
            _ => 4,
        };
        format!("{hours:.decimals$}")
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
        let mut findings = Vec::from_iter(self.gain());
        findings.extend([self.removable(), self.movable(), self.fidelity_summary()]);
        findings.extend(self.missing_data());
        findings.extend(self.caveats().map(String::from));
        findings
    }

    /// Describes the gain of trimtab, or else of the first policy that was named.
    fn gain(&self) -> Option<String> {
        let own = self
            .results
            .iter()
            .find(|it| it.policy == PolicyName::Trimtab);
        own.or(self.results.get(1)).map(|result| {
            format!(
                "{} would have avoided {} of {} hot node-hours (CPU above 90%), with {:.0} moves.",
                result.policy,
                self.hours(result.hot_node_hours_avoided),
                self.hours(self.results[0].hot_node_hours),
                result.moves
            )
        })
    }

    fn removable(&self) -> String {
        let removable = &self.removable_nodes;
        let mut names: Vec<_> = removable
            .nodes
            .iter()
            .take(MAX_LISTED_NODES)
            .map(|it| &**it)
            .collect();
        names.extend((removable.count > MAX_LISTED_NODES).then_some("…"));
        let constraints = match self.unknown.node_constraints + self.unknown.pod_constraints {
            0 => "constraints",
            _ => "the constraints that are known",
        };
        match removable.count {
            0 => format!(
                "0 of {} nodes are removable: at {}, no node's load is known to fit elsewhere by requests, {constraints} and usage.",
                removable.of, removable.at
            ),
            count => format!(
                "{count} of {} nodes are removable: even with the least headroom, at {}, the pods of {} fit elsewhere by requests, {constraints} and usage.",
                removable.of,
                removable.at,
                names.join(", ")
            ),
        }
    }

    fn movable(&self) -> String {
        let unmovable = self.mobility.unmovable.iter();
        let reasons: Vec<_> = unmovable
            .map(|(why, count)| format!("{count} {why}"))
            .collect();
        let mut mobility = format!(
            "{} pods at the end of the recording can move",
            self.mobility.movable
        );
        if !reasons.is_empty() {
            mobility += &format!(
                "; these cannot (--config sets the rules): {}",
                reasons.join(", ")
            );
        }
        mobility + "."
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
        let header = "policy,hot node-hours,avoided,moves,objective,imbalance,hot %,delay,nodes in use,unfit pods";
        let row = |result: &ReplayResult| {
            let metrics = &result.metrics;
            vec![
                result.policy.to_string(),
                self.hours(result.hot_node_hours),
                self.hours(result.hot_node_hours_avoided),
                format!("{:.0}", result.moves),
                format!("{:.3}", metrics.objective),
                format!("{:.3}", metrics.imbalance),
                format!("{:.2}", 100.0 * metrics.hot_share),
                format!("{:.2}", metrics.delay),
                format!("{:.1}", metrics.nodes_in_use),
                format!("{:.0}", metrics.unfit_pods),
            ]
        };
        let header = header.split(',').map(String::from).collect();
        [header]
            .into_iter()
            .chain(self.results.iter().map(row))
            .collect()
    }

    pub fn text(&self) -> Result<String, fmt::Error> {
        let (table, findings) = (aligned(&self.cells())?, self.findings().join("\n"));
        Ok(format!(
            "{}\n\n{table}\n{findings}\n\n{BASELINES_NOTE}\n",
            self.summary()
        ))
    }

    pub fn html(&self) -> Result<String, fmt::Error> {
        let mut paragraphs = vec![self.summary()];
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
