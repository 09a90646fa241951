//! Finds out what is true of a move now. Whatever a write depends on is read from the API server.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use super::{Leader, recreate, surge};
use crate::cluster::{self, Cluster};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{Facts, Landing, OldPod, Phase, Replacement};
use crate::live::convert::{self, MIGRATION_LABEL};
use crate::live::migration::{self, Plan, PodMigration, STEERED};
use crate::live::state::{now, timestamp};

pub struct Findings {
    pub facts: Facts,
    /// The pod that is being moved, while it exists.
    pub pod: Option<Pod>,
    pub replacement: Option<migration::Replacement>,
    /// Recreate's copy exists again.
    pub restored: bool,
}

/// The bound pod that came in place of the moved one: the one that was steered, or else the first.
pub fn successor<'a>(
    cluster: &'a Cluster,
    migration: &PodMigration,
    plan: &Plan,
) -> Option<&'a cluster::Pod> {
    let steered = migration.annotations().get(STEERED);
    let newcomers = cluster.pods_of(&migration.workload(plan)).filter(|pod| {
        let pod = pod.spec();
        pod.created >= timestamp(plan.youngest_created.0)
            && !plan.youngest_uids.iter().any(|uid| **uid == *pod.uid.0)
            && pod.template.mobility.controller.as_ref().map(|uid| &*uid.0)
                == plan.controller_uid.as_deref()
            && !pod.terminating
    });
    newcomers.min_by_key(|pod| {
        (
            steered.is_none_or(|uid| **uid != *pod.spec().uid.0),
            pod.spec().created,
        )
    })
}

impl Leader {
    pub(super) async fn find_out(&self, migration: &PodMigration, plan: &Plan) -> Result<Findings> {
        let client = &self.app.client;
        let pods = Api::<Pod>::namespaced(client.clone(), migration.namespace_name());
        let (named, control) = tokio::try_join!(
            async { Ok(pods.get_opt(&migration.spec.pod_name).await?) },
            self.app.switchboard.read()
        )?;
        let (pod, namesake) = match named {
            Some(pod) if pod.metadata.uid.as_ref() == Some(&plan.pod_uid) => (Some(pod), None),
            other => (None, other),
        };
        let old = match &pod {
            None => OldPod::Gone,
            Some(pod) if pod.metadata.deletion_timestamp.is_some() => OldPod::Terminating,
            Some(pod) if pod.labels().contains_key(MIGRATION_LABEL) => {
                OldPod::Detached(surge::standing(client, pod).await?)
            }
            Some(_) => OldPod::Running,
        };

        let recorded = migration
            .status
            .as_ref()
            .and_then(|status| status.replacement.clone());
        let found = if plan.strategy == Strategy::Recreate {
            let node = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
            let present = namesake.as_ref().map(|pod| {
                (
                    migration::Replacement {
                        name: pod.name_any(),
                        node: node(pod),
                    },
                    convert::ready_at(pod).is_some(),
                )
            });
            // A copy that someone has deleted since is not made again.
            present.or(recorded.map(|recorded| (recorded, false)))
        } else {
            let cluster = self.app.state.cluster();
            successor(&cluster, migration, plan).map(|pod| {
                let node = Some(cluster.node(pod.node()).spec().name.to_string());
                (
                    migration::Replacement {
                        name: pod.spec().name.name().to_owned(),
                        node,
                    },
                    pod.spec().is_serving(),
                )
            })
        };
        let landing = |node: &String| match node {
            _ if *node == plan.target => Landing::Target,
            _ if *node == plan.source => Landing::Source,
            _ => Landing::Elsewhere,
        };
        let seen = migration.annotations().contains_key(STEERED);

        let (phase, halt) = (migration.phase(), self.halt(migration, &control));
        let untouched = old == OldPod::Running && phase != Phase::RollingBack && halt.is_none();
        let gate = self.gate(Some(migration));
        let workload_settled =
            gate.is_settled(&self.app.state.cluster(), &migration.workload(plan));
        let facts = Facts {
            strategy: plan.strategy,
            phase,
            in_phase_for: now().since(migration.phase_since().unwrap_or_default()),
            old,
            replacement: found.as_ref().map(|(found, ready)| Replacement {
                landing: found.node.as_ref().map(landing),
                ready: *ready,
                seen,
            }),
            workload_settled,
            halt,
            objection: untouched.then(|| self.objection(migration, plan)).flatten(),
        };
        let restored = namesake.is_some_and(|pod| recreate::is_copy_by(&pod, migration));
        Ok(Findings {
            facts,
            pod,
            replacement: found.map(|(found, _)| found),
            restored,
        })
    }
}
