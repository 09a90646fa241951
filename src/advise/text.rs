//! The report in words and tables, for the terminal and for the page.

use std::fmt::{self, Write};

use super::advice::{Scope, WorkloadAdvice};
use super::proof::{Case, Outcome};
use super::report::Report;
use super::resource::Resource;
use crate::sim::table::{Column, aligned, cells};

pub const CONTAINER_COLUMNS: [&str; 9] = [
    "workload",
    "container",
    "CPU request",
    "mean use",
    "advised",
    "memory request",
    "peak use",
    "advised",
    "why",
];

/// Names come from a recording, which anyone may have written.
pub fn printable(text: impl fmt::Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

/// A whole number with its thousands set apart.
pub fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.abs().round() as u64).to_string()
}

impl WorkloadAdvice {
    /// Why each container is advised as it is, and what changes with it.
    pub fn notes(&self) -> Vec<String> {
        let reasons = self.containers.iter().map(|it| match self.scope {
            Scope::Containers => format!("{}: {}", it.spec.name, it.summary()),
            Scope::WholePod => it.summary(),
        });
        reasons
            .chain(self.hpas.iter().map(ToString::to_string))
            .collect()
    }

    /// A row of `CONTAINER_COLUMNS` for each container.
    pub fn rows(&self) -> Vec<[String; 9]> {
        let rows = self.containers.iter().map(|it| {
            let (cpu, memory) = (Resource::Cpu, Resource::Memory);
            let hpas = self.hpas.iter().filter(|_| it.advised != it.spec.requests);
            [
                self.workload.to_string(),
                match self.scope {
                    Scope::Containers => it.spec.name.to_string(),
                    Scope::WholePod => "(whole pod)".into(),
                },
                cpu.rounded(it.spec.requests.millicores),
                cpu.rounded(it.used.mean_millicores),
                cpu.rounded(it.advised.millicores),
                memory.rounded(it.spec.requests.bytes),
                memory.rounded(it.used.peak.bytes),
                memory.rounded(it.advised.bytes),
                hpas.fold(it.summary(), |why, hpa| format!("{why}. {hpa}")),
            ]
        });
        rows.collect()
    }
}

impl Report {
    pub(super) fn money(&self, amount: f64) -> String {
        let sign = String::from_iter(self.currency);
        format!("{sign}{}", grouped(amount))
    }

    pub(super) fn saving(&self) -> String {
        if self.is_too_short() {
            return format!(
                "There is too little history for advice: no workload was measured over a day in {}, which has {:.1} hours.",
                self.name,
                self.fitted_hours + self.replayed_hours
            );
        }
        let [stock, advised] = [Case::Stock, Case::Advised].map(|it| self.outcome(it));
        let change = 100.0 * (advised.node_hours / stock.node_hours - 1.0);
        let cores = |it: &Outcome| grouped(it.core_hours / self.replayed_hours);
        let money = self.monthly_saving().map(|saving| {
            let verb = if saving < 0.0 {
                "costs a further"
            } else {
                "saves"
            };
            format!(" That {verb} {} a month.", self.money(saving))
        });
        format!(
            "With the advised requests and trimtab, the cluster needs {:.0}% {} nodes: {:.1} in place of {:.1}, \
             with {} cores in place of {}.{}",
            change.abs(),
            if change > 0.0 { "more" } else { "fewer" },
            self.mean_nodes(Case::Advised),
            self.mean_nodes(Case::Stock),
            cores(advised),
            cores(stock),
            money.unwrap_or_default()
        )
    }

    pub(super) fn risk(&self) -> String {
        let hot = |case| self.outcome(case).hot_node_hours;
        let over = |case| self.outcome(case).pods_over_memory;
        format!(
            "Nodes are hot (over 90% CPU) for {:.1} hours in all, against {:.1} as it is, and for {:.1} if trimtab is \
             down or in dry run throughout. {:.0} pods pass their memory request, against {:.0}.",
            hot(Case::Advised),
            hot(Case::Stock),
            hot(Case::AdvisedWithoutTrimtab),
            over(Case::Advised),
            over(Case::Stock)
        )
    }

    pub(super) fn method(&self) -> String {
        let seeds = match self.seeds {
            1 => "It ran once.".to_owned(),
            seeds => format!("± is the 95% interval over {seeds} seeds."),
        };
        format!(
            "Requests were fitted on the first {:.1} hours of {}, and the other {:.1} were replayed with a node \
             autoscaler. {seeds} The advice itself draws on all the hours, and requests {:.0}% of the CPU \
             that was replayed.",
            self.fitted_hours,
            self.name,
            self.replayed_hours,
            100.0 * self.cpu_against_replayed
        )
    }

    /// A header, and a row for each case.
    pub(super) fn proof_table(&self) -> Vec<Vec<String>> {
        type Figure = fn(&Outcome) -> f64;
        let columns: [(&str, usize, Figure); 6] = [
            ("node-hours", 0, |it| it.node_hours),
            ("core-hours", 0, |it| it.core_hours),
            ("hot node-hours", 1, |it| it.hot_node_hours),
            ("moves", 0, |it| it.moves),
            ("drained pods", 0, |it| it.drained_pods),
            ("pods over their memory", 0, |it| it.pods_over_memory),
        ];
        let columns = columns.map(|(title, decimals, figure)| Column::new(title, decimals, figure));
        let results = (self.cases.iter()).map(|it| (it.case.label(), &it.mean, it.margin.as_ref()));
        let mut rows = cells(&columns, results);
        rows[0][0] = "requests".into();
        let costs = self
            .cases
            .iter()
            .map(|it| Some(self.money(self.monthly_cost(&it.mean)?)));
        if let Some(costs) = costs.collect::<Option<Vec<_>>>() {
            let column = ["a month".to_owned()].into_iter().chain(costs);
            rows.iter_mut()
                .zip(column)
                .for_each(|(row, cell)| row.push(cell));
        }
        rows
    }

    /// The long table comes first, so that the findings are what stays on the screen. Its cells end in tabs.
    pub fn text(&self, next_step: &NextStep) -> Result<String, fmt::Error> {
        let mut out = CONTAINER_COLUMNS.join("\t") + "\n";
        for row in self.workloads.iter().flat_map(WorkloadAdvice::rows) {
            writeln!(out, "{}", row.map(printable).join("\t"))?;
        }
        writeln!(out, "\n{}", printable(self.saving()))?;
        if !self.is_too_short() {
            let (table, method) = (aligned(&self.proof_table())?, printable(self.method()));
            writeln!(out, "{}\n\n{table}\n{method}", self.risk())?;
        }
        for caveat in self.caveats() {
            writeln!(out, "{}", printable(caveat))?;
        }
        writeln!(
            out,
            "\n{}\n  {}",
            printable(&next_step.purpose),
            printable(&next_step.command)
        )?;
        Ok(out)
    }
}

/// What to run next, and why.
pub struct NextStep {
    pub purpose: String,
    pub command: String,
}
