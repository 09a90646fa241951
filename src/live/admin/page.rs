//! The status page. `maud` escapes everything that is spliced in.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::diagnostics::Diagnostics;
use super::forecast::forecast;
use super::format::ago;
use super::format::percent;
use crate::cluster::{Name, Timestamp};
use crate::live::extender;
use crate::live::extender::Choice;
use crate::live::rebalancer::Mode;
use crate::live::runtime::clock::now;

const NODES_SHOWN: usize = 240;
const ROWS_SHOWN: usize = 12;

struct Tile {
    name: Name,
    /// CPU now and in an hour, and memory. `None` without fresh metrics.
    load: Option<[f32; 3]>,
}

impl Diagnostics {
    pub fn page(&self) -> Markup {
        let (control, now) = (self.index.control.lock().clone(), now());
        let role = if self.election.is_leader() {
            "the leader"
        } else {
            "a follower"
        };
        let model = self.models.status();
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
                    @if control.paused { p.alert { "Paused. Run " code { "trimtab resume" } " to go on." } }
                    @for trip in control.trips() { p.alert { "The breaker has halted moves: " (trip) } }
                    (self.nodes(now))
                    (self.planned())
                    (self.migrations(now))
                    (self.decisions(now))
                }
            }
        }
    }

    fn nodes(&self, now: Timestamp) -> Markup {
        let (mut tiles, mean, imbalance) = {
            let cluster = self.index.cluster.snapshot();
            let tiles = cluster.nodes().map(|(_, node)| {
                let (load, capacity) = (node.load(), node.capacity());
                let shares = [
                    load.latest / capacity.cpu,
                    forecast(node, now),
                    load.memory / capacity.memory,
                ];
                Tile {
                    name: node.spec().name.clone(),
                    load: cluster.is_measured(node, now).then_some(shares),
                }
            });
            (
                tiles.collect::<Vec<_>>(),
                cluster.totals().utilization(),
                cluster.imbalance(now),
            )
        };
        let heat = |tile: &Tile| tile.load.map_or(f32::INFINITY, |[cpu, ..]| cpu);
        tiles.sort_by(|a, b| heat(b).total_cmp(&heat(a)).then(a.name.cmp(&b.name)));
        let ceiling = self.setup.placement.cpu_ceiling.get();
        let shade = |share: f32| match share {
            _ if share > ceiling => "hot",
            0.7.. => "warm",
            0.4.. => "mild",
            _ => "cool",
        };
        html! {
            h2 { "Nodes by CPU use" }
            p.quiet {
                (tiles.len()) " nodes at a mean of " (percent(mean)) ", with an imbalance of " (format!("{imbalance:.3}")) "."
                @if tiles.len() > NODES_SHOWN { " These are the hottest " (NODES_SHOWN) "." }
            }
            .nodes {
                @for tile in tiles.iter().take(NODES_SHOWN) {
                    .node title=(tile.name) {
                        .name { (tile.name) }
                        .cells {
                            @if let Some([cpu, later, memory]) = tile.load {
                                div class=(shade(cpu)) title={ "memory " (percent(memory)) } { (percent(cpu)) small { "now" } }
                                div class=(shade(later)) { (percent(later)) small { "in 1 h" } }
                            } @else {
                                .unmeasured { "?" small { "no metrics" } }
                            }
                        }
                    }
                }
            }
        }
    }

    fn planned(&self) -> Markup {
        let rows = self.rebalancer.last_plan().into_iter().map(|each| {
            [
                each.pod.to_string(),
                each.source.to_string(),
                each.target.to_string(),
                format!("{:?}", each.strategy),
                format!("{:.2}", each.gain),
                format!("{:.2}", each.cost),
            ]
        });
        let (title, otherwise) = match (self.setup.rebalancer, self.election.is_leader()) {
            (Mode::Off, _) => ("Planned moves", "The rebalancer is off."),
            (_, false) => ("Planned moves", "Only the leader plans."),
            (Mode::DryRun, _) => (
                "Moves that a dry run would make",
                "No move is worth its cost.",
            ),
            (Mode::Active, _) => ("Planned moves", "No move is worth its cost."),
        };
        table(
            title,
            ["Pod", "From", "To", "Strategy", "Gain", "Cost"],
            rows,
            otherwise,
        )
    }

    fn migrations(&self, now: Timestamp) -> Markup {
        let all = self.index.steering.migrations(|_| true);
        let rows = all.iter().map(|migration| {
            let (from, to) = migration
                .plan()
                .map_or(("", ""), |plan| (&plan.source, &plan.target));
            let gains = migration
                .status
                .as_ref()
                .map(|status| [status.predicted_gain, status.measured_gain])
                .unwrap_or_default();
            let [predicted, measured] =
                gains.map(|gain| gain.map(|gain| format!("{gain:.2}")).unwrap_or_default());
            let (pod, when) = (
                format!("{}/{}", migration.namespace_name(), migration.spec.pod_name),
                ago(migration.phase_since().unwrap_or(now), now),
            );
            [
                pod,
                when,
                from.into(),
                to.into(),
                format!("{:?}: {}", migration.phase(), migration.reason()),
                predicted,
                measured,
            ]
        });
        table(
            "Recent migrations",
            [
                "Pod",
                "When",
                "From",
                "To",
                "Outcome",
                "Predicted gain",
                "Measured",
            ],
            rows,
            "None.",
        )
    }

    fn decisions(&self, now: Timestamp) -> Markup {
        let placed = self.extender.recent_placements();
        let rows = placed.iter().map(|each| {
            [
                each.pod.to_string(),
                ago(each.at, now),
                each.node.to_string(),
                each.best_node.to_string(),
                each.choice.name().into(),
            ]
        });
        let agreed = placed
            .iter()
            .filter(|each| each.choice != Choice::Worse)
            .count();
        html! {
            (table("Recent decisions", ["Pod", "When", "Placed on", "trimtab's pick", "Against that"], rows, "The scheduler has not asked this replica yet."))
            @if self.setup.extender == extender::Mode::Shadow && !placed.is_empty() {
                p.quiet { "Shadow mode: the scheduler did about as well as trimtab would have for " (agreed) " of the last " (placed.len()) " pods." }
            }
        }
    }
}

fn table<const N: usize>(
    title: &str,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    otherwise: &str,
) -> Markup {
    let rows: Vec<_> = rows.take(ROWS_SHOWN).collect();
    html! {
        h2 { (title) }
        @if rows.is_empty() {
            p.quiet { (otherwise) }
        } @else {
            table {
                tr { @for heading in headings { th { (heading) } } }
                @for row in rows { tr { @for cell in row { td { (cell) } } } }
            }
        }
    }
}
