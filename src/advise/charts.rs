//! The page's charts, as inline SVG.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::proof::Case;
use super::report::{Amounts, Report};
use super::text::grouped;
use crate::store::recording::to_jiff;

const WIDTH: f64 = 540.0;
const RIGHT_MARGIN: f64 = 30.0;
const AXIS_HEIGHT: f64 = 36.0;
const MIN_TIME_TICK_GAP: f64 = 105.0;
const MAX_LABEL_CHARS: usize = 28;
const MAX_HOT_NODES: usize = 10;
/// A line has at most this many points.
const MAX_POINTS: usize = 300;

/// Maps values from zero to `max` onto pixels.
struct Scale {
    max: f64,
    from: f64,
    to: f64,
}

impl Scale {
    fn at(&self, value: f64) -> f64 {
        let pixel = self.from + (self.to - self.from) * value / self.max.max(f64::EPSILON);
        (10.0 * pixel).round() / 10.0
    }
}

/// Round values from zero to at least `max`.
fn ticks(max: f64) -> Vec<f64> {
    let rough = max.max(1.0) / 4.0;
    let power = 10_f64.powf(rough.log10().floor()).max(1.0);
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|it| it * power);
    let step = steps.find(|&it| it >= rough).unwrap_or(10.0 * power);
    let count = (max / step).ceil().max(1.0) as u32;
    (0..=count).map(|it| f64::from(it) * step).collect()
}

fn chart(height: f64, title: &str, content: Markup) -> Markup {
    html! { svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(title) { (content) } }
}

/// A name that ends at `x`, cut if it is long.
fn row_label(name: &str, x: f64, y: f64) -> Markup {
    let is_long = name.chars().count() > MAX_LABEL_CHARS;
    html! {
        text x=(x - 6.0) y=(y + 4.0) text-anchor="end" {
            title { (name) }
            (format!("{name:.MAX_LABEL_CHARS$}")) @if is_long { "…" }
        }
    }
}

pub fn class(case: Case) -> &'static str {
    match case {
        Case::Stock => "stock",
        Case::Advised => "advised",
        Case::AdvisedWithoutTrimtab => "alone",
        Case::Vpa => "vpa",
        Case::StockRolledOut => "rolled",
    }
}

impl Report {
    fn steps(&self) -> usize {
        self.cases[0].first.nodes_by_step.len()
    }

    /// Returns the scale of steps, and the axis below `bottom`.
    fn time_axis(&self, left: f64, bottom: f64) -> (Scale, Markup) {
        let x = Scale {
            max: self.steps() as f64,
            from: left,
            to: WIDTH - RIGHT_MARGIN,
        };
        let label = |step: usize| match self.times.get(step) {
            Some(&at) => to_jiff(at).strftime("%b %-d %H:%M").to_string(),
            None => format!("{:.0} h", (self.step * step as u32).as_secs_f64() / 3600.0),
        };
        let ticks = ((x.to - left) / MIN_TIME_TICK_GAP) as usize;
        let axis = html! {
            @for step in (0..self.steps()).step_by(self.steps().div_ceil(ticks).max(1)) {
                @let at = x.at(step as f64);
                path.grid d={ "M" (at) " 0V" (bottom + 4.0) } {}
                text x=(at) y=(bottom + 16.0) text-anchor="middle" { (label(step)) }
            }
            path.axis d={ "M" (left) " " (bottom) "H" (x.to) } {}
            text x=((left + x.to) / 2.0) y=(bottom + 32.0) text-anchor="middle" {
                @if self.times.is_empty() { "time in the replay" } @else { "time (UTC)" }
            }
        };
        (x, axis)
    }

    pub(super) fn nodes_chart(&self) -> Markup {
        let (left, bottom) = (50.0, 190.0);
        let counts = self.cases.iter().flat_map(|it| &it.first.nodes_by_step);
        let ticks = ticks(counts.max().map_or(0.0, |&it| it as f64));
        let y = Scale {
            max: ticks[ticks.len() - 1],
            from: bottom,
            to: 8.0,
        };
        let (x, axis) = self.time_axis(left, bottom);
        let points = |counts: &[usize]| {
            let thinned = counts
                .iter()
                .enumerate()
                .step_by(counts.len().div_ceil(MAX_POINTS).max(1));
            String::from_iter(
                thinned
                    .map(|(step, &count)| format!("{},{} ", x.at(step as f64), y.at(count as f64))),
            )
        };
        let content = html! {
            (axis)
            @for &tick in &ticks {
                path.grid d={ "M" (left) " " (y.at(tick)) "H" (x.to) } {}
                (row_label(&grouped(tick), left, y.at(tick)))
            }
            text transform={ "translate(11 " (bottom / 2.0) ") rotate(-90)" } text-anchor="middle" { "nodes" }
            @for result in self.cases.iter().rev() {
                polyline class=(class(result.case)) points=(points(&result.first.nodes_by_step)) {}
            }
        };
        chart(bottom + AXIS_HEIGHT, "Nodes over time", content)
    }

