//! Puts right the detached pods whose PodMigration is gone, as after its finalizer was removed by hand.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tracing::info;

use super::{Leader, surge};
use crate::cluster::{ObjectName, PodSpec};
use crate::decide::rebalance::migration::{self, Command, OldPod};
use crate::live::convert::MIGRATION_LABEL;

impl Leader {
    pub(super) async fn sweep(&self) -> Result<()> {
        for name in self.strays() {
            let pod = Api::<Pod>::namespaced(self.app.client.clone(), name.namespace())
                .get_opt(name.name())
                .await?;
            let Some(pod) = pod.filter(|pod| pod.labels().contains_key(MIGRATION_LABEL)) else {
                continue;
            };
            let paused = self.app.switchboard.read().await?.paused;
            let standing = surge::standing(&self.app, &pod).await?;
            let actuator = self.app.actuator();
            match migration::tidy(standing, paused) {
                Command::Reattach => actuator.reattach(&pod).await?,
                Command::Evict => _ = actuator.evict(&pod, OldPod::Detached(standing)).await?,
                _ => continue,
            }
            info!(pod = %name, "tidying a pod that an unfinished Surge left behind");
        }
        Ok(())
    }

    fn strays(&self) -> Vec<ObjectName> {
        let tended = |uid: &str| {
            let mut in_flight = self.open.iter().filter(|open| open.phase().is_in_flight());
            in_flight.any(|open| open.metadata.uid.as_deref() == Some(uid))
        };
        let is_stray = |pod: &&PodSpec| {
            let detached_by = pod.template.labels.get(MIGRATION_LABEL);
            !pod.terminating && detached_by.is_some_and(|uid| !tended(uid))
        };
        let cluster = self.app.state.snapshot();
        let specs = cluster.pods().map(|(_, pod)| pod.spec());
        specs.filter(is_stray).map(|pod| pod.name.clone()).collect()
    }
}
