//! A comparison of autoscalers, as a table of text and as one self-contained HTML page.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Serialize;

use super::compare::{PolicyName, ScalerResult};
use super::curve::Curve;
use super::run::{ChartSample, ScalingMetrics};
use crate::sim::page::STYLE;
use crate::sim::table::{self, Column};

const NOTE: &str = "hpa is a re-implementation of the HorizontalPodAutoscaler's rule. The tuned rows are interpolated at trimtab's success rate.";
/// The chart of cost against success shows from 90% to 99.99%.
const NINES: (f64, f64) = (1.0, 4.0);
const COLUMNS: [Column<ScalingMetrics>; 5] = [
    Column::new("replica-hours", 0, |all| all.replica_hours),
    Column::new("success %", 2, |all| 100.0 * all.success_rate),
    Column::new("delay ms", 1, |all| all.mean_delay_ms),
    Column::new("CPU %", 1, |all| 100.0 * all.utilization),
    Column::new("actions/service/day", 0, |all| all.actions_per_service_day),
];

#[derive(Serialize)]
pub struct Report {
    pub load: String,
    pub graphs: String,
    pub seeds: u64,
    pub success_percent: f32,
    pub curve: Curve,
    pub cpu_only: bool,
    pub results: Vec<ScalerResult>,
}

impl Report {
    fn summary(&self) -> String {
        let signals = if self.cpu_only {
            ", on CPU and memory alone"
        } else {
            ""
        };
        let margins = if self.seeds > 1 {
            " ± is the 95% interval over seeds."
        } else {
            ""
        };
        let curve = match self.curve {
            Curve::Queue => String::new(),
            other => format!(", with the latency curve {other:?}"),
        };
        format!(
            "Scaling on {} and {}{signals}{curve}, seeds: {}. The agents are asked for {}% success.{margins}",
            self.load, self.graphs, self.seeds, self.success_percent
        )
    }

    fn result(&self, policy: PolicyName) -> Option<&ScalerResult> {
        self.results.iter().find(|result| result.policy == policy)
    }

    fn conclusion(&self) -> Option<String> {
        let own = self.result(PolicyName::Trimtab)?.metrics;
        let tuned = self.result(PolicyName::HpaTuned)?.metrics;
        let saving = 100.0 * (1.0 - own.replica_hours / tuned.replica_hours);
        let reach = if tuned.success_rate < own.success_rate - 1e-9 {
            ", which cannot reach its success rate"
        } else {
            ""
        };
        let more = if saving < 0.0 { "more" } else { "fewer" };
        Some(format!(
            "trimtab takes {:.1}% {more} replica-hours than hpa-tuned{reach}. It makes {:.0} changes a service a day, against {:.0}.",
            saving.abs(),
            own.actions_per_service_day,
            tuned.actions_per_service_day
        ))
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let results = self.results.iter();
        let results = results.map(|it| (it.policy, &it.metrics, it.margin.as_ref()));
        table::cells(&COLUMNS, results)
    }

    /// Renders the report as text, with tabs between the columns.
    pub fn text(&self) -> String {
        let rows: Vec<_> = self.cells().iter().map(|row| row.join("\t")).collect();
        let conclusion = self
            .conclusion()
            .map(|conclusion| conclusion + "\n")
            .unwrap_or_default();
        format!(
            "{}\n\n{}\n\n{conclusion}{NOTE}\n",
            self.summary(),
            rows.join("\n")
        )
    }