    /// When the hottest nodes were hot, as it is and as advised. `None` if none ever was.
    pub(super) fn hot_nodes_chart(&self) -> Option<Markup> {
        let (left, row_height) = (180.0, 19.0);
        let results = [Case::Stock, Case::Advised].map(|it| &self.cases[it as usize]);
        let mut hot_steps = BTreeMap::<usize, usize>::new();
        for (&node, steps) in results.iter().flat_map(|it| &it.first.hot_steps) {
            *hot_steps.entry(node).or_default() += steps.len();
        }
        let mut nodes = Vec::from_iter(hot_steps.keys().copied());
        nodes.sort_by_key(|node| std::cmp::Reverse(hot_steps[node]));
        nodes.truncate(MAX_HOT_NODES);

        let bottom = row_height * nodes.len() as f64;
        let (x, axis) = self.time_axis(left, bottom);
        let content = html! {
            (axis)
            @for (row, node) in nodes.iter().enumerate() {
                @let top = row_height * row as f64;
                (row_label(&self.node_names[*node], left, top + row_height / 2.0))
                path.grid d={ "M" (left) " " (top) "H" (x.to) } {}
                @for (result, offset) in results.iter().zip([2.0, 10.0]) {
                    @let steps = result.first.hot_steps.get(node).map_or(&[][..], Vec::as_slice);
                    @for spell in steps.chunk_by(|a, b| a + 1 == *b) {
                        rect class=(class(result.case)) x=(x.at(spell[0] as f64)) y=(top + offset)
                            width=((x.at(spell.len() as f64) - left).max(2.0)) height="7" {}
                    }
                }
            }
        };
        (!nodes.is_empty()).then(|| chart(bottom + AXIS_HEIGHT, "Hot nodes over time", content))
    }
}

/// Three bars for each name. `per_unit` is how many of the amounts make one `unit`.
pub fn bars(rows: &[(&str, Amounts)], unit: &str, per_unit: f64) -> Markup {
    let longest = rows
        .iter()
        .map(|it| it.0.chars().count())
        .max()
        .unwrap_or(0);
    let (left, row_height) = (20.0 + 6.5 * longest.clamp(10, MAX_LABEL_CHARS) as f64, 25.0);
    let bars = |it: Amounts| {
        [
            ("stock", it.requested),
            ("advised", it.advised),
            ("used", it.used),
        ]
    };
    let largest = rows
        .iter()
        .flat_map(|it| bars(it.1))
        .map(|it| it.1 / per_unit);
    let ticks = ticks(largest.fold(0.0, f64::max));
    let x = Scale {
        max: ticks[ticks.len() - 1],
        from: left,
        to: WIDTH - RIGHT_MARGIN,
    };
    let bottom = row_height * rows.len() as f64;
    let content = html! {
        @for &tick in &ticks {
            path.grid d={ "M" (x.at(tick)) " 0V" (bottom + 4.0) } {}
            text x=(x.at(tick)) y=(bottom + 16.0) text-anchor="middle" { (grouped(tick)) }
        }
        path.axis d={ "M" (left) " " (bottom) "H" (x.to) } {}
        text x=((left + x.to) / 2.0) y=(bottom + 32.0) text-anchor="middle" { (unit) }
        @for (row, &(name, amounts)) in rows.iter().enumerate() {
            @let top = row_height * row as f64;
            (row_label(name, left, top + row_height / 2.0))
            @for ((class, amount), offset) in bars(amounts).into_iter().zip([3.0, 9.5, 16.0]) {
                rect class=(class) x=(left) y=(top + offset) width=(format!("{:.1}", x.at(amount / per_unit) - left)) height="6" {
                    title { (format!("{:.1} {unit}", amount / per_unit)) }
                }
            }
        }
    };
    chart(bottom + AXIS_HEIGHT, unit, content)
}
