//! Runs a ServiceScaler's own queries, for its request rate, latency, queue length and error ratio.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::status::ConditionError;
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

/// A signal whose query fails is left out.
#[derive(Default)]
pub struct Signals {
    rate: Option<f32>,
    latency: Option<f32>,
    queue: Option<f32>,
    errors: Option<f32>,
    /// Names the first query that failed.
    pub error: Option<ConditionError>,
}

impl Signals {
    pub async fn query(
        prometheus: Option<&Prometheus>,
        queries: &Queries,
        timeout: Duration,
    ) -> Self {
        let run = async |signal: Signal, name: &str, query: &Option<String>| {
            let Some(query) = query else { return Ok(None) };
            let value = async {
                let prometheus = prometheus.context("trimtab's config has no prometheus.url")?;
                let answer =
                    tokio::time::timeout(timeout, prometheus.query(query, When::Now)).await;
                signal.value(&answer.with_context(|| format!("no answer within {timeout:?}"))??)
            };
            value.await.with_context(|| format!("queries.{name}"))
        };
        let (rate, latency, queue, errors) = tokio::join!(
            run(Signal::Rate, "rate", &queries.rate),
            run(Signal::Latency, "latency", &queries.latency),
            run(Signal::Queue, "queue", &queries.queue),
            run(Signal::Errors, "errors", &queries.errors),
        );
        let failure = [&rate, &latency, &queue, &errors]
            .into_iter()
            .find_map(|result| result.as_ref().err());
        Self {
            error: failure.map(|cause| ConditionError::new("QueryFailed", format!("{cause:#}"))),
            rate: rate.unwrap_or_default(),
            latency: latency.unwrap_or_default(),
            queue: queue.unwrap_or_default(),
            errors: errors.unwrap_or_default(),
        }
    }

    pub fn add_to(&self, reading: Reading) -> Reading {
        Reading {
            rate: self.rate,
            latency: self.latency,
            queue: self.queue,
            errors: self.errors,
            ..reading
        }
    }
}

impl Signal {
    fn value(self, series: &[Series]) -> Result<Option<f32>> {
        let value = match series {
            [one] => one.points().next().context("it gives no value")?.1,
            // A counter of errors often has no series until the first error.
            [] if self == Self::Errors => 0.0,
            [] => bail!("it matches no series"),
            many => bail!("it gives {} series; sum them to one", many.len()),
        };
        // These are ratios, which are NaN while there are no requests.
        if value.is_nan() && matches!(self, Self::Latency | Self::Errors) {
            return Ok(None);
        }
        let max = match self {
            Self::Rate | Self::Queue => 1e12,
            Self::Latency => 86_400.0,
            Self::Errors => 1.0,
        };
        ensure!(
            (0.0..=max).contains(&value),
            "{value} is not a number from 0 to {max}"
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
