//! A report's table, with one row per policy and one column per metric.

use std::fmt::{self, Display, Write};

pub struct Column<F> {
    title: &'static str,
    decimals: usize,
    metric: fn(&F) -> f64,
}

impl<F> Column<F> {
    pub const fn new(title: &'static str, decimals: usize, metric: fn(&F) -> f64) -> Self {
        Self {
            title,
            decimals,
            metric,
        }
    }

    fn cell(&self, means: &F, margins: Option<&F>) -> String {
        let (mean, decimals) = ((self.metric)(means), self.decimals);
        match margins.map(self.metric) {
            Some(margin) => format!("{mean:.decimals$} ±{margin:.decimals$}"),
            None => format!("{mean:.decimals$}"),
        }
    }
}

/// The header, then a row for each policy with its means and their margins.
pub fn cells<'a, F: 'a>(
    columns: &[Column<F>],
    results: impl Iterator<Item = (impl Display, &'a F, Option<&'a F>)>,
) -> Vec<Vec<String>> {
    let mut header = vec!["policy".to_owned()];
    header.extend(columns.iter().map(|column| column.title.to_owned()));
    let mut rows = vec![header];
    for (policy, means, margins) in results {
        let mut row = vec![policy.to_string()];
        row.extend(columns.iter().map(|column| column.cell(means, margins)));
        rows.push(row);
    }
    rows
}

/// Aligns the first column to the left and the others to the right.
pub fn aligned(rows: &[Vec<String>]) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0)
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
