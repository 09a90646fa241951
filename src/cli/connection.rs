//! The flags by which a subcommand finds the running trimtab.

#[derive(clap::Args)]
pub struct NamespaceArg {
    /// The namespace that trimtab runs in [default: that of the kubeconfig's context]
    #[arg(id = "namespace", long, short, global = true, value_name = "NAMESPACE")]
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct AdminPort {
    #[command(flatten)]
    pub namespace: NamespaceArg,
    /// trimtab's admin port, as after `kubectl port-forward` [default: the leader's, through the API server]
    #[arg(long, global = true)]
    pub url: Option<reqwest::Url>,
}
