//! The files that describe a network: a matrix of round trips, and a graph of traffic.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::input::{ExpansionBudget, abridged, decode};

const MAX_TEXT_MIB: u64 = 256;
/// A scenario has no more nodes than this.
const MAX_SITES: usize = 10_000;
const MAX_EDGES: usize = 1_000_000;
const MAX_ROUND_TRIP_MS: f32 = 60_000.0;
const MAX_TRAFFIC: f32 = 1e15;

/// Milliseconds between sites. Square, and not empty.
#[derive(Debug, PartialEq)]
pub struct RoundTrips(pub Vec<Vec<f32>>);

/// The weight of each edge of a graph.
#[derive(Debug, PartialEq)]
pub struct Traffic(pub Vec<f32>);

impl RoundTrips {
    pub fn read(path: &Path) -> Result<Self> {
        parse_file(path, Self::parse)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut rows = Vec::new();
        for (index, line) in text
            .split(['\n', '\r'])
            .filter(|line| !line.trim().is_empty())
            .enumerate()
        {
            // Beside another separator, a comma can only be a decimal mark.
            let line = if line.contains(['\t', ';']) {
                line.replace(',', ".")
            } else {
                line.to_owned()
            };
            let cells = line
                .split(['\t', ' ', ',', ';'])
                .filter(|cell| !cell.is_empty());
            let millis = |cell: &str| {
                let value = cell
                    .trim_matches('"')
                    .parse()
                    .ok()
                    .filter(|value| (0.0..=MAX_ROUND_TRIP_MS).contains(value));
                value.with_context(|| {
                    format!(
                        "row {}: {:?} is not a round trip in milliseconds",
                        index + 1,
                        cell.chars().take(32).collect::<String>()
                    )
                })
            };
            let row: Box<[_]> = cells
                .take(MAX_SITES + 1)
                .map(millis)
                .collect::<Result<_>>()?;
            ensure!(
                row.len() <= MAX_SITES && (row.is_empty() || rows.len() < MAX_SITES),
                "row {}: more than the limit of {MAX_SITES} sites",
                index + 1
            );
            if !row.is_empty() {
                rows.push(row.into_vec());
            }
        }
        ensure!(!rows.is_empty(), "there are no round trips");
        if let Some(index) = rows.iter().position(|row| row.len() != rows.len()) {
            bail!(
                "row {} has {} values, but a square matrix of {} rows needs as many",
                index + 1,
                rows[index].len(),
                rows.len()
            );
        }
        Ok(Self(rows))
    }
}

impl Traffic {
    pub fn read(path: &Path) -> Result<Self> {
        parse_file(path, Self::parse)
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Graph {
            traffic_list: Vec<Edge>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Edge {
            traffic: f32,
        }
        let graph: Graph = serde_json::from_str(text)
            .map_err(|cause| anyhow!(abridged(cause)))
            .context(r#"expected JSON such as {"TrafficList": [{"Traffic": 0.5}]}"#)?;
        ensure!(
            graph.traffic_list.len() <= MAX_EDGES,
            "TrafficList has more than the limit of {MAX_EDGES} edges"
        );
        let weights: Vec<_> = graph.traffic_list.iter().map(|edge| edge.traffic).collect();
        ensure!(
            weights
                .iter()
                .all(|weight| (0.0..=MAX_TRAFFIC).contains(weight)),
            "Traffic must be from 0 to {MAX_TRAFFIC:e}"
        );
        ensure!(
            weights.iter().any(|&weight| weight > 0.0),
            "TrafficList has no traffic"
        );
        Ok(Self(weights))
    }
}

fn parse_file<T>(path: &Path, parse: fn(&str) -> Result<T>) -> Result<T> {
    let read = || {
        let (mut text, limit) = (String::new(), MAX_TEXT_MIB << 20);
        let file = std::io::BufReader::new(std::fs::File::open(path)?);
        decode(file, &ExpansionBudget::default())?
            .take(limit)
            .read_to_string(&mut text)?;
        ensure!(
            (text.len() as u64) < limit,
            "it is larger than the limit of {MAX_TEXT_MIB} MiB"
        );
        parse(&text)
    };
    read().with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_reads_alike_whatever_its_separators() {
        for text in [
            "0\t1.5\n2\t0\n",
            "0,1.5\r\n\r\n2,0",
            "0;1,5\n2;0",
            "0 1.5\r2 0",
        ] {
            assert_eq!(RoundTrips::parse(text).unwrap().0, [[0.0, 1.5], [2.0, 0.0]]);
        }
    }

    #[test]
    fn faults_are_named() {
        for (text, cause) in [
            ("", "no round trips"),
            ("0 1\n1", "row 2 has 1"),
            ("0 -1\n1 0", "\"-1\""),
            ("NaN", "\"NaN\""),
            (&"0\n".repeat(MAX_SITES + 1), "limit of 10000 sites"),
            (&"0 ".repeat(MAX_SITES + 1), "limit of 10000 sites"),
        ] {
            assert!(
                RoundTrips::parse(text)
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
        }
        for text in [
            "a,b",
            r#"{"TrafficList": []}"#,
            r#"{"TrafficList": [{"Traffic": -1}]}"#,
        ] {
            assert!(Traffic::parse(text).is_err());
        }
    }
}
