//! `trimtab explain`

use anyhow::anyhow;

use super::connection::AdminPort;
use super::output::print_columns;
use super::{Failure, block_on};
use crate::cluster::is_object_name;
use crate::live::admin;
use crate::live::runtime::client;

/// Say why a pod is where it is, whether a workload can move, or what makes a node as it is
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
    #[command(flatten)]
    admin: AdminPort,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Its use beside its requests, how the nodes rank for it, and whether it would move
    Pod {
        #[arg(value_name = "NAMESPACE/NAME")]
        name: String,
    },
    /// The nodes that it can use, whether its pods can move, and the setting that would let them
    Workload {
        /// A Deployment, StatefulSet, CronJob or other top owner
        #[arg(value_name = "NAMESPACE/NAME")]
        name: String,
    },
    /// Its use beside its requests, its forecast, and whether each of its pods would move
    Node { name: String },
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (kind, name, form) = match &args.subject {
        Subject::Pod { name } => ("pod", name, "NAMESPACE/NAME"),
        Subject::Workload { name } => ("workload", name, "NAMESPACE/NAME"),
        Subject::Node { name } => ("node", name, "NAME"),
    };
    if name.split('/').count() != form.split('/').count() || !name.split('/').all(is_object_name) {
        return Err(Failure::input(anyhow!(
            "{name:?} does not name a {kind}; write {form}"
        )));
    }
    block_on(async {
        let client = client::connect(args.admin.installation.target())
            .await
            .map_err(Failure::input)?;
        let answer = admin::client::ask(
            &client,
            args.admin.url.as_ref(),
            &format!("/explain/{kind}/{name}"),
        )
        .await?;
        print_columns(&answer.map_err(|why| Failure::input(anyhow!("{kind} {name}: {why}")))?)
    })
}
