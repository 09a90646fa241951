//! `trimtab demo`

mod placement;
mod report;
mod stress;

use std::path::PathBuf;

use super::{Failure, block_on, stop_signal};
use crate::sandbox::{Sandbox, find_program};
use crate::sim::STEP;
use crate::sim::generator::{Generator, Shape};
use crate::store::trace::Trace;

/// Run one workload under the stock scheduler and then with trimtab, on a real local control plane
#[derive(clap::Args)]
pub struct Args {
    /// Leave the cluster up until Ctrl-C, and print how to reach it with kubectl
    #[arg(long)]
    keep: bool,
    /// Replay this usage trace instead of generated load
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (trace, source) = match &args.trace {
        Some(path) => (
            Trace::read(path, STEP).map_err(Failure::input)?,
            path.display().to_string(),
        ),
        None => (
            Generator {
                shapes: &[Shape::Steady, Shape::Diurnal],
                ..Generator::default()
            }
            .trace(0),
            "generated".into(),
        ),
    };
    let deployments = placement::Deployments::draw(&trace).map_err(Failure::input)?;
    block_on(async {
        let stop = stop_signal()?;
        let mut finished = false;
        let demo = async {
            eprintln!("Starting etcd, kube-apiserver and kube-controller-manager on loopback");
            let sandbox = Sandbox::start().await?;
            let comparison = placement::compare(&sandbox, deployments).await?;
            println!("{}", report::placement(&comparison, &source));
            let (rebalancing, (trimtab, _scheduler)) = stress::rebalance(&sandbox).await?;
            println!("{}", report::rebalancing(&rebalancing));
            finished = true;
            if args.keep {
                println!(
                    "{}",
                    report::access(
                        sandbox.kubeconfig(),
                        &find_program("kubectl")?,
                        trimtab.admin_addr()
                    )
                );
                std::future::pending::<()>().await;
            }
            anyhow::Ok(())
        };
        // Dropping the demo ends every process that it started.
        tokio::select! {
            result = demo => result?,
            () = stop => {}
        }
        if finished {
            Ok(())
        } else {
            Err(anyhow::anyhow!("interrupted").into())
        }
    })
}
