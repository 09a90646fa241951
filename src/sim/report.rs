//! A comparison's results, as a table of text and as one self-contained HTML page.

use std::fmt::{self, Write};

use serde::Serialize;

use super::compare::PolicyResult;
use super::figures::Figures;
use super::page::{PEERS_NOTE, escape, family, heat_maps, page_with_table};
use super::scenario::Scenario;
use super::table::{self, Column, aligned};
use crate::decide::objective::Objective;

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
            Objective::Balance => "A lower objective is better",
            Objective::Pack => {
                "The objective is nodes in use; default's is the smallest fixed cluster that will do"
            }
        };
        let margins = if self.seeds > 1 {
            "; ± is the 95% interval over seeds"
        } else {
            ""
        };
        format!(
            "Scenario {} on {}{network}, seeds: {}. {aim}{margins}.",
            self.scenario, self.load, self.seeds
        )
    }

    fn columns(&self) -> Vec<Column<Figures>> {
        let (scenario, column) = (&self.settings, Column::<Figures>::new);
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
        if scenario.traffic {
            columns.push(column("round trip ms", 1, |all| all.round_trip_ms));
        }
        if !packs {
            columns.push(column("nodes", 1, |all| all.nodes_in_use));
        }
        if scenario.autoscaler {
            columns.push(column("reversals", 1, |all| all.reversals));
        }
        if self.results.iter().any(|it| it.figures.unfit_pods > 0.0) {
            columns.push(column("unfit pods", 1, |all| all.unfit_pods));
        }
        columns
    }

    fn cells(&self) -> Vec<Vec<String>> {
        let results = self.results.iter();
        let results = results.map(|it| (it.policy, &it.figures, it.margin.as_ref()));
        table::cells(&self.columns(), results)
    }

    pub fn text(&self) -> Result<String, fmt::Error> {
        let table = aligned(&self.cells())?;
        Ok(format!("{}\n\n{table}\n{PEERS_NOTE}\n", self.summary()))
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

    /// Labels stand in a column at the right, in the points' order, so that they never collide.
    fn scatter(&self, out: &mut String) -> fmt::Result {
        let (left, right, top, bottom) = (60.0, 680.0, 15.0, 385.0);
        let mut points: Vec<_> = self
            .results
            .iter()
            .map(|result| (result, result.figures.objective.max(1e-6).ln()))
            .collect();
        points.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (high, low) = points
            .iter()
            .fold((f64::MIN, f64::MAX), |(high, low), point| {
                (high.max(point.1 + 0.1), low.min(point.1 - 0.1))
            });
        let most_moves = points
            .iter()
            .map(|point| 1.05 * point.0.figures.moves_per_pod_day)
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
                part * most_moves,
                (low + part * (high - low)).exp()
            )?;
        }
        out.push_str("<text x=370 y=424 text-anchor=middle>moves a pod a day</text>");
        for (index, (result, height)) in points.iter().enumerate() {
            let x = left + (right - left) * result.figures.moves_per_pod_day / most_moves;
            let y = bottom + (top - bottom) * (height - low) / (high - low);
            let label = top + (bottom - top) * (index as f64 + 0.5) / points.len() as f64;
            write!(
                out,
                "<g class={}><path class=lead d='M{x:.1} {y:.1}H{right}L725 {label:.1}'/><circle cx={x:.1} cy={y:.1} r='5'/>\
                 <text x=730 y={label:.1} dy=4>{}</text></g>",
                family(&result.policy.to_string()),
                result.policy
            )?;
        }
        out.write_str("</svg>")
    }
}
