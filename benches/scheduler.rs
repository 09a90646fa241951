//! What trimtab costs a real kube-scheduler: pods a second without it, with it, and while it hangs.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use trimtab::sandbox::{GIB, NodeSpec, Sandbox, SchedulerSpec, Usage, Workload};

const TIMEOUT: Duration = Duration::from_secs(300);
const PODS_WHILE_HUNG: usize = 5;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// Pods to schedule in each run
    #[arg(long, default_value_t = 1500)]
    pods: usize,
    /// Runs of each setup, taken in turn
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// trimtab's config, as YAML
    #[arg(long, default_value = "")]
    settings: String,
    /// Another build, to compare with
    #[arg(long, default_value = env!("CARGO_BIN_EXE_trimtab"))]
    binary: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Verbs {
    All,
    Prioritize,
}

const SETUPS: [(&str, Option<Verbs>); 3] = [
    ("no extender", None),
    ("all three verbs", Some(Verbs::All)),
    ("prioritize only", Some(Verbs::Prioritize)),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let sandbox = Sandbox::start().await?;
    let name = |index| format!("worker-{index}.eu-west-1.compute.internal");
    let node =
        |index| NodeSpec::new(name(index), 32, 128 * GIB).zone(&format!("zone-{}", index % 3));
    sandbox.add_nodes((0..args.nodes).map(node)).await?;
    for index in 0..args.nodes {
        let used = Usage::new((index * 37 % 240) as f64 / 10.0, 30 * GIB);
        sandbox.load().set_background(&name(index), used);
    }

    let mut rates = SETUPS.map(|_| Vec::new());
    for _ in 0..args.repeats {
        for ((setup, verbs), rates) in SETUPS.iter().zip(&mut rates) {
            let rate = pods_per_second(&sandbox, &args, *verbs, args.pods, false).await?;
            eprintln!("{setup}: {rate:.0} pods/s");
            rates.push(rate);
        }
    }
    rates
        .iter_mut()
        .for_each(|rates| rates.sort_by(f64::total_cmp));
    let median = |rates: &[f64]| rates[rates.len() / 2];
    println!(
        "{} nodes, {} pods a run, the median of {} runs",
        args.nodes, args.pods, args.repeats
    );
    for ((setup, _), own) in SETUPS.iter().zip(&rates) {
        let (rate, min, max) = (median(own), own[0], own[own.len() - 1]);
        println!(
            "{setup:<18}{rate:>5.0} pods/s ({min:.0} to {max:.0}), ratio {:.2}",
            rate / median(&rates[0])
        );
    }
    for (setup, verbs) in &SETUPS[1..] {
        let rate = pods_per_second(&sandbox, &args, *verbs, PODS_WHILE_HUNG, true).await?;
        println!("{setup:<18}{rate:>5.2} pods/s while trimtab hangs");
    }
    Ok(())
}

/// Starts a scheduler on a queue of pending pods. Without `verbs`, no trimtab runs at all.
async fn pods_per_second(
    sandbox: &Sandbox,
    args: &Args,
    verbs: Option<Verbs>,
    pods: usize,
    hung: bool,
) -> Result<f64> {
    // No pod is like the one before it, which is the most work for trimtab.
    let create = async |index: usize| {
        let pod = Workload::new(pod_name(index));
        sandbox
            .create(
                &pod.requests(&format!("{}m", 100 + index % 400), "256Mi")
                    .pod()?,
            )
            .await
    };
    stream::iter(0..pods)
        .map(create)
        .buffer_unordered(16)
        .try_for_each(async |_| Ok(()))
        .await?;

    let (trimtab, spec) = match verbs {
        None => (None, SchedulerSpec::stock()),
        Some(verbs) => {
            let trimtab = sandbox.start_trimtab(&args.binary, &args.settings).await?;
            let spec = match verbs {
                Verbs::All => SchedulerSpec::default_scheduler(trimtab.extender_addr()),
                Verbs::Prioritize => SchedulerSpec::prioritize_only(trimtab.extender_addr()),
            };
            if hung {
                trimtab.suspend()?;
            }
            (Some(trimtab), spec)
        }
    };
    let api = Api::<Pod>::default_namespaced(sandbox.client());
    let bound = async {
        tokio::time::timeout(TIMEOUT, bind_times(&api, pods))
            .await
            .context("some pods were never bound")?
    };
    let (scheduler, times) = tokio::try_join!(sandbox.start_scheduler(spec.unthrottled()), bound)?;

    // The scheduler ignores an extender that fails, which would look fast.
    if let Some(trimtab) = trimtab.filter(|_| !hung) {
        let ranked = trimtab
            .metric(r#"trimtab_decisions_total{policy="model"}"#)
            .await?;
        ensure!(
            ranked as usize >= pods,
            "the model ranked only {ranked} pods:\n{}",
            trimtab.log()
        );
        let failed = trimtab
            .metric(r#"trimtab_extender_requests_total{outcome="failed"}"#)
            .await?;
        ensure!(failed == 0.0, "{failed} calls failed:\n{}", trimtab.log());
    }
    drop(scheduler);
    // One by one: on a busy machine, deleting the collection outlasts the API server's timeout.
    let at_once = DeleteParams::default().grace_period(0);
    stream::iter(0..pods)
        .map(async |index| api.delete(&pod_name(index), &at_once).await)
        .buffer_unordered(16)
        .try_for_each(async |_| Ok(()))
        .await?;

    // The first tenth is the scheduler's warm-up.
    let times = &times[pods / 10..];
    Ok((times.len() - 1) as f64 / (times[times.len() - 1] - times[0]).as_secs_f64())
}

fn pod_name(index: usize) -> String {
    format!("pod-{index:05}")
}

/// When a watch first showed each pod on a node.
async fn bind_times(api: &Api<Pod>, pods: usize) -> Result<Vec<Instant>> {
    let on_a_node = watcher::Config::default().fields("spec.nodeName!=");
    let mut seen = HashSet::new();
    let times = watcher(api.clone(), on_a_node)
        .applied_objects()
        .try_filter(|pod| std::future::ready(seen.insert(pod.name_any())))
        .map_ok(|_| Instant::now());
    Ok(times.take(pods).try_collect().await?)
}
