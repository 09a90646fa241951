//! A client for the two query endpoints of the Prometheus HTTP API.

pub mod clusters;
pub mod confine;
mod credentials;
mod name_hash;
mod node_finder;
pub mod promql;
mod reply;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::stream;
use reqwest::{Certificate, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::credentials::{Credentials, redact};
pub use self::name_hash::NameHash;
pub use self::node_finder::{NodeFinder, NodeLabel, without_port};
use self::promql::Selector;
pub use self::reply::{Series, from_seconds, read_reply};
use super::streamed;
use crate::cluster::Timestamp;
use crate::live::runtime::setting;

/// The Service that the Prometheus Operator creates, in the namespace that its guides use.
const OPERATOR_URL: &str = "http://prometheus-operated.monitoring.svc:9090";
/// This is several times the size of an hour of one series for each of 150,000 pods.
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub url: Option<BaseUrl>,
    #[serde(deserialize_with = "setting::section")]
    pub selector: Selector,
    bearer_token_file: Option<PathBuf>,
    headers_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    allow_partial: bool,
    #[serde(deserialize_with = "setting::period")]
    timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: None,
            selector: Selector::default(),
            bearer_token_file: None,
            headers_file: None,
            ca_file: None,
            allow_partial: false,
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
    selector: Selector,
    credentials: Credentials,
    allow_partial: bool,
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
        if settings.headers_file.is_some() {
            // reqwest would pass headers that it does not know to be secret on to another host.
            http = http.redirect(redirect::Policy::none());
        }
        let base = settings
            .url
            .clone()
            .map_or_else(|| Url::parse(OPERATOR_URL), |url| Ok(url.0))?;
        let prometheus = Self {
            http: http.build()?,
            base,
            selector: settings.selector.clone(),
            credentials: Credentials {
                token_file: settings.bearer_token_file.clone(),
                headers_file: settings.headers_file.clone(),
            },
            allow_partial: settings.allow_partial,
            max_reply_bytes: MAX_REPLY_BYTES,
        };
        prometheus.credentials.headers()?;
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
        form.push(("query", self.selector.restrict(query)));
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/api/v1/{endpoint}",
            self.base.path().trim_end_matches('/')
        ));

        let headers = self.credentials.headers()?;
        let request = self.http.post(url).form(&form).headers(headers.clone());
        // The URL may hold a secret, and errors show on the admin port.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        let query = query.to_owned();
        let (limit, allow_partial) = (self.max_reply_bytes, self.allow_partial);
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
        let read = move |json| read_reply(&query, allow_partial, status, json);
        let series = streamed::parse(body, read).await;
        series.map_err(|cause| anyhow!(redact(format!("{cause:#}"), &self.base, &headers)))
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
}
