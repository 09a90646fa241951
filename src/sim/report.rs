//! A comparison's results, as a table of text and as one self-contained HTML page.

use std::fmt::{self, Write};

use serde::Serialize;

use super::compare::Outcome;
use super::figures::{Figures, HOT_ABOVE};
use super::lineup::PolicyName;
use super::scenario::Scenario;
use crate::decide::objective::Objective;

pub(super) const PEERS_NOTE: &str = "descheduler, trimaran, koordinator and network-aware are re-implementations of those projects' rules.";
const STYLE: &str = include_str!("report.css");
/// One for each tenth of a node up to `HOT_ABOVE`, and one for hot.
const SHADES: [&str; 10] = [
    "#f7fbff", "#e3eef9", "#cfe1f2", "#b5d4e9", "#93c3df", "#6daed5", "#4b97c9", "#2f7ebc",
    "#1864aa", "#e4572e",
];
const MOST_ROWS: usize = 80;

#[derive(Serialize)]
pub struct Report {
    pub scenario: String,
    pub load: String,
    /// Where round trips and traffic came from, if the scenario has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    pub seeds: u64,
    pub settings: Scenario,
    pub results: Vec<Outcome>,
}

struct Column {
    title: &'static str,
    figure: fn(&Figures) -> f64,
    decimals: usize,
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

    /// The header, then a row a policy.
    fn cells(&self) -> Vec<Vec<String>> {
        let scenario = &self.settings;
        let column = |shown: bool, title, decimals, figure| {
            shown.then_some(Column {
                title,
                figure,
                decimals,
            })
        };
        let packs = scenario.objective == Objective::Pack;
        let columns = [
            column(true, "objective", if packs { 1 } else { 3 }, |all| {
                all.objective
            }),
            column(true, "imbalance", 3, |all| all.imbalance),
            column(true, "hot %", 2, |all| 100.0 * all.hot_share),
            column(true, "delay", 2, |all| all.delay),
            column(true, "CPU %", 1, |all| 100.0 * all.utilization),
            column(true, "moves/pod/day", 3, |all| all.moves_per_pod_day),
            column(true, "memory full %", 2, |all| {
                100.0 * all.memory_pressure_share
            }),
            column(scenario.traffic, "round trip ms", 1, |all| {
                all.round_trip_ms
            }),
            column(!packs, "nodes", 1, |all| all.nodes_in_use),
            column(scenario.autoscaler, "reversals", 1, |all| all.reversals),
            column(
                self.results
                    .iter()
                    .any(|result| result.figures.unfit_pods > 0.0),
                "unfit pods",
                1,
                |all| all.unfit_pods,
            ),
        ];
        let columns = || columns.iter().flatten();
        let row = |result: &Outcome| {
            let cell = |&Column {
                            figure, decimals, ..
                        }: &Column| {
                with_margin(
                    figure(&result.figures),
                    result.margin.as_ref().map(figure),
                    decimals,
                )
            };
            [result.policy.to_string()]
                .into_iter()
                .chain(columns().map(cell))
                .collect()
        };
        let header = ["policy"]
            .into_iter()
            .chain(columns().map(|column| column.title))
            .map(String::from)
            .collect();
        [header]
            .into_iter()
            .chain(self.results.iter().map(row))
            .collect()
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

pub(super) fn with_margin(mean: f64, margin: Option<f64>, decimals: usize) -> String {
    let margin = margin.map(|margin| format!(" ±{margin:.decimals$}"));
    format!("{mean:.decimals$}{}", margin.unwrap_or_default())
}

/// The first column to the left, and the others to the right.
pub(super) fn aligned(rows: &[Vec<String>]) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    for row in rows {
        write!(out, "{:<1$}", row[0], width(0))?;
        for (column, cell) in row.iter().enumerate().skip(1) {
            write!(out, "  {cell:>0$}", width(column))?;
        }
        out.push('\n');
    }
    Ok(out)
}

/// The start of a page, which `heat_maps` ends. `introduction` is HTML.
pub(super) fn page_with_table(
    subject: &str,
    introduction: &str,
    rows: &[Vec<String>],
) -> Result<String, fmt::Error> {
    let title = escape(&format!("trimtab: {subject}"));
    let mut out = format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
             <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1><p>{introduction}<p>{PEERS_NOTE}\n<div class=wide><table>"
    );
    for (index, row) in rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        write!(out, "\n<tr class={}>", family(&row[0]))?;
        row.iter()
            .try_for_each(|cell| match cell.split_once(" ±") {
                Some((mean, margin)) => write!(out, "<{tag}>{mean} <small>±{margin}</small>"),
                None => write!(out, "<{tag}>{cell}"),
            })?;
    }
    Ok(out + "</table></div>\n")
}

pub(super) fn heat_maps<'a>(
    out: &mut String,
    runs: impl Iterator<Item = (PolicyName, &'a [Vec<f32>])>,
) -> fmt::Result {
    out.push_str("\n<h2>Node load</h2><p>The first seed: a row a node, and time from left to right. CPU use: ");
    for (tenth, shade) in SHADES.iter().enumerate() {
        write!(
            out,
            "<span class=key style='border-color:{shade}'>{}%</span>",
            10 * tenth
        )?;
    }
    out.push_str(" and above.<div class=maps>");
    for (policy, snapshots) in runs {
        write!(out, "\n<figure><figcaption>{policy}</figcaption>")?;
        heat_map(out, snapshots)?;
        out.push_str("</figure>");
    }
    out.push_str("</div></html>\n");
    Ok(())
}

fn family(policy: &str) -> &'static str {
    if policy.starts_with("trimtab") {
        "own"
    } else {
        "other"
    }
}

/// One path a shade keeps the page small.
fn heat_map(out: &mut String, snapshots: &[Vec<f32>]) -> fmt::Result {
    let nodes = snapshots.first().map_or(0, Vec::len);
    let stride = nodes.div_ceil(MOST_ROWS).max(1);
    let mut paths = SHADES.map(|_| String::new());
    for (row, node) in (0..nodes).step_by(stride).enumerate() {
        let shade = |loads: &Vec<f32>| {
            if loads[node] > HOT_ABOVE {
                9
            } else {
                ((10.0 * loads[node]) as usize).min(8)
            }
        };
        let mut column = 0;
        for stretch in snapshots.chunk_by(|a, b| shade(a) == shade(b)) {
            write!(
                paths[shade(&stretch[0])],
                "M{column} {row}.5h{}",
                stretch.len()
            )?;
            column += stretch.len();
        }
    }
    write!(
        out,
        "<svg viewBox='0 0 {} {}' preserveAspectRatio=none shape-rendering=crispEdges>",
        snapshots.len(),
        nodes.div_ceil(stride)
    )?;
    for (shade, path) in SHADES.iter().zip(paths) {
        write!(out, "<path stroke='{shade}' d='{path}'/>")?;
    }
    out.write_str("</svg>")
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
