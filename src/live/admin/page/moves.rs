//! The page's sections on moves: those planned, those made, and what may move at all.

use maud::{Markup, html};

use super::table;
use crate::cluster::{Cluster, Timestamp};
use crate::decide::objective::Weights;
use crate::live::admin::diagnostics::Diagnostics;
use crate::live::admin::format::{ago, percent};
use crate::live::admin::rebalancing::{coverage_of, gate};
use crate::live::rebalancer::Mode;

/// A gain is stated for this long.
const STEP_MINUTES: f32 = 5.0;

impl Diagnostics {
    pub(super) fn planned(&self) -> Markup {
        let plan = self.rebalancer.last_plan();
        let payback = self.setup.rules.payback.as_secs_f32() / 60.0;
        let rows = plan.iter().map(|each| {
            let change = |name, [before, after]: [f32; 2]| {
                format!("{name} ({} → {})", percent(before), percent(after))
            };
            [
                each.pod.to_string(),
                change(&each.source, each.source_cpu),
                change(&each.target, each.target_cpu),
                format!("{:?}", each.strategy),
                each.reason.clone(),
                pays_off_in(payback * each.cost / each.gain),
            ]
        });
        let (title, otherwise) = match (self.setup.rebalancer, self.election.is_leader()) {
            (Mode::Off, _) => ("Planned moves", "The rebalancer is off."),
            (_, false) => ("Planned moves", "Only the leader plans."),
            (Mode::DryRun, _) => (
                "Moves that active mode would make",
                "No move is worth its cost.",
            ),
            (Mode::Active, _) => ("Planned moves", "No move is worth its cost."),
        };
        let headings = [
            "Pod",
            "From (CPU)",
            "To (CPU)",
            "Strategy",
            "In order to",
            "Pays off",
        ];
        let (hand_overs, waiting) = (
            plan.iter().filter(|each| each.needs_hand_over).count(),
            self.rebalancer.demand().waiting_nodes(),
        );
        html! {
            h2 { (title) }
            (table(headings, rows, otherwise))
            @if hand_overs > 0 {
                p.quiet { (hand_overs) " of these could move only once their pods are under a scheduler that calls trimtab." }
            }
            @if waiting > 0 {
                p.quiet { "Moves off " (waiting) " nodes wait for " code { "rebalancer.limits.perHour" } "." }
            }
        }
    }

    pub(super) fn coverage(&self, cluster: &Cluster) -> Markup {
        if self.setup.rebalancer == Mode::Off {
            return html! {};
        }
        let coverage = coverage_of(cluster, &gate(&self.index, &self.setup));
        let rows = coverage.fixed.iter().map(|each| {
            [
                each.workload.to_string(),
                each.amount.pods.to_string(),
                format!("{:.1}%", coverage.cpu_percent(each.amount)),
                each.obstacle.refusal.name(),
                each.obstacle.remedy().unwrap_or_default(),
            ]
        });
        let headings = [
            "Cannot move",
            "Pods",
            "Of all CPU use",
            "Reason",
            "It would take",
        ];
        html! {
            h2 { "What can move" }
            p { (coverage) }
            (table(headings, rows, ""))
        }
    }

    pub(super) fn migrations(&self, now: Timestamp) -> Markup {
        let all = self.index.steering.migrations(|_| true);
        let rows = all.iter().map(|migration| {
            let (from, to) = migration
                .plan()
                .map_or(("", ""), |plan| (&plan.source, &plan.target));
            let gains = migration.status.as_ref();
            let gains = gains.map(|status| [status.predicted_gain, status.measured_gain]);
            let in_words = |gain: f64| match gain as f32 {
                gain if gain > 0.0 || !migration.makes_room() => {
                    pays_off_in(STEP_MINUTES * Weights::default().move_cost() / gain)
                }
                _ => "with the move that follows".into(),
            };
            let [predicted, measured] =
                (gains.unwrap_or_default()).map(|gain| gain.map(in_words).unwrap_or_default());
            [
                format!("{}/{}", migration.namespace_name(), migration.spec.pod_name),
                ago(migration.phase_since().unwrap_or(now), now),
                from.into(),
                to.into(),
                format!("{:?}: {}", migration.phase(), migration.reason()),
                predicted,
                measured,
            ]
        });
        let headings = [
            "Pod",
            "When",
            "From",
            "To",
            "Outcome",
            "Was to pay off",
            "As measured",
        ];
        html! { h2 { "Recent migrations" } (table(headings, rows, "None.")) }
    }
}

/// How soon a move's gain adds up to its cost.
fn pays_off_in(minutes: f32) -> String {
    match minutes {
        0.0..1.0 => "within a minute".into(),
        1.0..120.0 => format!("in {minutes:.0} min"),
        120.0..2880.0 => format!("in {:.0} h", minutes / 60.0),
        _ => "never".into(),
    }
}
