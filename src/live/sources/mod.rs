//! Polls the metric sources, and writes their readings to the index.

pub mod network;
pub mod pager;
pub mod prometheus;
mod streamed;
pub mod usage;

use kube::Client;
use tokio::task::JoinSet;

use self::prometheus::Prometheus;
use crate::live::index::Index;

#[derive(Clone)]
pub struct Sources {
    pub usage: usage::Settings,
    pub network: network::Settings,
    pub prometheus: Option<Prometheus>,
}

impl Sources {
    /// Polling begins once the index has listed nodes and pods.
    pub fn start(self, tasks: &mut JoinSet<()>, client: &Client, index: &Index) {
        let source = match &self.prometheus {
            Some(prometheus) if self.usage.source == usage::SourceKind::Prometheus => {
                usage::Source::Prometheus(prometheus.clone())
            }
            _ => usage::Source::MetricsApi(client.clone()),
        };
        tasks.spawn(usage::poll(source, self.usage, index.clone()));
        if let Some(prometheus) = self.prometheus {
            tasks.spawn(network::poll(prometheus, self.network, index.clone()));
        }
    }
}
