//! The same Deployments, placed first by the stock scheduler and then with trimtab.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand_pcg::Pcg64;

use crate::cluster::Usage;
use crate::sandbox::{self, GIB, NodeSpec, Sandbox, SchedulerSpec, Workload, wait_until};
use crate::sim::generator::lognormal;
use crate::sim::metrics::RunMetrics;
use crate::store::trace::Trace;

pub const NODES: usize = 8;
pub const CORES: u32 = 8;
const MEMORY: u64 = 32 * GIB;
const DEPLOYMENTS: usize = 32;
const REPLICAS: u32 = 2;
pub const PODS: usize = DEPLOYMENTS * REPLICAS as usize;
/// Mean use, requests and their mismatch are those of the simulator's `bursty`.
const MEAN_USE: f32 = 0.55;
const REQUESTED: f32 = 0.75;
const REQUEST_ERROR: f32 = 0.7;
/// Each side is watched for this many steps of the trace, one a second.
const STEPS: usize = 8;
const STEP: Duration = Duration::from_secs(1);
/// The default interval suits metrics that come every 15 s, which is too slow for a demo.
const SETTINGS: &str = "{usage: {interval: 500ms}, log: {format: text}}";

/// Each Deployment's request, and what each of its pods uses step by step, in cores.
pub struct Deployments(Vec<(f32, Vec<f32>)>);

impl Deployments {
    pub fn draw(trace: &Trace) -> Result<Self> {
        let excerpts = trace
            .series
            .iter()
            .filter_map(|series| series.usage.get(..STEPS));
        let uses = excerpts.map(|usage| usage.iter().map(|usage| usage.cpu).collect::<Vec<_>>());
        let uses: Vec<_> = uses
            .filter(|cores| cores.iter().any(|&cores| cores > 0.0))
            .cycle()
            .take(DEPLOYMENTS)
            .collect();
        ensure!(
            !uses.is_empty(),
            "the trace has no workload that uses CPU in its first 40 minutes"
        );

        let rng = &mut Pcg64::seed_from_u64(0);
        let means: Vec<f32> = uses
            .iter()
            .map(|cores| cores.iter().sum::<f32>() / STEPS as f32)
            .collect();
        let raw_requests: Vec<f32> = means
            .iter()
            .map(|mean| mean * lognormal(rng, REQUEST_ERROR))
            .collect();
        let per_replica = (NODES as u32 * CORES / REPLICAS) as f32;
        let use_scale = MEAN_USE * per_replica / means.iter().sum::<f32>();
        let request_scale = REQUESTED * per_replica / raw_requests.iter().sum::<f32>();
        let scaled = |(raw_request, cores): (f32, Vec<f32>)| {
            // A pod requests at most a quarter of a node, so that every pod fits in whatever order they come.
            (
                (raw_request * request_scale).min(CORES as f32 / 4.0),
                cores.iter().map(|cores| cores * use_scale).collect(),
            )
        };
        Ok(Self(
            raw_requests.into_iter().zip(uses).map(scaled).collect(),
        ))
    }
}

pub struct Measurement {
    /// Each node's mean CPU utilization.
    pub nodes: Vec<f32>,
    pub figures: RunMetrics,
}

pub struct Comparison {
    pub stock: Measurement,
    pub trimtab: Measurement,
    pub placed_by_model: f64,
}

pub fn node_name(index: usize) -> String {
    format!("node-{}", index + 1)
}

fn deployment_name(index: usize) -> String {
    format!("app-{index}")
}

pub async fn compare(sandbox: &Sandbox, deployments: Deployments) -> Result<Comparison> {
    sandbox
        .add_nodes((0..NODES).map(|index| NodeSpec::new(node_name(index), CORES, MEMORY)))
        .await?;
    let mut trimtab = sandbox
        .start_trimtab(&std::env::current_exe()?, SETTINGS)
        .await?;

    eprintln!("Placing {PODS} pods with the stock kube-scheduler, while trimtab only watches");
    let scheduler = sandbox.start_scheduler(SchedulerSpec::stock()).await?;
    replay(sandbox, &deployments);
    for (index, (request, _)) in deployments.0.iter().enumerate() {
        let workload = Workload::new(deployment_name(index))
            .replicas(REPLICAS)
            .series(&index.to_string());
        sandbox
            .create(
                &workload
                    .requests(&format!("{:.0}m", 1000.0 * request), "1Gi")
                    .deployment()?,
            )
            .await?;
    }
    let stock = measure(sandbox, &deployments).await?;
    drop(scheduler);

    eprintln!("Placing the same pods again, with trimtab as the scheduler's extender");
    scale_all(sandbox, 0).await?;
    let emptied = async || Ok(trimtab.metric("trimtab_pods").await? == 0.0);
    wait_until("the first pods are gone", Duration::from_secs(60), emptied).await?;
    let scheduler = sandbox
        .start_scheduler(SchedulerSpec::default_scheduler(trimtab.extender_addr()))
        .await?;
    scale_all(sandbox, REPLICAS).await?;
    let comparison = Comparison {
        stock,
        trimtab: measure(sandbox, &deployments).await?,
        placed_by_model: trimtab
            .metric(r#"trimtab_decisions_total{policy="model"}"#)
            .await?,
    };
    drop(scheduler);
    // This frees its Lease for the next one.
    trimtab.terminate().await?;
    Ok(comparison)
}

/// Plays the Deployments' usage from the first, over and over.
fn replay(sandbox: &Sandbox, deployments: &Deployments) {
    let uses: Vec<_> = deployments
        .0
        .iter()
        .map(|(_, cores)| cores.clone())
        .collect();
    sandbox.load().replay(move |key, elapsed| {
        let cores =
            uses.get(key.parse::<usize>().ok()?)?[elapsed.div_duration_f32(STEP) as usize % STEPS];
        Some(sandbox::Usage::new(cores.into(), GIB))
    });
}

async fn measure(sandbox: &Sandbox, deployments: &Deployments) -> Result<Measurement> {
    sandbox.wait_for_ready("app", PODS).await?;
    replay(sandbox, deployments);
    let capacity = [Usage {
        cpu: CORES as f32,
        memory: MEMORY as f32,
    }; NODES];
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + STEP / 2, STEP);
    let (mut nodes, mut steps) = (vec![0.0; NODES], Vec::new());
    for _ in 0..STEPS {
        ticks.tick().await;
        let used = sandbox.load().node_usage().into_values();
        let used: Vec<_> = used
            .map(|usage| Usage {
                cpu: usage.cores as f32,
                memory: usage.memory_bytes as f32,
            })
            .collect();
        for (mean, usage) in nodes.iter_mut().zip(&used) {
            *mean += usage.cpu / CORES as f32 / STEPS as f32;
        }
        steps.push(RunMetrics::of_step(&capacity, &used, NODES));
    }
    Ok(Measurement {
        nodes,
        figures: RunMetrics::mean(&steps),
    })
}

async fn scale_all(sandbox: &Sandbox, replicas: u32) -> Result<()> {
    for index in 0..DEPLOYMENTS {
        sandbox.scale(&deployment_name(index), replicas).await?;
    }
    Ok(())
}
