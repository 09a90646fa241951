//! A study of a recording, as text and as one self-contained HTML page.

use std::fmt;

use super::study::{Outcome, Study};
use crate::sim::lineup::PolicyName;
use crate::sim::report::{PEERS_NOTE, aligned, escape, heat_maps, page_with_table};

/// A recording this short holds too little of a cluster's life to judge by.
const SHORT_HOURS: f64 = 12.0;
/// A mean error above this, as a share of a node, makes the other figures doubtful.
const POOR_FIT: f64 = 0.05;
const MOST_NAMED: usize = 8;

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

    fn findings(&self) -> Vec<String> {
        let (fit, spare) = (&self.fidelity, &self.removable_nodes);
        let own = self
            .results
            .iter()
            .find(|it| it.policy == PolicyName::Trimtab);
        let gain = own.or(self.results.get(1)).map(|result| {
            format!(
                "{} would have avoided {} of {} hot node-hours (CPU above 90%), with {:.0} moves.",
                result.policy,
                self.hours(result.hot_node_hours_avoided),
                self.hours(self.results[0].hot_node_hours),
                result.moves
            )
        });
        let mut names: Vec<_> = spare
            .nodes
            .iter()
            .take(MOST_NAMED)
            .map(|it| &**it)
            .collect();
        names.extend((spare.count > MOST_NAMED).then_some("…"));
        let removable = match spare.count {
            0 => format!(
                "0 of {} nodes could go: at {}, no node's pods fit elsewhere by requests, constraints and use.",
                spare.of, spare.at
            ),
            count => format!(
                "{count} of {} nodes could go: even at the tightest moment, {}, the pods of {} fit elsewhere by requests, constraints and use.",
                spare.of,
                spare.at,
                names.join(", ")
            ),
        };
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
        let fidelity = format!(
            "The replay of the real placements matches the recorded node load to {:.1} points of CPU on average, \
             and to {:.1} in 95% of the readings. It has {} hot node-hours where {} were recorded. \
             Pods explain {:.0}% of the nodes' use.",
            100.0 * fit.mean_error,
            100.0 * fit.p95_error,
            self.hours(fit.replayed_hot_node_hours),
            self.hours(fit.recorded_hot_node_hours),
            100.0 * fit.explained_by_pods
        );
        let doubts = [
            (
                fit.mean_error > POOR_FIT,
                "That is a poor match: much of the load is not from recorded pods, so trust these figures little.",
            ),
            (
                self.hours < SHORT_HOURS,
                "The recording is short. A day or more gives figures to go by.",
            ),
        ];
        let doubts = doubts
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1.to_owned());
        let findings = gain
            .into_iter()
            .chain([removable, mobility + ".", fidelity]);
        findings.chain(doubts).collect()
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let header = "policy,hot node-hours,avoided,moves,objective,imbalance,hot %,delay,nodes in use,unfit pods";
        let row = |result: &Outcome| {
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
