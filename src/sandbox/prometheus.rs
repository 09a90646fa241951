//! A real Prometheus that scrapes the sandbox every second.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::background::Background;
use super::exporter::{Exporter, ExtraSeries};
use super::load::earlier;
use super::port::Port;
use super::scratch::write_file;
use super::{Load, Process, Sandbox, tools};

const BACKFILL_STEP: Duration = Duration::from_secs(15);
/// A day then has a sample every two minutes.
const MAX_BACKFILL_SAMPLES: u32 = 720;

/// By default: plain HTTP, no past and no extra series.
#[derive(Default)]
pub struct PrometheusSpec {
    tls: bool,
    past: Duration,
    extra: Option<ExtraSeries>,
    others: Vec<SocketAddr>,
    most_samples: Option<u32>,
}

impl PrometheusSpec {
    /// Serves HTTPS, with a certificate signed by [`Prometheus::ca_file`].
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Starts as if it had been scraping the present load for this long, every 15 seconds.
    pub fn past(mut self, past: Duration) -> Self {
        self.past = past;
        self
    }

    /// Refuses a query that would hold more samples at once.
    pub fn most_samples(mut self, samples: u32) -> Self {
        self.most_samples = Some(samples);
        self
    }

    /// Also scrapes `/metrics` at this address.
    pub fn scrape(mut self, target: SocketAddr) -> Self {
        self.others.push(target);
        self
    }

    /// Adds series, as `name{labels} value` lines, from the time since the oldest sample.
    pub fn extra_series(mut self, series: impl Fn(Duration) -> String + Send + 'static) -> Self {
        self.extra = Some(Box::new(series));
        self
    }
}

/// A running Prometheus. Dropping it stops it.
pub struct Prometheus {
    process: Process,
    _exporter: Background,
    url: String,
    ca_file: PathBuf,
    http: reqwest::Client,
}

impl Sandbox {
    /// Returns once there are two live samples, so that `rate` has an answer.
    pub async fn start_prometheus(&self, spec: PrometheusSpec) -> Result<Prometheus> {
        let target = Arc::new(Mutex::new(Target::new(
            self.load.clone(),
            spec.past,
            spec.extra,
        )));
        let background = Background::start()?;
        let target_addr = serve(&background, target.clone())?;

        let folder = self.scratch.folder("prometheus")?;
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{
                "job_name": "sandbox",
                // Lets one target speak for every node's exporters.
                "honor_labels": true,
                "static_configs": [{"targets": [target_addr]}, {"targets": spec.others}],
            }],
        });
        let config = write_file(&folder, "config.yaml", &config.to_string())?;
        let port = Port::reserve()?;
        // Prometheus drops samples that are more than half a block old.
        let block_seconds = 2 * (spec.past.as_secs() + 3600);
        let mut command = tools::command("prometheus")?;
        command.args([
            format!("--config.file={}", config.display()),
            format!("--web.listen-address={}", port.addr()),
            format!("--storage.tsdb.path={}", folder.join("data").display()),
            format!("--storage.tsdb.min-block-duration={block_seconds}s"),
        ]);
        command.args(
            spec.most_samples
                .map(|most| format!("--query.max-samples={most}")),
        );
        if spec.tls {
            let web = json!({"tls_server_config": {
                "cert_file": self.identity.cert_file,
                "key_file": self.identity.key_file,
            }});
            let web = write_file(&folder, "web.yaml", &web.to_string())?;
            command.arg("--web.config.file").arg(web);
        }

        let scheme = if spec.tls { "https" } else { "http" };
        let prometheus = Prometheus {
            url: format!("{scheme}://{}", port.addr()),
            process: Process::spawn("prometheus", command, &folder, vec![port])?,
            _exporter: background,
            ca_file: self.identity.ca_file.clone(),
            http: self.identity.http_client()?,
        };
        if target.lock().past.is_some() {
            prometheus.wait_for("sandbox_past").await?;
            target.lock().past = None;
        }
        prometheus
            .wait_for("count_over_time(sandbox_live[1m]) > 1")
            .await?;
        Ok(prometheus)
    }
}

impl Prometheus {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn ca_file(&self) -> &Path {
        &self.ca_file
    }

    /// Kills it: connections are refused from here on.
    pub fn stop(&mut self) {
        self.process.kill();
    }

    /// The labels and value of each series in the result of an instant query.
    pub async fn query(&self, promql: &str) -> Result<Vec<(BTreeMap<String, String>, f64)>> {
        let request = self.http.get(format!("{}/api/v1/query", self.url));
        let reply: Value = request
            .query(&[("query", promql)])
            .send()
            .await?
            .json()
            .await?;
        ensure!(
            reply["data"]["resultType"] == "vector",
            "{promql} gave {reply}"
        );
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series
            .map(|series| {
                let labels = serde_json::from_value(series["metric"].clone())?;
                let value = series["value"][1]
                    .as_str()
                    .context("a series has no value")?;
                Ok((labels, value.parse()?))
            })
            .collect()
    }

    async fn wait_for(&self, promql: &str) -> Result<()> {
        self.process
            .wait_ready(async || {
                if !self.query(promql).await?.is_empty() {
                    return Ok(true);
                }
                // A scrape that fails, say on a malformed extra series, is reported only here.
                let request = self.http.get(format!("{}/api/v1/targets", self.url));
                let reply: Value = request.send().await?.json().await?;
                let error = &reply["data"]["activeTargets"][0]["lastError"];
                anyhow::bail!("no result for {promql}; the last scrape's error is {error}")
            })
            .await
    }
}

/// What Prometheus scrapes.
struct Target {
    load: Load,
    exporter: Exporter,
    /// Every past sample with its timestamp. Served instead of the present until it is stored.
    past: Option<Bytes>,
}

impl Target {
    fn new(load: Load, past: Duration, extra: Option<ExtraSeries>) -> Self {
        let now = Timestamp::now();
        let interval = BACKFILL_STEP.max(past / MAX_BACKFILL_SAMPLES);
        let steps = past.div_duration_f64(interval).ceil() as u32;
        let mut exporter = Exporter::new(earlier(now, interval * steps), extra);
        let past = (steps > 0).then(|| {
            let snapshot = load.reported();
            let mut text = String::new();
            for step in (0..=steps).rev() {
                let time = earlier(now, interval * step);
                let ending = format!(" {}\n", time.as_millisecond());
                text.push_str(&exporter.scrape(&snapshot, time).replace('\n', &ending));
            }
            Bytes::from(text + "sandbox_past 1\n")
        });
        Self {
            load,
            exporter,
            past,
        }
    }

    fn scrape(&mut self) -> Bytes {
        self.past.clone().unwrap_or_else(|| {
            let text = self
                .exporter
                .scrape(&self.load.reported(), Timestamp::now());
            Bytes::from(text + "sandbox_live 1\n")
        })
    }
}

fn serve(background: &Background, target: Arc<Mutex<Target>>) -> Result<SocketAddr> {
    async fn metrics(State(target): State<Arc<Mutex<Target>>>) -> impl IntoResponse {
        let page = target.lock().scrape();
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], page)
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let addr = listener.local_addr()?;
    let router = Router::new()
        .route("/metrics", get(metrics))
        .with_state(target);
    background.spawn("the exporter", async move {
        let server = axum_server::from_tcp(listener)?;
        Ok(server.serve(router.into_make_service()).await?)
    });
    Ok(addr)
}
