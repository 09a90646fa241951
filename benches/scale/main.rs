//! Latency, planning time and memory of a real `trimtab serve`, fed from a generated API stream.
//!
//! By default, the day of history is six samples 4 h apart.
//!
//! The targets are a p99 latency of 0.5 ms (short list) and 2 ms at 500 candidates, 3 ms at 5,000
//! candidates, and a peak memory of 450 MiB. They are not asserted;
//! docs/reference/benchmarks.md has the measurements.

mod api;
mod objects;
mod prometheus;
mod scheduler;
mod server;
mod world;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use api::Api;
use objects::PodStage;
use scheduler::{Scheduler, Verb};
use server::{PLANS, POLLS, Server};
use world::{Pod, World};

/// Churn is 20 pods a second per 5,000 nodes, the rate for which Kubernetes states its own latency
/// goals.
const CHURN_PER_NODE_AND_MINUTE: f64 = 20.0 * 60.0 / 5000.0;
const MAX_FULL_REPLY: usize = 100;
const PLANS_TIMED: usize = 5;

#[derive(Parser)]
struct Args {
    /// The sizes to run, each with 30 pods a node
    #[arg(long, value_delimiter = ',', default_value = "100,500,5000")]
    nodes: Vec<usize>,
    /// How many node pools there are. With several, each workload selects one
    #[arg(long, default_value_t = 1)]
    pools: usize,
    /// The calls to time, on the last size
    #[arg(long, value_delimiter = ',', default_value = "prioritize,filter")]
    verbs: Vec<Verb>,
    /// The numbers of candidates to time each with
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    candidates: Vec<usize>,
    /// Offer the nodes in a random order, not that of the list
    #[arg(long)]
    shuffle: bool,
    /// How long to time each verb and candidate count
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// Samples in the day of history; each takes 5 s
    #[arg(long, default_value_t = 6)]
    samples: u32,
    /// How much pod churn to play, at full speed
    #[arg(long, default_value_t = 60)]
    churn_minutes: u32,
    #[command(flatten)]
    settings: server::Settings,
    /// Another build, to compare with
    #[arg(long, default_value = env!("CARGO_BIN_EXE_trimtab"))]
    binary: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

struct Run {
    api: Arc<Api>,
    server: Server,
    nodes: usize,
}

/// The API server has the runtime's one worker.
#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let args = Args::parse();
    #[expect(deprecated, reason = "the program uses the same provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut figures = Vec::new();
    for &nodes in &args.nodes {
        let candidates = args
            .candidates
            .iter()
            .filter(|&&count| Some(&nodes) == args.nodes.last() && count <= nodes);
        let run = Run::start(nodes, &args).await?;
        let plan = run.time_plans().await?;
        for &count in candidates {
            for &verb in &args.verbs {
                run.time_calls(verb, count, &args).await?;
            }
        }
        run.relist().await?;
        run.churn(args.churn_minutes).await?;
        run.server.ensure_no_poll_failed().await?;
        let peak = run.server.mebibytes("VmHWM")?;
        println!("  memory at its peak: {peak:.0} MiB");
        figures.push((nodes, plan, peak));
    }
    for [(small, quick, light), (large, slow, heavy)] in figures.array_windows() {
        println!(
            "from {small} to {large} nodes: {:.1} times the planning time, {:.1} times the memory",
            slow / quick,
            heavy / light
        );
    }
    Ok(())
}

