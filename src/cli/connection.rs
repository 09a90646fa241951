//! The flags by which a subcommand finds the running trimtab.

use super::Failure;
use crate::live::runtime::client::{self, Client};

#[derive(clap::Args)]
pub struct NamespaceArg {
    /// The namespace that trimtab runs in [default: that of the kubeconfig's context]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
}

impl NamespaceArg {
    pub async fn connect(self) -> Result<Client, Failure> {
        client::connect(self.namespace)
            .await
            .map_err(Failure::input)
    }
}

#[derive(clap::Args)]
pub struct AdminPort {
    #[command(flatten)]
    pub namespace: NamespaceArg,
    /// trimtab's admin port, as after `kubectl port-forward` [default: the leader's, through the API server]
    #[arg(long, global = true)]
    pub url: Option<reqwest::Url>,
}
