//! The status page. `maud` escapes everything that is spliced in.

mod moves;
mod nodes;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::nodes::Pools;
use super::diagnostics::Diagnostics;
use super::format::ago;
use crate::cluster::Timestamp;
use crate::live::extender;
use crate::live::runtime::clock::now;

const ROWS_SHOWN: usize = 12;

impl Diagnostics {
    /// Blocks for a moment in a large cluster.
    pub fn page(&self) -> Markup {
        let (control, now) = (self.index.control.lock().clone(), now());
        let role = if self.election.is_leader() {
            "the leader"
        } else {
            "a follower"
        };
        let (model, cluster) = (self.models.status(), self.index.cluster.snapshot());
        let pools = Pools::of(&cluster, &self.setup.placement, now);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    meta http-equiv="refresh" content="15";
                    title { "trimtab" }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "trimtab" }
                    p.quiet { (self.setup.modes()) "; model: " (model.name) " (" (model.engine) "); this replica is " (role) }
                    @if control.paused {
                        p.alert {
                            "Paused" @if !control.pause_reason.is_empty() { ": " (control.pause_reason) }
                            ". Run " code { "trimtab resume" } " to go on."
                        }
                    }
                    @for trip in control.trips() { p.alert { "The breaker has halted moves: " (trip) } }
                    @if self.setup.extender == extender::Mode::Shadow {
                        p.note { "Shadow mode. " (self.extender.shadow_tally().verdict()) }
                    }
                    (pools.overview())
                    (self.planned())
                    (self.coverage(&cluster))
                    (self.migrations(now))
                    (self.scalers())
                    (pools.nodes())
                    (self.decisions(now))
                }
            }
        }
    }

    fn scalers(&self) -> Markup {
        let Some(scaler) = &self.scaler else {
            return html! {};
        };
        let count = |replicas: Option<u32>| replicas.map(|it| it.to_string()).unwrap_or_default();
        let rows = scaler.summaries().into_iter().map(|each| {
            [
                each.name.to_string(),
                each.target,
                format!("{:?}", each.mode),
                count(each.current_replicas),
                count(each.recommended_replicas),
                each.error.unwrap_or_else(|| "Ready".into()),
            ]
        });
        let otherwise = if self.election.is_leader() {
            "There is no ServiceScaler."
        } else {
            "Only the leader scales."
        };
        let headings = [
            "ServiceScaler",
            "Target",
            "Mode",
            "Replicas",
            "Recommended",
            "State",
        ];
        html! { h2 { "Scalers" } (table(headings, rows, otherwise)) }
    }

    fn decisions(&self, now: Timestamp) -> Markup {
        let rows = self.extender.recent_placements().into_iter().map(|each| {
            [
                each.pod.to_string(),
                ago(each.at, now),
                each.node.to_string(),
                each.best_node.to_string(),
                each.choice.name().into(),
            ]
        });
        let headings = ["Pod", "When", "Placed on", "trimtab's pick", "Against that"];
        html! {
            h2 { "Recent decisions" }
            (table(headings, rows, "The scheduler has not asked this replica yet."))
        }
    }
}

fn table<const N: usize>(
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    otherwise: &str,
) -> Markup {
    let count = rows.len();
    html! {
        @if count == 0 {
            p.quiet { (otherwise) }
        } @else {
            table {
                tr { @for heading in headings { th { (heading) } } }
                @for row in rows.take(ROWS_SHOWN) { tr { @for cell in row { td { (cell) } } } }
            }
            @if count > ROWS_SHOWN { p.quiet { "And " (count - ROWS_SHOWN) " more." } }
        }
    }
}
