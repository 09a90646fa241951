//! Runs a ServiceScaler's own queries, for its request rate, latency, queue length and error ratio.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;

use super::status::ConditionError;
use crate::decide::scale::Reading;
use crate::live::api::service_scaler::Queries;
use crate::live::sources::prometheus::confine::NamespaceLabel;
use crate::live::sources::prometheus::{Prometheus, Series, When};

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Rate,
    Latency,
    Queue,
    Errors,
}

/// A signal whose query fails is left out.
#[derive(Clone, Default)]
pub struct Signals {
    rate: Option<f32>,
    latency: Option<f32>,
    queue: Option<f32>,
    errors: Option<f32>,
    /// Names the first query that failed.
    pub error: Option<ConditionError>,
    pub timed_out: bool,
}

/// A ServiceScaler's queries, as they are sent.
pub struct Requests {
    queries: Queries,
    /// The label and the namespace to confine them to.
    confinement: Option<(NamespaceLabel, String)>,
    /// By `Signal`. A query is parsed once.
    confined: [OnceCell<Result<String, String>>; 4],
}

impl Requests {
    pub fn new(queries: &Queries, label: Option<&NamespaceLabel>, namespace: &str) -> Self {
        Self {
            queries: queries.clone(),
            confinement: label.map(|label| (label.clone(), namespace.into())),
            confined: Default::default(),
        }
    }

    pub async fn send(&self, prometheus: Option<&Prometheus>, timeout: Duration) -> Signals {
        let run = async |signal: Signal, name: &str, query: &Option<String>| {
            let Some(query) = query else { return Ok(None) };
            let value = async {
                let prometheus = prometheus.context("trimtab's config has no prometheus.url")?;
                let query = self.confine(signal, query).await?;
                let answer =
                    tokio::time::timeout(timeout, prometheus.query(&query, When::Now)).await;
                signal.value(&answer.with_context(|| format!("no answer within {timeout:?}"))??)
            };
            value.await.with_context(|| format!("queries.{name}"))
        };
        let queries = &self.queries;
        let (rate, latency, queue, errors) = tokio::join!(
            run(Signal::Rate, "rate", &queries.rate),
            run(Signal::Latency, "latency", &queries.latency),
            run(Signal::Queue, "queue", &queries.queue),
            run(Signal::Errors, "errors", &queries.errors),
        );
        let results = [&rate, &latency, &queue, &errors];
        let failures = || results.iter().filter_map(|result| result.as_ref().err());
        let failed = |cause| ConditionError::new("QueryFailed", format!("{cause:#}"));
        Signals {
            error: failures().next().map(failed),
            timed_out: failures().any(|cause| cause.is::<Elapsed>()),
            rate: rate.unwrap_or_default(),
            latency: latency.unwrap_or_default(),
            queue: queue.unwrap_or_default(),
            errors: errors.unwrap_or_default(),
        }
    }

    async fn confine(&self, signal: Signal, query: &str) -> Result<String> {
        let (query, Some((label, namespace))) = (query.to_owned(), self.confinement.clone()) else {
            return Ok(query.into());
        };
        let confine = move || {
            label
                .confine(&query, &namespace)
                .map_err(|it| it.to_string())
        };
        let confined = self.confined[signal as usize].get_or_try_init(|| spawn_blocking(confine));
        confined.await?.clone().map_err(|cause| anyhow!(cause))
    }
}

impl Signals {
    pub fn failed(error: ConditionError) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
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
