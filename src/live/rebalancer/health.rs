//! Whether a workload suffered from its move, by the operator's own queries.

use std::ops::Range;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::cluster::{Timestamp, WorkloadKey};
use crate::decide::place::Fraction;
use crate::live::sources::prometheus::{Prometheus, Series, When};

/// An error ratio has to rise by this much too, so that one error against none is no regression.
const MIN_ERROR_RISE: f64 = 0.01;

/// Queries in which `$namespace` and `$workload` stand for the moved workload.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Health {
    latency_query: String,
    error_query: String,
    tolerance: Fraction,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            latency_query: String::new(),
            error_query: String::new(),
            tolerance: Fraction::percent(25),
        }
    }
}

impl Health {
    pub fn is_configured(&self) -> bool {
        !self.latency_query.is_empty() || !self.error_query.is_empty()
    }
}

pub struct HealthCheck {
    settings: Health,
    prometheus: Option<Prometheus>,
}

impl HealthCheck {
    pub fn new(settings: Health, prometheus: Option<Prometheus>) -> Self {
        Self {
            settings,
            prometheus,
        }
    }

    /// Describes what got worse from the start of the period to its end. A figure that is missing proves nothing.
    pub async fn regression(
        &self,
        workload: &WorkloadKey,
        period: &Range<Timestamp>,
    ) -> Result<Option<String>> {
        let latency = self.rise(
            "latency",
            &self.settings.latency_query,
            0.0,
            workload,
            period,
        );
        let errors = self.rise(
            "error ratio",
            &self.settings.error_query,
            MIN_ERROR_RISE,
            workload,
            period,
        );
        // One query's error must not hide what the other has found.
        match tokio::join!(latency, errors) {
            (Ok(Some(regression)), _) | (_, Ok(Some(regression))) => Ok(Some(regression)),
            (latency, errors) => latency.and(errors),
        }
    }

    async fn rise(
        &self,
        figure: &str,
        query: &str,
        min_rise: f64,
        workload: &WorkloadKey,
        period: &Range<Timestamp>,
    ) -> Result<Option<String>> {
        let (Some(prometheus), false) = (&self.prometheus, query.is_empty()) else {
            return Ok(None);
        };
        let query = fill_in(query, workload.name.namespace(), workload.name.name());
        let (before, after) = tokio::try_join!(
            worst(prometheus, &query, period.start),
            worst(prometheus, &query, period.end)
        )
        .with_context(|| format!("rebalancer.health, {figure}"))?;
        let factor = f64::from(1.0 + self.settings.tolerance.get());
        let risen = before
            .zip(after)
            .filter(|&(before, after)| after > before * factor + min_rise);
        Ok(risen.map(|(before, after)| {
            format!("the {figure} of {workload} rose from {before:.4} to {after:.4}")
        }))
    }
}

async fn worst(prometheus: &Prometheus, query: &str, at: Timestamp) -> Result<Option<f64>> {
    let series = prometheus.query(query, When::At(at)).await?;
    Ok(series.iter().filter_map(Series::amount).reduce(f64::max))
}

/// An owner's name is whatever a pod's author wrote, so it must not be able to leave its quotes.
fn fill_in(query: &str, namespace: &str, workload: &str) -> String {
    let tame = |name: &str| {
        name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.' | ':'),
            "_",
        )
    };
    query
        .replace("$namespace", &tame(namespace))
        .replace("$workload", &tame(workload))
}

#[test]
fn a_name_stays_inside_its_quotes() {
    let filled = fill_in(
        r#"p99{ns="$namespace",app="$workload"}"#,
        "shop",
        r#"a"} or up{b="\"#,
    );
    assert_eq!(filled, r#"p99{ns="shop",app="a___or_up_b___"}"#);
}
