//! `trimtab record`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::flags::between;
use super::progress;
use super::{Failure, block_on, load_config, stop_signal};
use crate::flags::duration;
use crate::live::config::Config;
use crate::live::recorder::past::Pull;
use crate::live::recorder::{ContainerSampler, Observer, Recorder};
use crate::live::runtime::{client, telemetry};
use crate::live::sources::prometheus::BaseUrl;
use crate::live::sources::prometheus::promql::Selector;
use crate::sim::scenario::DAY;
use crate::store::bucket::{Bucket, Location};
use crate::store::recording::{Limits, Size, Source, Tally, Writer, to_jiff};

const HOUR: Duration = Duration::from_secs(3600);

/// Record a cluster's nodes, pods, placements and use, live or from Prometheus, for `advise`, `simulate` and `train`
///
/// It only reads, and trimtab need not be installed. The cluster is that of KUBECONFIG or of the
/// pod's account. S3 takes its keys, region and endpoint from the usual AWS_* variables.
#[derive(clap::Args)]
pub struct Args {
    /// A folder or s3://BUCKET/PREFIX. What it holds already is added to
    #[arg(long, short, value_name = "PATH", aliases = ["output", "to"])]
    out: Location,
    /// Pull this much of the past from Prometheus, such as 7d, instead of sampling live
    #[arg(long, value_name = "TIME", value_parser = between(Duration::from_secs(1), 3650 * DAY))]
    since: Option<Duration>,
    /// Stop sampling after this long [default: at Ctrl-C or SIGTERM]
    #[arg(long, value_name = "TIME", alias = "for", conflicts_with = "since", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Between records [default: 1m; with --since 5m, or less for a period below a day]
    #[arg(long, value_name = "TIME", alias = "step", value_parser = between(Duration::from_millis(10), DAY))]
    interval: Option<Duration>,
    /// Take the use from this Prometheus [default: as in --config; live, metrics-server]
    #[arg(long, value_name = "URL", alias = "prometheus-url", value_parser = |text: &str| BaseUrl::try_from(text.to_owned()))]
    prometheus: Option<BaseUrl>,
    /// Label matchers that pick this cluster in a shared Prometheus, such as 'cluster="prod"' [default: as in --config]
    #[arg(long, value_name = "MATCHERS", value_parser = |text: &str| Selector::try_from(text.to_owned()))]
    selector: Option<Selector>,
    /// With --since: go by kube-state-metrics alone, and ask no cluster for constraints
    #[arg(long, requires = "since")]
    no_cluster: bool,
    /// Start a new file after this much recorded time [default: 1h; with --since 24h]
    #[arg(long, value_name = "TIME", value_parser = between(Duration::from_millis(10), 3650 * DAY))]
    rotate_every: Option<Duration>,
    /// Delete the recording's oldest files to stay within this size, such as 2Gi [default: delete nothing]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// The config file of `serve`, for its sections `usage` and `prometheus`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    cluster: super::connection::Cluster,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut config = load_config(args.config.as_deref())?;
    if let Some(url) = &args.prometheus {
        config.measure_by_prometheus(url.clone());
    }
    if let Some(selector) = &args.selector {
        config.prometheus.selector = selector.clone();
    }
    telemetry::start_logging(&telemetry::Settings::for_terminal());
    block_on(async {
        match args.since {
            Some(since) => args.pull(&config, since).await,
            None => args.sample(config).await,
        }
    })
}

impl Args {
    /// Says what is in the recording, even if the run failed.
    fn report(&self, tally: Tally) -> io::Result<()> {
        if tally.deleted > 0 {
            eprintln!(
                "warning: the first {} intervals were deleted again, to stay within --max-size",
                tally.deleted
            );
        }
        if tally.stored > 0 {
            writeln!(
                io::stdout(),
                "Recorded {} intervals in {}.",
                tally.stored,
                self.out
            )?;
        }
        Ok(())
    }

    fn limits(&self, rotate_every: Duration) -> Limits {
        Limits {
            rotate_every: self.rotate_every.unwrap_or(rotate_every),
            max_size: self.max_size,
        }
    }

    async fn sample(&self, mut config: Config) -> Result<(), Failure> {
        let interval = self.interval.unwrap_or(config.recording.interval);
        config.usage.interval = config.usage.interval.min(interval);
        config.usage.backfill = Duration::ZERO;
        let client = client::connect(self.cluster.target())
            .await
            .map_err(Failure::input)?;
        let bucket = Bucket::create(&self.out).map_err(Failure::input)?;
        let sources = config.sources()?;
        let mut containers = ContainerSampler::new(client.clone(), sources.of_usage(&client));
        let observer = Observer::start(client, config.index(), Some(sources)).await?;
        containers.wait_for_manifests().await;
        let signal = stop_signal()?;
        let stop = async {
            tokio::select! {
                () = signal => {}
                () = tokio::time::sleep(self.duration.unwrap_or(Duration::MAX)) => {}
            }
        };
        eprintln!(
            "Recording to {} every {}.",
            self.out,
            humantime::format_duration(interval)
        );
        let recorder = Recorder::new(bucket, interval, self.limits(HOUR));
        let (tally, outcome) = recorder.run_until(&observer, containers, stop).await;
        self.report(tally)?;
        Ok(outcome?)
    }

    async fn pull(&self, config: &Config, since: Duration) -> Result<(), Failure> {
        let step = self.interval.unwrap_or(Duration::from_secs(match since {
            long if long >= DAY => 300,
            long if long >= HOUR => 60,
            _ => 15,
        }));
        let prepare = || {
            ensure!(
                step.subsec_nanos() == 0,
                "with --since, --interval must be whole seconds"
            );
            let prometheus = config.prometheus()?;
            let prometheus = prometheus
                .context("--since needs --prometheus URL, or prometheus.url in --config")?;
            Ok((prometheus, Bucket::create(&self.out)?))
        };
        let (prometheus, bucket) = prepare().map_err(Failure::input)?;
        let pull = Pull {
            prometheus,
            queries: &config.usage.queries,
            observer: self.observer(config).await?,
            since,
            step,
        };
        let mut writer = Writer::new(bucket, Source::Prometheus, step, self.limits(DAY));
        let bar = progress::bar(since.as_secs() as usize);
        let pulled = pull
            .run(&mut writer, |covered| bar.inc(covered.as_secs()))
            .await;
        drop(bar);
        self.report(writer.tally())?;
        let pulled = pulled?;
        for warning in &pulled.warnings {
            eprintln!("warning: {warning}");
        }
        let first = pulled.first.ok_or_else(|| {
            let (what, source) = match pulled.without_pods {
                0 => ("use of any known node", "node-exporter's or cAdvisor's"),
                _ => ("pod", "cAdvisor's"),
            };
            Failure::input(anyhow!(
                "Prometheus has no {what} in that period; it needs {source} series, or usage.queries in --config"
            ))
        })?;
        eprintln!(
            "The first interval that Prometheus had is at {}.",
            to_jiff(first)
        );
        Ok(())
    }

    async fn observer(&self, config: &Config) -> Result<Option<Observer>> {
        if self.no_cluster {
            return Ok(None);
        }
        let client = match client::connect(self.cluster.target()).await {
            Err(cause) if self.cluster.target().is_explicit() => return Err(cause),
            other => other,
        };
        let Ok(client) = client else {
            eprintln!(
                "warning: KUBECONFIG names no cluster, so there is only kube-state-metrics to go by"
            );
            return Ok(None);
        };
        let observer = Observer::start(client, config.index(), None).await;
        observer
            .context("cannot ask the cluster for constraints; --no-cluster does without")
            .map(Some)
    }
}
