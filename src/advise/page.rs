//! The report as one self-contained page, with the saving and the risk first.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::advice::WorkloadAdvice;
use super::charts::{bars, class};
use super::proof::Case;
use super::report::{Amounts, Group, Report};
use super::resource::{GIB, Resource};
use super::text::{CONTAINER_COLUMNS, NextStep};
use crate::sim::page::STYLE;

const OWN_STYLE: &str = include_str!("page.css");
const MAX_GROUPS: usize = 10;
/// The page stays quick to open. The text and the JSON have every row.
const MAX_ROWS: usize = 2000;

impl Report {
    pub fn html(&self, next_step: &NextStep) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "trimtab: advice on " (self.name) }
                style { (PreEscaped(STYLE)) (PreEscaped(OWN_STYLE)) }
                h1 { "Advice on requests" }
                @if self.is_too_short() { p.lead { (self.saving()) } } @else { (self.findings()) }
                @for caveat in self.caveats() { p.caveat { (caveat) } }
                h2 { "Requested against used" }
                (legend(&[("stock", "requested"), ("advised", "advised"), ("used", "mean use")]))
                (groups("pool", &self.pools))
                (groups("namespace", &self.namespaces))
                (self.savings())
                (self.hot_hours())
                h2 { "Next" }
                p { (next_step.purpose) }
                pre { (next_step.command) }
                (self.every_container())
            }
        };
        page.into_string()
    }

    fn findings(&self) -> Markup {
        let [stock, advised] = [Case::Stock, Case::Advised].map(|it| self.outcome(it));
        let change = |before: f64, after: f64| format!("{before:.1} → {after:.1}");
        let percent = 100.0 * (advised.node_hours / stock.node_hours - 1.0);
        let alone = self.outcome(Case::AdvisedWithoutTrimtab).hot_node_hours;
        let tile = |is_worse: bool, figure: String, caption: &str| {
            html! { div.worse[is_worse] { strong { (figure) } (caption) } }
        };
        html! {
            div.tiles {
                @if let Some(saving) = self.monthly_saving() {
                    (tile(saving < 0.0, self.money(saving), if saving < 0.0 { "more a month" } else { "saved a month" }))
                }
                (tile(percent > 0.0, format!("{percent:+.0}%").replace('-', "−"),
                    &format!("nodes, {}", change(self.mean_nodes(Case::Stock), self.mean_nodes(Case::Advised)))))
                (tile(advised.hot_node_hours > stock.hot_node_hours,
                    change(stock.hot_node_hours, advised.hot_node_hours), "hot node-hours"))
                (tile(alone > stock.hot_node_hours, format!("{alone:.1}"), "hot node-hours without trimtab"))
            }
            p.lead { (self.saving()) " " (self.risk()) }
            div.pair {
                figure {
                    figcaption { "Nodes in the replay" }
                    (legend(&Case::ALL.map(|it| (class(it), it.label()))))
                    (self.nodes_chart())
                }
                figure {
                    figcaption { "When the hottest nodes were over 90% CPU" }
                    @if let Some(chart) = self.hot_nodes_chart() {
                        (legend(&[Case::Stock, Case::Advised].map(|it| (class(it), it.label()))))
                        (chart)
                    } @else {
                        p { "No node was." }
                    }
                }
            }
            @let rows = self.proof_table();
            (table(&rows[0], &rows[1..]))
            p { small { (self.method()) @if self.seeds > 1 { " The charts show the first seed." } } }
        }
    }

    fn savings(&self) -> Markup {
        let monthly = self.monthly_saving().filter(|&it| it > 0.0);
        let rows = self.largest_savings().into_iter().map(|it| {
            vec![
                it.advice.workload.to_string(),
                format!("{:.1}", it.advice.mean_replicas),
                change(it.advice, Resource::Cpu),
                change(it.advice, Resource::Memory),
                format!("{:.1}", it.cores),
                format!("{:.1}", it.gibibytes),
                monthly.map_or_else(
                    || format!("{:.1}%", 100.0 * it.share),
                    |all| self.money(all * it.share),
                ),
            ]
        });
        let rows = Vec::from_iter(rows);
        let share = if monthly.is_some() {
            "its share, a month"
        } else {
            "share of the saving"
        };
        let header = [
            "workload",
            "replicas",
            "CPU",
            "memory",
            "cores freed",
            "GiB freed",
            share,
        ];
        html! { @if !rows.is_empty() { h2 { "The changes that save most" } (table(&header, &rows)) } }
    }

    fn hot_hours(&self) -> Markup {
        let row = |(workload, hours): &(_, f64)| {
            let advice = self.advice_for(workload);
            let cell =
                |read: fn(&WorkloadAdvice) -> String| advice.map_or_else(|| "gone".into(), read);
            vec![
                workload.to_string(),
                format!("{hours:.1}"),
                cell(|it| Resource::Cpu.rounded(it.used.mean_millicores)),
                cell(|it| Resource::Cpu.rounded(it.used.peak.millicores)),
                cell(|it| change(it, Resource::Cpu)),
            ]
        };
        let rows = Vec::from_iter(self.hot_workloads.iter().map(row));
        html! {
            @if !rows.is_empty() {
                h2 { "The workloads behind the hot hours" }
                p { "Each hot hour of the cluster as it is counts against the pod that was furthest above its request." }
                (table(&["workload", "hot node-hours", "mean CPU", "peak CPU", "CPU request"], &rows))
            }
        }
    }

    fn every_container(&self) -> Markup {
        let mut rows = self.workloads.iter().flat_map(WorkloadAdvice::rows);
        let shown = Vec::from_iter(rows.by_ref().take(MAX_ROWS).map(Vec::from));
        html! {
            details {
                summary { "Every workload and container" }
                (table(&CONTAINER_COLUMNS, &shown))
                @if let more @ 1.. = rows.count() { p { "--json has the other " (more) " rows." } }
            }
        }
    }
}

fn change(advice: &WorkloadAdvice, resource: Resource) -> String {
    let [before, after] =
        [advice.requested, advice.advised].map(|it| resource.rounded(resource.of(it)));
    if before == after {
        before
    } else {
        format!("{before} → {after}")
    }
}

fn legend(entries: &[(&str, &str)]) -> Markup {
    html! { div.legend { @for (class, label) in entries { span { i class=(class) {} (label) } } } }
}

fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> Markup {
    html! {
        div.wide { table {
            tr { @for title in header { th { (title.as_ref()) } } }
            @for row in rows {
                tr.own[row[0] == Case::Advised.label()] { @for cell in row { td { (cell) } } }
            }
        } }
    }
}

/// The groups past the largest are summed in one row.
fn groups(what: &str, groups: &[Group]) -> Markup {
    let (largest, others) = groups.split_at(groups.len().min(MAX_GROUPS));
    let others_name = format!("{} others", others.len());
    let rows = |part: fn(&Group) -> Amounts| {
        let mut rest = Amounts::default();
        others.iter().for_each(|it| rest += part(it));
        let rest = (!others.is_empty()).then_some((&*others_name, rest));
        Vec::from_iter(largest.iter().map(|it| (&*it.name, part(it))).chain(rest))
    };
    html! {
        div.pair {
            figure { figcaption { "CPU by " (what) } (bars(&rows(|it| it.cpu), "cores", 1.0)) }
            figure { figcaption { "Memory by " (what) } (bars(&rows(|it| it.memory), "GiB", GIB)) }
        }
    }
}