impl Run {
    async fn start(nodes: usize, args: &Args) -> Result<Self> {
        let world = World::generate(nodes, args.pools)?;
        let pods = world.pods.len();
        println!(
            "{nodes} nodes, {pods} pods, {} workloads",
            world.workloads.len()
        );
        let (api, address) = Api::start(world, args.samples).await?;
        let (server, started) = (
            Server::start(&args.binary, address, &args.settings)?,
            Instant::now(),
        );
        server
            .wait_for("trimtab_pods", |known| known as usize == pods)
            .await?;
        println!("  listed in {:.1?}", started.elapsed());
        server
            .wait_for(r#"trimtab_nodes{metrics="fresh"}"#, |fresh| {
                fresh as usize == nodes
            })
            .await?;
        // Nodes look fresh during a backfill too.
        server.wait_for(POLLS, |polls| polls > 0.0).await?;
        server.ensure_no_poll_failed().await?;
        println!(
            "  memory with its history, after {:.0?}: {:.0} MiB",
            started.elapsed(),
            server.mebibytes("VmRSS")?
        );
        Ok(Self { api, server, nodes })
    }

    /// The median, in seconds.
    async fn time_plans(&self) -> Result<f64> {
        let series = [
            PLANS,
            "trimtab_plan_duration_seconds_sum",
            "trimtab_planned_moves",
        ];
        let (mut last, mut times) = (self.server.metrics(series).await?, Vec::new());
        for _ in 0..=PLANS_TIMED {
            self.server.wait_for(PLANS, |plans| plans > last[0]).await?;
            let before = std::mem::replace(&mut last, self.server.metrics(series).await?);
            times.push((last[1] - before[1]) / (last[0] - before[0]));
        }
        ensure!(last[2] > 0.0, "the planner found nothing to do");
        // The first plan is dropped, because it may have begun before the metrics were fresh.
        let times = &mut times[1..];
        times.sort_by(f64::total_cmp);
        let (median, slowest) = (times[PLANS_TIMED / 2], times[PLANS_TIMED - 1]);
        println!(
            "  one plan, of {} moves: median {:.0} ms, slowest {:.0} ms",
            last[2],
            1000.0 * median,
            1000.0 * slowest
        );
        Ok(median)
    }

    async fn time_calls(&self, verb: Verb, candidates: usize, args: &Args) -> Result<()> {
        let series = [
            &format!(r#"trimtab_extender_requests_total{{verb="{verb}",outcome="ok"}}"#),
            r#"trimtab_decisions_total{policy="model"}"#,
            POLLS,
            PLANS,
        ];
        let before = self.server.metrics(series).await?;
        let scheduler = Scheduler {
            api: self.api.clone(),
            extender: self.server.extender.addr(),
            verb,
            candidates,
            shuffled: args.shuffle,
        };
        let calls = scheduler
            .call_for(Duration::from_secs(args.seconds))
            .await?;
        let after = self.server.metrics(series).await?;
        let [answered, ranked, polls, plans] =
            std::array::from_fn(|index| (after[index] - before[index]) as usize);
        ensure!(
            answered == calls.len() && (verb == Verb::Filter || ranked == answered),
            "of {} calls, trimtab answered {answered} and the model ranked {ranked}",
            calls.len()
        );

        let mut short_replies = calls.iter().filter(|call| !call.has_preferences);
        ensure!(
            candidates <= MAX_FULL_REPLY || short_replies.all(|call| call.named < candidates),
            "a reply named every node, so nothing was ranked"
        );

        println!("  {verb}, {candidates} candidates, during {polls} polls and {plans} plans");
        let full_replies = calls.iter().filter(|call| call.has_preferences);
        print_times("all pods", calls.iter().map(|call| call.took));
        print_times("those with preferences", full_replies.map(|call| call.took));
        print_times(
            "a server that does nothing",
            calls.iter().map(|call| call.floor),
        );
        self.catch_up().await
    }

    async fn relist(&self) -> Result<()> {
        let (lists, started) = (self.api.pod_lists(), Instant::now());
        self.api.expire_pod_watch().await?;
        self.catch_up().await?;
        ensure!(
            self.api.pod_lists() == lists + 1,
            "trimtab did not list the pods again"
        );
        println!(
            "  memory after a relist of {:.1?}: {:.0} MiB",
            started.elapsed(),
            self.server.mebibytes("VmRSS")?
        );
        Ok(())
    }

    async fn churn(&self, minutes: u32) -> Result<()> {
        let quarter =
            (CHURN_PER_NODE_AND_MINUTE * self.nodes as f64 * f64::from(minutes) / 4.0) as usize;
        let mut resident = Vec::new();
        for _ in 0..4 {
            for turn in 0..quarter {
                let old = self.api.world.lock().next_to_replace();
                self.api.replace(old.successor(turn % self.nodes)).await?;
            }
            self.catch_up().await?;
            resident.push(format!("{:.0}", self.server.mebibytes("VmRSS")?));
        }
        println!(
            "  memory after each quarter of {} pods replaced: {} MiB",
            4 * quarter,
            resident.join(", ")
        );
        Ok(())
    }

    /// Waits until trimtab has processed every event so far, by adding a marker pod and watching
    /// the pod count.
    async fn catch_up(&self) -> Result<()> {
        let (pods, any) = {
            let world = self.api.world.lock();
            (world.pods.len(), world.pods[0])
        };
        let marker = Pod { slot: pods, ..any };
        for (event, count) in [("ADDED", pods + 1), ("DELETED", pods)] {
            self.api.send(&[(event, marker, PodStage::Running)]).await?;
            self.server
                .wait_for("trimtab_pods", |known| known as usize == count)
                .await?;
        }
        Ok(())
    }
}

fn print_times(kind: &str, times: impl Iterator<Item = Duration>) {
    let mut times: Vec<_> = times.collect();
    times.sort();
    let [median, p99, slowest] = [50, 99, 100]
        .map(|percent| 1000.0 * times[(times.len() - 1) * percent / 100].as_secs_f64());
    println!(
        "    {kind}, {} calls: median {median:.2} ms, p99 {p99:.2} ms, slowest {slowest:.1} ms",
        times.len()
    );
}
