//! A ServiceScaler's own queries.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::status::Problem;
use crate::decide::scale::Reading;
use crate::live::api::service_scaler::Queries;
use crate::live::sources::prometheus::{Prometheus, Series, When};

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Rate,
    Latency,
    Queue,
    Errors,
}

/// One that fails is left out, and the first failure is the problem.
#[derive(Default)]
pub struct Signals {
    values: [Option<f32>; 4],
    pub problem: Option<Problem>,
}

impl Signals {
    pub async fn query(
        prometheus: Option<&Prometheus>,
        queries: &Queries,
        timeout: Duration,
    ) -> Self {
        let ask = async |signal: Signal, name: &str, query: &Option<String>| {
            let Some(query) = query else { return Ok(None) };
            let value = async {
                let prometheus = prometheus.context("trimtab's config has no prometheus.url")?;
                let answer =
                    tokio::time::timeout(timeout, prometheus.query(query, When::Now)).await;
                signal.value(&answer.with_context(|| format!("no answer within {timeout:?}"))??)
            };
            value.await.with_context(|| format!("queries.{name}"))
        };
        let answers: [Result<_>; 4] = tokio::join!(
            ask(Signal::Rate, "rate", &queries.rate),
            ask(Signal::Latency, "latency", &queries.latency),
            ask(Signal::Queue, "queue", &queries.queue),
            ask(Signal::Errors, "errors", &queries.errors),
        )
        .into();
        let failure = answers.iter().find_map(|answer| answer.as_ref().err());
        Self {
            problem: failure.map(|cause| Problem::new("QueryFailed", format!("{cause:#}"))),
            values: answers.map(|answer| answer.ok().flatten()),
        }
    }

    pub fn add_to(&self, reading: Reading) -> Reading {
        let [rate, latency, queue, errors] = self.values;
        Reading {
            rate,
            latency,
            queue,
            errors,
            ..reading
        }
    }
}

impl Signal {
    fn value(self, series: &[Series]) -> Result<Option<f32>> {
        let value = match series {
            [one] => one.points().next().context("it gives no value")?.1,
            // A counter of errors often has no series until the first.
            [] if self == Self::Errors => 0.0,
            [] => bail!("it matches no series"),
            many => bail!("it gives {} series; sum them to one", many.len()),
        };
        // A ratio of no requests.
        if value.is_nan() && matches!(self, Self::Latency | Self::Errors) {
            return Ok(None);
        }
        let most = match self {
            Self::Rate | Self::Queue => 1e12,
            Self::Latency => 86_400.0,
            Self::Errors => 1.0,
        };
        ensure!(
            (0.0..=most).contains(&value),
            "{value} is not a number from 0 to {most}"
        );
        Ok(Some(value as f32))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(signal: Signal, values: &[&str]) -> Result<Option<f32>, String> {
        let series =
            |value| serde_json::from_value(json!({"metric": {}, "value": [0, value]})).unwrap();
        let series: Vec<_> = values.iter().map(series).collect();
        signal.value(&series).map_err(|cause| cause.to_string())
    }

    #[test]
    fn a_quiet_service_is_no_fault_and_a_wrong_answer_is_one() {
        assert_eq!(value(Signal::Rate, &["2.5"]), Ok(Some(2.5)));
        assert_eq!(value(Signal::Latency, &["NaN"]), Ok(None));
        assert_eq!(value(Signal::Errors, &[]), Ok(Some(0.0)));
        for (signal, values, cause) in [
            (Signal::Rate, &[][..], "no series"),
            (Signal::Rate, &["1", "2"], "2 series"),
            (Signal::Rate, &["NaN"], "NaN is not"),
            (Signal::Queue, &["-1"], "-1 is not"),
            (Signal::Latency, &["+Inf"], "inf is not"),
            (Signal::Errors, &["5"], "from 0 to 1"),
        ] {
            assert!(
                value(signal, values).unwrap_err().contains(cause),
                "{cause}"
            );
        }
    }
}
