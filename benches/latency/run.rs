//! One run: the services alone, and then beside a draw's neighbours.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, fs, iter};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::ResourceExt;
use rand::SeedableRng;
use rand_distr::{Distribution, Exp};
use rand_pcg::Pcg64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, interval_at};

use crate::draw::{Draw, TRACE_STEP};
use crate::harness::{App, Burn, Cluster, ClusterSpec, CpuLimit, Node, Traffic, is_ready};
use crate::install::attach_on_control_plane;
use crate::migration::{NAMESPACE, create_namespace};

pub const NODE_MILLICORES: u32 = 300;
pub const CLUSTER: ClusterSpec = ClusterSpec {
    workers: 4,
    cpu: CpuLimit::Quota {
        millicores: NODE_MILLICORES,
    },
    memory_mib: 2048,
    scrape_interval: Duration::from_secs(2),
    controller_flags: &[],
};

const SERVICES: u32 = 4;
const REPLICAS: u32 = 2;
const REQUESTS_PER_SECOND: f64 = 30.0;
const REQUEST_COST: Duration = Duration::from_millis(1);
/// What a replica really uses.
const REPLICA_MILLICORES: u32 = 20;
pub const SERVICES_MILLICORES: u32 = SERVICES * REPLICAS * REPLICA_MILLICORES;

const SPEED_UP: u32 = 30;
pub const STEPS: usize = 24;
const STEP: Duration = Duration::from_secs(TRACE_STEP.as_secs() / SPEED_UP as u64);
const CONTROL: Duration = Duration::from_secs(40);
/// The neighbours hold their first step for this long, while their containers start.
pub const START_UP: Duration = Duration::from_secs(60);
pub const SAMPLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scheduler {
    Stock,
    Trimtab,
}

impl Scheduler {
    pub const BOTH: [Self; 2] = [Self::Stock, Self::Trimtab];
}

impl fmt::Display for Scheduler {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Stock => "stock",
            Self::Trimtab => "trimtab",
        })
    }
}

#[derive(Clone, Copy)]
pub struct RunId {
    pub seed: u64,
    pub scheduler: Scheduler,
}

impl RunId {
    pub fn folder(self, out: &Path) -> PathBuf {
        out.join(format!("{}-{}", self.scheduler, self.seed))
    }
}

#[derive(Deserialize, Serialize)]
pub struct Run {
    pub control: Measurements,
    pub neighbours: Measurements,
}

#[derive(Deserialize, Serialize)]
pub struct Measurements {
    pub requests: Vec<Request>,
    /// For each worker and sample, the share of its quota that its pods used.
    pub utilization: Vec<Vec<f64>>,
    /// The status of each PodMigration that was made meanwhile.
    pub moves: Vec<Value>,
}

#[derive(Deserialize, Serialize)]
pub struct Request {
    pub due: Duration,
    pub latency: Duration,
    pub failure: Option<String>,
}

impl Run {
    const FILE: &str = "run.json";

    pub fn exists(folder: &Path) -> bool {
        folder.join(Self::FILE).exists()
    }

    pub fn read(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(Self::FILE))?)?)
    }
}

/// The shipped rules, with Surge allowed and these times sped up as the trace is. The load's history cannot be.
pub fn rebalancer() -> Value {
    let sped_up = |minutes: u32| format!("{}s", minutes * 60 / SPEED_UP);
    json!({
        "mode": "active",
        "interval": format!("{}s", CLUSTER.scrape_interval.as_secs()),
        "sustain": sped_up(2),
        "minPodAge": sped_up(5),
        "cooldown": sped_up(30),
        "limits": {"perHour": 60 * SPEED_UP},
        "allow": {"surge": true, "surgeReplicated": true},
    })
}

pub async fn measure(cluster: &Cluster, id: RunId, draw: &Draw, folder: &Path) -> Result<()> {
    create_namespace(cluster).await?;
    if id.scheduler == Scheduler::Trimtab {
        let values = json!({"attach": "control-plane", "config": {"rebalancer": rebalancer()}});
        cluster.install(&cluster.chart(values)).await?;
        attach_on_control_plane(cluster).await?;
    }
    let mut probe = Probe::deploy(cluster, id).await?;
    let control = probe.measure(CONTROL).await?;

    let length = START_UP + STEP * STEPS as u32;
    let (neighbours, ()) =
        tokio::try_join!(probe.measure(length), start_neighbours(cluster, draw))?;
    fs::create_dir(folder)?;
    record(cluster, length, folder).await?;
    let run = Run {
        control,
        neighbours,
    };
    Ok(fs::write(
        folder.join(Run::FILE),
        serde_json::to_vec(&run)?,
    )?)
}

