//! A chain of services under a ramp and a spike, scaled in turns by the real HPA controller and by trimtab.

use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::api::ListParams;
use rand::SeedableRng;
use rand_distr::{Distribution, Exp1};
use rand_pcg::Pcg64;
use serde_json::{Value, json};
use tokio::time::interval;

use crate::harness::{App, Cluster, ClusterSpec, CpuLimit, Traffic};
use crate::metrics_api;
use crate::migration::{NAMESPACE, create_namespace};

/// The autoscalers' timers run five times as fast as by default.
const ROUND: Duration = Duration::from_secs(3);
pub const CLUSTER: ClusterSpec = ClusterSpec {
    workers: 2,
    cpu: CpuLimit::Quota { millicores: 1500 },
    memory_mib: 2048,
    scrape_interval: ROUND,
    controller_flags: &[
        "--horizontal-pod-autoscaler-sync-period=3s",
        "--horizontal-pod-autoscaler-downscale-stabilization=60s",
        "--horizontal-pod-autoscaler-cpu-initialization-period=60s",
        "--horizontal-pod-autoscaler-initial-readiness-delay=6s",
    ],
};

/// Callers first.
const CHAIN: [&str; 3] = ["front", "cart", "db"];
/// A replica's request and limit, so that it serves about 23 requests a second.
const MILLICORES: u32 = 100;
const REQUEST_COST: Duration = Duration::from_millis(4);
const FIRST_REPLICAS: usize = 2;
const MAX_REPLICAS: u32 = 10;
/// Seconds, and the requests a second from there. The rate goes in a straight line to the next.
const LOAD: [(f64, f64); 9] = [
    (0.0, 20.0),
    (WARM_UP, 20.0),
    (120.0, 60.0),
    (150.0, 30.0),
    (195.0, 30.0),
    (196.0, 75.0),
    (225.0, 75.0),
    (226.0, 30.0),
    (END, 30.0),
];
const WARM_UP: f64 = 45.0;
const END: f64 = 270.0;
const SLOW: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Autoscaler {
    /// With the default target, of 80%
    Hpa80,
    Hpa50,
    Trimtab,
}

pub const HEADER: &str = "| Autoscaler | Seed | Replica-seconds | Median, ms | 99th percentile, ms | Over 500 ms | Failed | Requests | Changes |\n|---|---|---|---|---|---|---|---|---|";

/// Prints the run's row of the table.
pub async fn measure(cluster: &Cluster, autoscaler: Autoscaler, seed: u64) -> Result<()> {
    create_namespace(cluster).await?;
    let mut entry = None;
    for name in CHAIN.into_iter().rev() {
        let app = App {
            request_millicores: MILLICORES,
            is_limited: true,
            request_cost: REQUEST_COST,
            calls: entry,
            ..App::new(NAMESPACE, name)
        };
        cluster.apply(&[app.deployment(FIRST_REPLICAS)]).await?;
        cluster.ready_pods(&app.selector(), FIRST_REPLICAS).await?;
        entry = Some(cluster.expose(&app).await?);
    }
    let autoscalers = match autoscaler {
        Autoscaler::Hpa80 => hpas(cluster, 80).await?,
        Autoscaler::Hpa50 => hpas(cluster, 50).await?,
        Autoscaler::Trimtab => service_scalers(cluster).await?,
    };
    let traffic = Traffic::start(entry.context("the chain is empty")?, arrivals(seed));
    let (mut ticks, mut counts) = (interval(Duration::from_secs(1)), Vec::new());
    for second in 0..END as usize {
        ticks.tick().await;
        // The HPA would shrink a service that has had no request yet.
        if second == 10 {
            cluster.apply(&autoscalers).await?;
        }
        counts.push(replicas(cluster).await?);
    }
    let mut responses = traffic.stop().await?;

    let counts = &counts[WARM_UP as usize..];
    let replica_seconds: i32 = counts.iter().flatten().sum();
    let changed = |pair: &[Vec<i32>]| {
        iter::zip(&pair[0], &pair[1])
            .filter(|it| it.0 != it.1)
            .count()
    };
    let changes: usize = counts.windows(2).map(changed).sum();
    ensure!(changes > 0, "{autoscaler:?} never scaled");
    responses.retain(|response| response.due.as_secs_f64() >= WARM_UP);
    responses.sort_by_key(|response| response.latency);
    let requests = responses.len();
    let [median, tail] = [50, 99].map(|it| responses[requests * it / 100].latency.as_millis());
    let slow = responses.iter().filter(|it| it.latency > SLOW).count();
    let failed = responses.iter().filter(|it| it.pod.is_err()).count();
    println!(
        "| {autoscaler:?} | {seed} | {replica_seconds} | {median} | {tail} | {slow} | {failed} | {requests} | {changes} |"
    );
    Ok(())
}

async fn replicas(cluster: &Cluster) -> Result<Vec<i32>> {
    let deployments = Api::<Deployment>::namespaced(cluster.client(), NAMESPACE);
    let deployments = deployments.list(&ListParams::default()).await?.into_iter();
    Ok(deployments.filter_map(|it| it.spec?.replicas).collect())
}

/// The gaps of a Poisson process along `LOAD`.
fn arrivals(seed: u64) -> impl Iterator<Item = Duration> {
    let (mut rng, mut now) = (Pcg64::seed_from_u64(seed), 0.0);
    iter::from_fn(move || {
        let [(start, from), (end, to)] = *LOAD.array_windows().find(|[_, next]| now < next.0)?;
        let rate = from + (to - from) * (now - start) / (end - start);
        let gap: f64 = Exp1.sample(&mut rng);
        now += gap / rate;
        Some(Duration::from_secs_f64(gap / rate))
    })
}

async fn hpas(cluster: &Cluster, percent: u32) -> Result<[Value; 3]> {
    metrics_api::start(cluster).await?;
    let cpu =
        json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}});
    Ok(CHAIN.map(|name| {
        json!({
            "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"namespace": NAMESPACE, "name": name},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
                "maxReplicas": MAX_REPLICAS,
                "metrics": [{"type": "Resource", "resource": cpu}],
            },
        })
    }))
}

/// They get CPU and the call graph, and no queries, since the HPA gets none.
async fn service_scalers(cluster: &Cluster) -> Result<[Value; 3]> {
    let scaling = json!({"mode": "active", "interval": format!("{}s", ROUND.as_secs())});
    let config =
        json!({"scaling": scaling, "rebalancer": {"mode": "off"}, "usage": {"warmUp": "6s"}});
    let values = json!({"attach": "control-plane", "config": config});
    cluster.install(&cluster.chart(values)).await?;
    Ok(std::array::from_fn(|index| {
        let (name, callees) = (CHAIN[index], Vec::from_iter(CHAIN.get(index + 1)));
        json!({
            "apiVersion": "trimtab.dev/v1alpha1", "kind": "ServiceScaler", "metadata": {"namespace": NAMESPACE, "name": name},
            "spec": {"target": {"name": name}, "mode": "Active", "maxReplicas": MAX_REPLICAS, "dependencies": callees},
        })
    }))
}
