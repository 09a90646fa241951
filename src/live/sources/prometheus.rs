//! A client for the two query endpoints of the Prometheus HTTP API.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::stream;
use reqwest::{Certificate, StatusCode, Url};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::streamed;
use crate::cluster::{Cluster, Name, NodeId, Timestamp};
use crate::live::runtime::setting;

/// The Service that the Prometheus Operator creates, in the namespace that its guides use.
const OPERATOR_URL: &str = "http://prometheus-operated.monitoring.svc:9090";
/// This is several times the size of an hour of one series for each of 150,000 pods.
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub url: Option<BaseUrl>,
    bearer_token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "setting::period")]
    timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: None,
            bearer_token_file: None,
            ca_file: None,
            timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct BaseUrl(Url);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self)
            .ok_or("expected a URL that starts with http:// or https://")
    }
}

#[derive(Debug, Deserialize)]
pub struct Series {
    #[serde(rename = "metric")]
    labels: BTreeMap<String, String>,
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl Series {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    /// Values may be NaN, and an instant query's time is its own, not the sample's.
    pub fn points(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        let points = self.value.iter().chain(&self.values);
        points.map(|(seconds, value)| (from_seconds(*seconds), value.parse().unwrap_or(f64::NAN)))
    }

    /// The value of an instant query, if it is a finite number and not negative.
    pub fn amount(&self) -> Option<f64> {
        self.points()
            .next()
            .map(|(_, value)| value)
            .filter(|value| value.is_finite() && *value >= 0.0)
    }
}

pub fn from_seconds(since_epoch: f64) -> Timestamp {
    Timestamp::from_millis((since_epoch * 1000.0).round() as i64)
}

#[derive(Deserialize)]
struct Reply<T> {
    data: Option<Data<T>>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data<T> {
    result: Vec<T>,
}

#[derive(Clone, Copy)]
pub enum When {
    /// The query is evaluated at the present time by Prometheus's clock.
    Now,
    At(Timestamp),
    Range {
        start: Timestamp,
        end: Timestamp,
        step: Duration,
    },
}

#[derive(Clone)]
pub struct Prometheus {
    http: reqwest::Client,
    base: Url,
    token_file: Option<PathBuf>,
    max_reply_bytes: usize,
}

impl Prometheus {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut http = reqwest::Client::builder().timeout(settings.timeout);
        if let Some(path) = &settings.ca_file {
            let read = || {
                let certificates = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
                ensure!(!certificates.is_empty(), "it holds no PEM certificate");
                Ok(certificates)
            };
            http = http.tls_certs_only(
                read().with_context(|| format!("prometheus.caFile: {}", path.display()))?,
            );
        }
        let base = settings
            .url
            .clone()
            .map_or_else(|| Url::parse(OPERATOR_URL), |url| Ok(url.0))?;
        let prometheus = Self {
            http: http.build()?,
            base,
            token_file: settings.bearer_token_file.clone(),
            max_reply_bytes: MAX_REPLY_BYTES,
        };
        prometheus.token()?;
        Ok(prometheus)
    }

    pub fn with_reply_limit(self, max_reply_bytes: usize) -> Self {
        Self {
            max_reply_bytes,
            ..self
        }
    }

    pub async fn query(&self, query: &str, when: When) -> Result<Vec<Series>> {
        self.query_as(query, when).await
    }

    /// Converts each series to a `T` as it arrives, for a reply that would take too much memory as `Series`.
    pub async fn query_as<T: DeserializeOwned + Send + 'static>(
        &self,
        query: &str,
        when: When,
    ) -> Result<Vec<T>> {
        let seconds = |time: Timestamp| (time.millis() as f64 / 1000.0).to_string();
        let (endpoint, mut form) = match when {
            When::Now => ("query", Vec::new()),
            When::At(time) => ("query", vec![("time", seconds(time))]),
            When::Range { start, end, step } => (
                "query_range",
                vec![
                    ("start", seconds(start)),
                    ("end", seconds(end)),
                    ("step", step.as_secs().to_string()),
                ],
            ),
        };
        form.push(("query", query.to_owned()));
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/api/v1/{endpoint}",
            self.base.path().trim_end_matches('/')
        ));

        let mut request = self.http.post(url).form(&form);
        if let Some(token) = self.token()? {
            request = request.bearer_auth(token);
        }
        // The URL may hold a secret, and errors show on the admin port.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        let query = query.to_owned();
        let limit = self.max_reply_bytes;
        let body = stream::try_unfold((response, 0), move |(mut response, before)| async move {
            let Some(chunk) = response
                .chunk()
                .await
                .map_err(reqwest::Error::without_url)?
            else {
                return Ok(None);
            };
            let received = before + chunk.len();
            ensure!(
                received <= limit,
                "Prometheus's answer is over the limit of {}",
                indicatif::BinaryBytes(limit as u64)
            );
            Ok(Some((chunk.into(), (response, received))))
        });
        streamed::parse(body, move |json| read_reply(&query, status, json)).await
    }

    /// Returns Prometheus's time. If its clock is ahead, a query at our time would pass old samples off as new.
    pub async fn clock(&self) -> Result<Timestamp> {
        let series = self.query("vector(1)", When::Now).await?;
        let (at, _) = series
            .iter()
            .flat_map(Series::points)
            .next()
            .context("Prometheus gave no value for vector(1)")?;
        Ok(at)
    }

    /// The file is read for each request, because projected tokens rotate.
    fn token(&self) -> Result<Option<String>> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path)
                .with_context(|| format!("prometheus.bearerTokenFile: {}", path.display()))
        };
        Ok(self
            .token_file
            .as_ref()
            .map(read)
            .transpose()?
            .map(|token| token.trim().to_owned()))
    }
}

pub fn read_reply<T: DeserializeOwned>(
    query: &str,
    status: StatusCode,
    body: impl Read,
) -> Result<Vec<T>> {
    let reply: Reply<T> = serde_json::from_reader(body)
        .with_context(|| format!("Prometheus answered {status} with no list of series"))?;
    for warning in reply.warnings {
        warn!(query, warning, "Prometheus returned a warning");
    }
    match reply.data {
        Some(data) if status.is_success() => Ok(data.result),
        _ => bail!(
            "Prometheus answered {status}: {}",
            reply.error.unwrap_or_default()
        ),
    }
}

/// Finds a node by a label's value: its name or one of its addresses, with or without a port.
pub struct NodeFinder(FxHashMap<Name, NodeId>);

impl NodeFinder {
    pub fn new(cluster: &Cluster) -> Self {
        let addresses = cluster.nodes().flat_map(|(id, node)| {
            node.spec()
                .addresses
                .iter()
                .map(move |address| (address.clone(), id))
        });
        // Names are inserted last, so that a node's name wins over another's address.
        Self(
            addresses
                .chain(
                    cluster
                        .nodes()
                        .map(|(id, node)| (node.spec().name.clone(), id)),
                )
                .collect(),
        )
    }

    pub fn find(&self, value: &str) -> Option<NodeId> {
        let by_host = || self.0.get(without_port(value)?);
        self.0.get(value).or_else(by_host).copied()
    }
}

/// Returns the host of `host:port` or `[host]:port`.
pub fn without_port(address: &str) -> Option<&str> {
    Some(address.rsplit_once(':')?.0.trim_matches(['[', ']']))
}