async fn start_neighbours(cluster: &Cluster, draw: &Draw) -> Result<()> {
    // The workload takes its start in whole seconds.
    let now = UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed()?.as_secs());
    let start = now + START_UP;
    let deployments = draw.neighbours.iter().enumerate().map(|(number, drawn)| {
        let burn = Burn {
            millicores: drawn.millicores.clone(),
            step: STEP,
            start,
        };
        let app = App {
            request_millicores: drawn.request_millicores,
            burn: Some(burn),
            shutdown_delay: Duration::ZERO,
            ..App::new("default", &format!("neighbour-{number}"))
        };
        app.deployment(1)
    });
    cluster.apply(&Vec::from_iter(deployments)).await?;

    tokio::time::sleep(start.duration_since(SystemTime::now()).unwrap_or_default()).await;
    // A neighbour may have two pods, in a Surge.
    let pods = cluster.pods("app").await?;
    let running = pods.iter().filter(|pod| is_ready(pod));
    let running = BTreeSet::from_iter(running.map(|pod| &pod.labels()["app"])).len();
    let wanted = draw.neighbours.len() + SERVICES as usize;
    ensure!(
        running == wanted,
        "only {running} of {wanted} workloads run when the trace starts"
    );
    Ok(())
}

/// Saves what Prometheus saw of the last `length`, as a user would.
async fn record(cluster: &Cluster, length: Duration, folder: &Path) -> Result<()> {
    let config = cluster.usage_config().to_string();
    fs::write(cluster.dir().join("trimtab.yaml"), config)?;
    let (since, interval) = (length.as_secs(), STEP.as_secs());
    let flags = format!("--since={since}s --interval={interval}s --config=trimtab.yaml");
    cluster
        .trimtab(&format!("record {flags} --out=recording"))
        .await?;
    fs::create_dir(folder.join("recording"))?;
    for file in fs::read_dir(cluster.dir().join("recording"))? {
        let file = file?;
        fs::copy(file.path(), folder.join("recording").join(file.file_name()))?;
    }
    Ok(())
}

/// The services, and the client that calls them.
struct Probe<'a> {
    cluster: &'a Cluster,
    id: RunId,
    addresses: Vec<SocketAddr>,
    earlier_moves: Vec<Value>,
}

impl<'a> Probe<'a> {
    async fn deploy(cluster: &'a Cluster, id: RunId) -> Result<Self> {
        let apps = Vec::from_iter((0..SERVICES).map(|number| App {
            request_millicores: REPLICA_MILLICORES,
            request_cost: REQUEST_COST,
            shutdown_delay: Duration::ZERO,
            pre_stop: Some(Duration::from_secs(5)),
            ..App::new(NAMESPACE, &format!("service-{number}"))
        }));
        let deployments = apps.iter().map(|app| app.deployment(REPLICAS as usize));
        cluster.apply(&Vec::from_iter(deployments)).await?;
        cluster
            .ready_pods("app", (SERVICES * REPLICAS) as usize)
            .await?;
        let addresses = apps.iter().map(|app| cluster.expose(app));
        Ok(Self {
            cluster,
            id,
            addresses: try_join_all(addresses).await?,
            earlier_moves: Vec::new(),
        })
    }

    async fn measure(&mut self, length: Duration) -> Result<Measurements> {
        let gaps = Exp::new(REQUESTS_PER_SECOND)?;
        let clients = self.addresses.iter().zip(0..).map(|(&address, number)| {
            // Both schedulers of a draw get the same arrivals.
            let mut rng = Pcg64::seed_from_u64(self.id.seed * u64::from(SERVICES) + number);
            let gap = move || Duration::from_secs_f64(gaps.sample(&mut rng));
            Traffic::start(address, iter::repeat_with(gap))
        });
        let clients = Vec::from_iter(clients);
        let workers = self.cluster.workers().iter();
        let utilization = workers.map(|node| sample_utilization(node, length));
        let utilization = try_join_all(utilization).await?;
        let responses = try_join_all(clients.into_iter().map(Traffic::stop));
        let requests = responses.await?.into_iter().flatten().map(|it| Request {
            due: it.due,
            latency: it.latency,
            failure: it.pod.err().map(|cause| format!("{cause:#}")),
        });
        Ok(Measurements {
            requests: requests.collect(),
            utilization,
            moves: self.new_moves().await?,
        })
    }

    async fn new_moves(&mut self) -> Result<Vec<Value>> {
        if self.id.scheduler == Scheduler::Stock {
            return Ok(Vec::new());
        }
        let get = "get podmigrations --all-namespaces --output=json";
        let list: Value = serde_json::from_str(&self.cluster.kubectl(get).await?)?;
        let mut statuses = Vec::new();
        for item in list["items"].as_array().context("the list has no items")? {
            let uid = &item["metadata"]["uid"];
            if !self.earlier_moves.contains(uid) {
                self.earlier_moves.push(uid.clone());
                statuses.push(item["status"].clone());
            }
        }
        Ok(statuses)
    }
}

async fn sample_utilization(node: &Node, length: Duration) -> Result<Vec<f64>> {
    let mut last = (Instant::now(), node.pods_cpu_time()?);
    let mut ticks = interval_at(last.0 + SAMPLE_EVERY, SAMPLE_EVERY);
    let mut shares = Vec::new();
    for _ in 0..length.div_duration_f64(SAMPLE_EVERY) as usize {
        ticks.tick().await;
        let now = (Instant::now(), node.pods_cpu_time()?);
        let cores = (now.1 - last.1).div_duration_f64(now.0 - last.0);
        shares.push(cores * 1000.0 / f64::from(NODE_MILLICORES));
        last = now;
    }
    Ok(shares)
}
