//! `trimtab from-hpa`: prints a ServiceScaler for a HorizontalPodAutoscaler.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::connection::Cluster;
use super::{Failure, block_on};
use crate::live::config::read_text;
use crate::live::runtime::client::{Target, connect};
use crate::live::runtime::within_deadline;
use crate::live::scaler::from_hpa::{convert_all, fetch};
use crate::store::input::abridged;

/// Print a ServiceScaler in Recommend mode for an HPA, to pipe to `kubectl apply -f -`
#[derive(clap::Args)]
pub struct Args {
    /// The HorizontalPodAutoscaler [default: all]
    name: Option<String>,
    /// Read manifests from this file, or from stdin if it is -, and not from the cluster
    #[arg(long, short, value_name = "FILE", conflicts_with = "namespace")]
    filename: Option<PathBuf>,
    /// The HPA's namespace [default: that of the kubeconfig's context]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let name = args.name.as_deref();
    let converted = match &args.filename {
        Some(path) => read(path)
            .and_then(|objects| convert_all(&objects, name))
            .with_context(|| path.display().to_string()),
        None => {
            let target = Target {
                namespace: args.namespace.clone(),
                ..args.cluster.target()
            };
            let fetched = async { fetch(connect(target).await?, name).await };
            let hpas = block_on(async { within_deadline(fetched).await.map_err(Failure::input) })?;
            convert_all(&hpas, name)
        }
    };
    for one in converted.map_err(Failure::input)? {
        for note in &one.notes {
            eprintln!("note: {}: {note}", one.name);
        }
        let yaml = serde_saphyr::to_string(&one.service_scaler)?;
        write!(io::stdout(), "---\n{yaml}")?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Value>> {
    let text = if path == "-" {
        read_text(io::stdin())
    } else {
        read_text(File::open(path)?)
    };
    serde_saphyr::from_multiple(&text?).map_err(|cause| anyhow!(abridged(cause)))
}
