//! Request traces: each service's requests a second over time.

use std::io::BufRead;
use std::path::Path;
use std::time::Duration;

use super::input::{ExpansionBudget, decode};
use super::trace::cells::{Notation, quoted};
use super::trace::resample::{Sample, Samples, Value, mean_of};
use super::trace::table::{Row, Table};
use super::trace::{ParseError, TraceError, read_file};

const COLUMNS: [&str; 3] = ["timestamp", "service", "rate"];
const MAX_RATE: f64 = 1e12;

#[derive(Debug, PartialEq)]
pub struct Requests {
    /// Continuous series with one value per step, sorted by service and then by time.
    pub series: Vec<Vec<f32>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Rate(f32);

impl Value for Rate {
    const SUBJECT: &str = "service";

    fn mean(samples: &[Sample<Self>]) -> Self {
        Self(mean_of(samples, |rate| rate.0))
    }
}

impl Requests {
    /// Reads a plain or gzipped CSV file.
    pub fn read(path: &Path, step: Duration) -> Result<Self, TraceError> {
        read_file(path, |file| Self::parse(file, step))
    }

    fn parse(input: impl BufRead, step: Duration) -> Result<Self, ParseError> {
        let budget = ExpansionBudget::default();
        let mut table = Table::open(decode(input, &budget)?, COLUMNS)?;
        let (mut notation, mut samples) = (Notation::default(), Samples::default());
        while let Some(Row { line, cells }) = table.next_row()? {
            let [timestamp, service, rate] = cells;
            if rate.is_empty() {
                continue;
            }
            let mut add = || {
                let millis = notation.timestamp(timestamp, line)?;
                let text = String::from_utf8_lossy(rate);
                let value = match notation.quantity(&text, line) {
                    Some(rate) if (0.0..=MAX_RATE).contains(&rate) => Rate(rate as f32),
                    _ => {
                        return Err(format!(
                            "rate {} is not a number of requests a second from 0 to {MAX_RATE:e}",
                            quoted(&text)
                        ));
                    }
                };
                samples.add(
                    service,
                    Sample {
                        millis,
                        value,
                        line,
                    },
                )
            };
            add().map_err(|cause| ParseError::Line { line, cause })?;
        }
        notation.check_consistent()?;
        let plain = |_, rates: Vec<Rate>| rates.into_iter().map(|rate| rate.0).collect();
        let series = samples.resample(step, plain)?;
        Ok(Self { series })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &[u8]) -> Result<Requests, ParseError> {
        Requests::parse(text, Duration::from_secs(15))
    }

    #[test]
    fn rates_hold_between_samples_however_the_file_was_saved() {
        for text in [
            "timestamp,service,rate\n0,web,1.5\n30,web,3\n0,api,7\n",
            "\u{feff}Requests\r\n\r\nRate;Service;Timestamp\r\n3;web;1970-01-01T00:00:30Z\r\n7;api;0\r\n1,5;web;0\r\n1,5;web;0\r\n",
        ] {
            let series = parse(text.as_bytes()).unwrap().series;
            assert_eq!(series, [vec![7.0], vec![1.5, 1.5, 3.0]], "{text:?}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (rows, cause) in [
            ("0,web,-1", "line 2: rate \"-1\""),
            ("0,web,1\n15,web,NaN", "line 3: rate \"NaN\""),
            ("0,,1", "line 2: the service needs a name"),
            (
                "0,web,1\n0,web,2",
                "line 3: service \"web\" has other values",
            ),
            ("", "no rows"),
        ] {
            let text = format!("timestamp,service,rate\n{rows}");
            let message = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn whatever_is_read_is_a_rate(rows in "([0-9]{1,3},[ab]?,[-0-9.,eNa\"]{0,4}\r?\n){0,6}") {
            if let Ok(requests) = parse(format!("timestamp,service,rate\n{rows}").as_bytes()) {
                let mut rates = requests.series.iter().flatten();
                prop_assert!(rates.all(|rate| (0.0..=1e12).contains(rate)));
            }
        }
    }
}
