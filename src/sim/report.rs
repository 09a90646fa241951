//! A comparison's results, as a table of text and as one self-contained HTML page.

use std::fmt::{self, Write};

use serde::Serialize;

use super::compare::PolicyResult;
use super::metrics::RunMetrics;
use super::page::{BASELINES_NOTE, css_class, escape, heat_maps, page_with_table};
use super::scenario::{Base, Scenario};
use super::table::{self, Column, aligned};
use crate::decide::objective::Objective;
use crate::decide::rebalance::settings::Limits;

#[derive(Serialize)]
pub struct Report {
    pub scenario: String,
    pub load: String,
    /// Where round trips and traffic came from, if the scenario has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    pub seeds: u64,
    pub settings: Scenario,
    pub results: Vec<PolicyResult>,
}

impl Report {
    fn summary(&self) -> String {
        let network = self
            .network
            .as_ref()
            .map_or_else(String::new, |network| format!(", with {network}"));
        let aim = match self.settings.objective {
            Objective::Balance if self.settings.base == Base::Fleet => {
                "Fewer hot node-hours, node-hours and moves are better"
            }
            Objective::Balance => "A lower objective is better",
            Objective::Pack => {
                "The objective is nodes in use; for default, it is the smallest fixed-size cluster that fits the load"
            }
        };
        let margins = if self.seeds > 1 {
            "; ± is the 95% interval over seeds"
        } else {
            ""
        };
        format!(
            "Scenario {} on {}{network}, seeds: {}. {aim}{margins}.\n{}",
            self.scenario,
            self.load,
            self.seeds,
            self.rules()
        )
    }

    /// Names every way in which the run is freer than a default install.
    fn rules(&self) -> String {
        let (scenario, shipped) = (&self.settings, Limits::default().per_hour);
        if scenario.moves_per_step == 0 {
            return "No policy moves pods.".into();
        }
        let allow = if scenario.lone_pods_move() {
            " and allow.surge, so every pod may move"
        } else {
            ""
        };
        let hourly = match scenario.moves_per_hour {
            Some(cap) => {
                format!("and {cap} an hour, where the shipped limits.perHour is {shipped}")
            }
            None => format!("and trimtab {shipped} an hour"),
        };
        format!(
            "The rules are as shipped, with mode: active{allow}. A policy may make {} moves a step, {hourly}. \
             A move takes no time, and one sample satisfies sustain.",
            scenario.moves_per_step
        )
    }

    fn columns(&self) -> Vec<Column<RunMetrics>> {
        let (scenario, column) = (&self.settings, Column::<RunMetrics>::new);
        let packs = scenario.objective == Objective::Pack;
        let mut columns = vec![
            column("objective", if packs { 1 } else { 3 }, |all| all.objective),
            column("imbalance", 3, |all| all.imbalance),
            column("hot %", 2, |all| 100.0 * all.hot_share),
            column("delay", 2, |all| all.delay),
            column("CPU %", 1, |all| 100.0 * all.utilization),
            column("moves/pod/day", 3, |all| all.moves_per_pod_day),
            column("memory full %", 2, |all| 100.0 * all.memory_pressure_share),
        ];
        if scenario.base == Base::Fleet {
            columns = vec![
                column("hot node-hours", 1, |all| all.hot_node_hours),
                column("node-hours", 0, |all| all.node_hours),
                column("moves", 0, |all| all.moves),
                column("objective", 3, |all| all.objective),
                column("CPU %", 1, |all| 100.0 * all.utilization),
                column("requested %", 1, |all| 100.0 * all.requested),
            ];
        }
        if scenario.traffic {
            columns.push(column("round trip ms", 1, |all| all.round_trip_ms));
        }
        if !packs {
            columns.push(column("nodes", 1, |all| all.nodes_in_use));
        }
        if scenario.autoscaler {
            columns.push(column("reversals", 1, |all| all.reversals));
        }
        if self.has_unfit_pods() {
            columns.push(column("unfit pods", 1, |all| all.unfit_pods));
        }
        columns
    }

    fn has_unfit_pods(&self) -> bool {
        self.results.iter().any(|it| it.metrics.unfit_pods > 0.0)
    }

    fn unfit_note(&self) -> &'static str {
        if self.has_unfit_pods() {
            "Unfit pods found no node with room for their requests, so they ran where they overcommit least.\n"
        } else {
            ""
        }
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let results = self.results.iter();
        let results = results.map(|it| (it.policy, &it.metrics, it.margin.as_ref()));
        table::cells(&self.columns(), results)
    }

    pub fn text(&self) -> Result<String, fmt::Error> {
        let table = aligned(&self.cells())?;
        Ok(format!(
            "{}\n\n{table}\n{}{BASELINES_NOTE}\n",
            self.summary(),
            self.unfit_note()
        ))
    }

    pub fn html(&self) -> Result<String, fmt::Error> {
        let mut out = page_with_table(&self.scenario, &escape(&self.summary()), &self.cells())?;
        out.push_str("<h2>Objective against moves</h2><p>Lower and further left is better. The objective is on a log scale.");
        self.scatter(&mut out)?;
        heat_maps(
            &mut out,
            self.results.iter().map(|it| (it.policy, &it.snapshots[..])),
        )?;
        Ok(out)
    }

    /// Labels are drawn in a column on the right, in the markers' order, so that they never
    /// overlap.
    fn scatter(&self, out: &mut String) -> fmt::Result {
        let (left, right, top, bottom) = (60.0, 680.0, 15.0, 385.0);
        let mut markers: Vec<_> = self
            .results
            .iter()
            .map(|result| (result, result.metrics.objective.max(1e-6).ln()))
            .collect();
        markers.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (high, low) = markers
            .iter()
            .fold((f64::MIN, f64::MAX), |(high, low), marker| {
                (high.max(marker.1 + 0.1), low.min(marker.1 - 0.1))
            });
        let max_moves = markers
            .iter()
            .map(|marker| 1.05 * marker.0.metrics.moves_per_pod_day)
            .fold(0.01, f64::max);

        out.push_str(
            "<svg class=plot viewBox='0 0 900 430' role=img aria-label='Objective against moves'>",
        );
        for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
            let (x, y) = (left + part * (right - left), bottom + part * (top - bottom));
            write!(
                out,
                "<path class=grid d='M{x} {top}V{bottom}M{left} {y}H{right}'/><text x={x} y=402 text-anchor=middle>{:.2}</text>\
                 <text x=52 y={y} dy=4 text-anchor=end>{:.3}</text>",
                part * max_moves,
                (low + part * (high - low)).exp()
            )?;
        }
        out.push_str("<text x=370 y=424 text-anchor=middle>moves a pod a day</text>");
        for (index, (result, height)) in markers.iter().enumerate() {
            let x = left + (right - left) * result.metrics.moves_per_pod_day / max_moves;
            let y = bottom + (top - bottom) * (height - low) / (high - low);
            let label = top + (bottom - top) * (index as f64 + 0.5) / markers.len() as f64;
            write!(
                out,
                "<g class={}><path class=lead d='M{x:.1} {y:.1}H{right}L725 {label:.1}'/><circle cx={x:.1} cy={y:.1} r='5'/>\
                 <text x=730 y={label:.1} dy=4>{}</text></g>",
                css_class(&result.policy.to_string()),
                result.policy
            )?;
        }
        out.write_str("</svg>")
    }
}
