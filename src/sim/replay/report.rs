//! A study of a recording, as text and as one self-contained HTML page.

use std::fmt;

use super::study::{ReplayResult, Study};
use crate::sim::page::{PEERS_NOTE, escape, heat_maps, page_with_table};
use crate::sim::runner::PolicyName;
use crate::sim::table::aligned;

/// A recording this short holds too little of a cluster's life to judge by.
const SHORT_HOURS: f64 = 12.0;
/// A mean error above this, as a share of a node, makes the other figures doubtful.
const POOR_FIT: f64 = 0.05;
/// Of the nodes' use. If pods explain less, most of the load is beyond any policy.
const LITTLE_EXPLAINED: f64 = 0.5;
const MAX_NAMED: usize = 8;

impl Study {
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

    /// With enough decimals to show one step.
    fn hours(&self, hours: f64) -> String {
        let decimals = match self.step_seconds {
            300.. => 1,
            60.. => 2,
            _ => 4,
        };
        format!("{hours:.decimals$}")
    }

    fn unknowns(&self) -> Option<String> {
        let unknown = &self.unknown;
        let counts = [
            (unknown.node_constraints, "the labels and taints", "nodes"),
            (unknown.pod_constraints, "the constraints", "pods"),
            (unknown.pod_requests, "the requests", "pods"),
            (unknown.pod_use, "the use", "pods"),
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
             nodes that could go. A pod of unknown requests or use keeps its node from going.",
            parts.join(", ")
        ))
    }

    fn findings(&self) -> Vec<String> {
        let mut findings = Vec::from_iter(self.gain());
        findings.extend([self.removable(), self.movable(), self.faithfulness()]);
        findings.extend(self.unknowns());
        findings.extend(self.doubts().map(String::from));
        findings
    }

    /// Of trimtab, or else of the first policy that was named.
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
        let spare = &self.removable_nodes;
        let mut names: Vec<_> = spare.nodes.iter().take(MAX_NAMED).map(|it| &**it).collect();
        names.extend((spare.count > MAX_NAMED).then_some("…"));
        let constraints = match self.unknown.node_constraints + self.unknown.pod_constraints {
            0 => "constraints",
            _ => "the constraints that are known",
        };
        match spare.count {
            0 => format!(
                "0 of {} nodes could go: at {}, no node's load is known to fit elsewhere by requests, {constraints} and use.",
                spare.of, spare.at
            ),
            count => format!(
                "{count} of {} nodes could go: even at the tightest moment, {}, the pods of {} fit elsewhere by requests, {constraints} and use.",
                spare.of,
                spare.at,
                names.join(", ")
            ),
        }
    }

    fn movable(&self) -> String {
        let unmovable = self.mobility.unmovable.iter();
        let reasons: Vec<_> = unmovable
            .map(|(why, count)| format!("{count} {why}"))
            .collect();
        let mut mobility = format!("{} of the last pods may move", self.mobility.movable);
        if !reasons.is_empty() {
            mobility += &format!(
                "; these may not (--config sets the rules): {}",
                reasons.join(", ")
            );
        }
        mobility + "."
    }

    fn faithfulness(&self) -> String {
        let fit = &self.fidelity;
        format!(
            "The replay of the real placements matches the recorded node load to {:.1} points of CPU on average, \
             and to {:.1} in 95% of the readings. It has {} hot node-hours where {} were recorded. \
             Pods explain {:.0}% of the nodes' use.",
            100.0 * fit.mean_error,
            100.0 * fit.p95_error,
            self.hours(fit.replayed_hot_node_hours),
            self.hours(fit.recorded_hot_node_hours),
            100.0 * fit.explained_by_pods
        )
    }

    fn doubts(&self) -> impl Iterator<Item = &'static str> {
        let fit = &self.fidelity;
        let doubts = [
            (
                fit.mean_error > POOR_FIT,
                "That is a poor match: much of the load is not from recorded pods, so trust these figures little.",
            ),
            (
                fit.explained_by_pods < LITTLE_EXPLAINED,
                "Pods explain little of the load, and the rest cannot move in a replay. Are some pods' metrics missing?",
            ),
            (
                self.hours < SHORT_HOURS,
                "The recording is short. A day or more gives figures to go by.",
            ),
        ];
        doubts
            .into_iter()
            .filter_map(|(applies, doubt)| applies.then_some(doubt))
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let header = "policy,hot node-hours,avoided,moves,objective,imbalance,hot %,delay,nodes in use,unfit pods";
        let row = |result: &ReplayResult| {
            let figures = &result.figures;
            vec![
                result.policy.to_string(),
                self.hours(result.hot_node_hours),
                self.hours(result.hot_node_hours_avoided),
                format!("{:.0}", result.moves),
                format!("{:.3}", figures.objective),
                format!("{:.3}", figures.imbalance),
                format!("{:.2}", 100.0 * figures.hot_share),
                format!("{:.2}", figures.delay),
                format!("{:.1}", figures.nodes_in_use),
                format!("{:.0}", figures.unfit_pods),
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
            "{}\n\n{table}\n{findings}\n\n{PEERS_NOTE}\n",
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
