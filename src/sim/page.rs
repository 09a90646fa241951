//! What the HTML pages of a scenario and of a recording share: the head, the table and the heat maps.

use std::fmt::{self, Write};

use super::metrics::HOT_ABOVE;
use super::runner::PolicyName;

pub const BASELINES_NOTE: &str = "descheduler, trimaran, koordinator and network-aware are re-implementations of those projects' rules.";
pub const STYLE: &str = include_str!("report.css");
/// There is one color for each 10% of utilization up to `HOT_ABOVE`, and one for hot nodes.
const COLORS: [&str; 10] = [
    "#f7fbff", "#e3eef9", "#cfe1f2", "#b5d4e9", "#93c3df", "#6daed5", "#4b97c9", "#2f7ebc",
    "#1864aa", "#e4572e",
];
const MAX_ROWS: usize = 80;

/// The start of a page, which `heat_maps` ends. `introduction` is HTML.
pub fn page_with_table(
    subject: &str,
    introduction: &str,
    rows: &[Vec<String>],
) -> Result<String, fmt::Error> {
    let title = escape(&format!("trimtab: {subject}"));
    let mut out = format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
             <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1><p>{introduction}<p>{BASELINES_NOTE}\n<div class=wide><table>"
    );
    for (index, row) in rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        write!(out, "\n<tr class={}>", css_class(&row[0]))?;
        row.iter()
            .try_for_each(|cell| match cell.split_once(" ±") {
                Some((mean, margin)) => write!(out, "<{tag}>{mean} <small>±{margin}</small>"),
                None => write!(out, "<{tag}>{cell}"),
            })?;
    }
    Ok(out + "</table></div>\n")
}

pub fn heat_maps<'a>(
    out: &mut String,
    runs: impl Iterator<Item = (PolicyName, &'a [Vec<f32>])>,
) -> fmt::Result {
    out.push_str("\n<h2>Node load</h2><p>The first seed: a row a node, and time from left to right. CPU use: ");
    for (tenth, shade) in COLORS.iter().enumerate() {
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

/// The CSS class of a policy's table row or plot marker.
pub fn css_class(policy: &str) -> &'static str {
    if policy.starts_with("trimtab") {
        "own"
    } else {
        "other"
    }
}

/// Draws one SVG path per color, which keeps the page small.
fn heat_map(out: &mut String, snapshots: &[Vec<f32>]) -> fmt::Result {
    let nodes = snapshots.first().map_or(0, Vec::len);
    let stride = nodes.div_ceil(MAX_ROWS).max(1);
    let mut paths = COLORS.map(|_| String::new());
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
    for (shade, path) in COLORS.iter().zip(paths) {
        write!(out, "<path stroke='{shade}' d='{path}'/>")?;
    }
    out.write_str("</svg>")
}

pub fn escape(text: &str) -> String {
    maud::html! { (text) }.into_string()
}