    pub fn html(&self) -> String {
        let (cells, title) = (self.cells(), "trimtab: scaling");
        let simulated = || {
            self.results
                .iter()
                .filter(|result| !result.chart_samples.is_empty())
        };
        let max_replicas = simulated()
            .flat_map(|result| &result.chart_samples)
            .fold(1.0, |max_replicas, sample| {
                sample.replicas.max(max_replicas)
            });
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) }
                style { (PreEscaped(STYLE)) }
                h1 { (title) }
                p { (self.summary()) }
                @if let Some(conclusion) = self.conclusion() { p { strong { (conclusion) } } }
                p { (NOTE) }
                .wide { table {
                    tr { @for title in &cells[0] { th { (title) } } }
                    @for (row, result) in cells[1..].iter().zip(&self.results) {
                        tr .own[result.policy == PolicyName::Trimtab] {
                            @for cell in row { td { (cell) } }
                        }
                    }
                } }
                h2 { "Cost against success" }
                p { "Lower and further right is better. The small dots are the HPA's settings. Success under 90% is drawn at 90%." }
                (self.scatter())
                h2 { "Replicas over time" }
                p { "The first application of the first seed, up to " (max_replicas.round()) " replicas. The line is provisioned replicas, the area is busy replicas, and red marks failures." }
                .maps { @for result in simulated() {
                    metric { figcaption { (result.policy) } (timeline(&result.chart_samples, max_replicas)) }
                } }
            }
        };
        page.into_string()
    }

    /// Labels are drawn in a column on the right, in the markers' order, so that they never
    /// overlap.
    fn scatter(&self) -> Markup {
        let (left, right, top, bottom) = (70.0, 680.0, 15.0, 385.0);
        let mut results: Vec<_> = self.results.iter().collect();
        results.sort_by(|a, b| b.metrics.replica_hours.total_cmp(&a.metrics.replica_hours));
        let hours = |result: Option<&&ScalerResult>| {
            result.map_or(1.0, |result| result.metrics.replica_hours)
        };
        let (low, high) = (0.95 * hours(results.last()), 1.15 * hours(results.first()));
        let place = |metrics: &ScalingMetrics| {
            let nines = (-(1.0 - metrics.success_rate).max(1e-9).log10()).clamp(NINES.0, NINES.1);
            let x = left + (right - left) * (nines - NINES.0) / (NINES.1 - NINES.0);
            let y = bottom + (top - bottom) * (metrics.replica_hours - low) / (high - low);
            (x.round(), y.round())
        };
        let settings = self
            .result(PolicyName::HpaTuned)
            .into_iter()
            .flat_map(|tuned| &tuned.frontier);
        let in_view = settings.filter(|point| (low..=high).contains(&point.metrics.replica_hours));
        let label_height =
            |index: usize| top + (bottom - top) * (index as f64 + 0.5) / results.len() as f64;
        html! {
            svg .plot viewBox="0 0 900 430" role="img" aria-label="Replica-hours against success" {
                @for (step, success) in ["90%", "99%", "99.9%", "99.99%"].iter().enumerate() {
                    @let part = step as f64 / 3.0;
                    @let (x, y) = (left + part * (right - left), bottom + part * (top - bottom));
                    path .grid d=(format!("M{x:.0} {top}V{bottom}M{left} {y:.0}H{right}")) {}
                    text x=(x.round()) y="402" text-anchor="middle" { (success) }
                    text x="62" y=(y.round()) dy="4" text-anchor="end" { ((low + part * (high - low)).round()) }
                }
                text x="375" y="424" text-anchor="middle" { "success rate, against replica-hours" }
                @for point in in_view {
                    @let (x, y) = place(&point.metrics);
                    circle cx=(x) cy=(y) r="2.5" opacity="0.4" { title { (point.setting) } }
                }
                @for (index, result) in results.iter().enumerate() {
                    @let (x, y) = place(&result.metrics);
                    @let label = label_height(index).round();
                    g .own[result.policy == PolicyName::Trimtab] {
                        path .lead d=(format!("M{x} {y}H{right}L725 {label}")) {}
                        circle cx=(x) cy=(y) r="5" {}
                        text x="730" y=(label) dy="4" { (result.policy) }
                    }
                }
            }
        }
    }
}

fn timeline(chart_samples: &[ChartSample], max_replicas: f32) -> Markup {
    let line = |height: fn(&ChartSample) -> f32| -> String {
        let point =
            |(x, sample)| format!("{x},{:.1} ", 100.0 - 95.0 * height(sample) / max_replicas);
        chart_samples.iter().enumerate().map(point).collect()
    };
    let failing = chart_samples
        .iter()
        .enumerate()
        .filter(|(_, sample)| sample.failed_share > 0.0);
    let failures: String = failing
        .map(|(x, sample)| format!("M{x} 100v-{:.1}", 30.0 * sample.failed_share))
        .collect();
    html! {
        svg viewBox=(format!("0 0 {} 100", chart_samples.len())) preserveAspectRatio="none" {
            polygon fill="#cfe1f2" points=(format!("0,100 {}{},100", line(|sample| sample.busy_replicas), chart_samples.len())) {}
            polyline fill="none" stroke="#1864aa" vector-effect="non-scaling-stroke" points=(line(|sample| sample.replicas)) {}
            path stroke="#e4572e" d=(failures) {}
        }
    }
}
