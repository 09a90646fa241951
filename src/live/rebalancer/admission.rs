//! From a requested move to a published plan, and the same checks again just before acting.

use std::time::Duration;

use anyhow::Result;

use super::{Leader, facts, review};
use crate::cluster::{Cluster, ObjectName, PodId};
use crate::decide::rebalance::gate::{Gate, Strategy};
use crate::decide::rebalance::migration::{Outcome, Phase};
use crate::decide::rebalance::quote::{Appraiser, Move};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::migration::{Plan, PodMigration, Status, micro_time};
use crate::live::state::now;

/// How long a hand-written move may wait for its turn.
const LONGEST_QUEUE: Duration = Duration::from_secs(15 * 60);

impl Leader {
    pub(super) async fn admit(&mut self, index: usize) -> Result<()> {
        let migration = self.open[index].clone();
        let halt = self.halt(&migration, &self.app.state.control.lock());
        let (plan, gain) = match halt.map_or_else(|| self.draw_plan(&migration), Err) {
            Ok(drawn) => drawn,
            Err(refusal) => {
                let waited = migration
                    .phase_since()
                    .map(|since| now().since(since))
                    .unwrap_or_default();
                // The planner will look again with newer figures.
                let queues =
                    refusal.is_queueing() && waited < LONGEST_QUEUE && !migration.is_planned();
                return if queues {
                    self.put_off(index);
                    self.update(index, |status| {
                        status.explain(Phase::Pending, refusal.name(), refusal.to_string())
                    })
                    .await
                } else {
                    self.finish(index, Outcome::Refused(refusal), None).await
                };
            }
        };

        let mut record = self.record.clone();
        record.begin(
            &migration.name(),
            &migration.workload(&plan),
            self.app.config.rebalancer.rules().cooldown,
            now(),
        );
        self.store(record, None).await?;
        self.add_finalizer(index).await?;
        let message = format!(
            "moving {} from {} to {} by {:?}",
            migration.spec.pod_name, plan.source, plan.target, plan.strategy
        );
        self.update(index, |status: &mut Status| {
            status.explain(Phase::Planned, "Planned".into(), message);
            status.plan = Some(plan);
            status.predicted_gain = Some(review::rounded(gain));
        })
        .await
    }

    /// What speaks against a plan whose pod has not been touched yet.
    pub(super) fn objection(&self, migration: &PodMigration, plan: &Plan) -> Option<Refusal> {
        let gate = self.gate(Some(migration));
        let mut cluster = self.app.state.snapshot();
        let Some(pod) = cluster.pod_id(&plan.pod()) else {
            return Some(Refusal::PodGone);
        };
        match self.quote(
            &mut cluster,
            &gate,
            pod,
            Some(plan.strategy),
            Some(&plan.target),
        ) {
            Ok(quoted) if quoted.gain <= 0.0 && migration.is_planned() => Some(Refusal::NoGain),
            quoted => quoted.err(),
        }
    }

    /// Judges a move as if the others in flight had landed, so that no two count on the same room.
    fn quote(
        &self,
        cluster: &mut Cluster,
        gate: &Gate,
        pod: PodId,
        asked: Option<Strategy>,
        target: Option<&str>,
    ) -> Result<Move, Refusal> {
        let strategy = gate.admit(cluster, cluster.pod(pod), asked)?;
        let target = target
            .map(|name| cluster.node_id(name).ok_or(Refusal::NodeUnavailable))
            .transpose()?;
        let arrivals = self
            .open
            .iter()
            .filter_map(|other| facts::arrival(cluster, other));
        let arrivals: Vec<_> = arrivals.filter(|arrival| arrival.pod != pod).collect();
        arrivals
            .iter()
            .for_each(|arrival| cluster.relocate(arrival.pod, arrival.target, gate.now));
        let mut valuer = self.app.valuer.lock();
        let appraiser = Appraiser::new(cluster, &mut valuer, &self.app.config.placement, gate.now);
        let quoted = appraiser
            .and_then(|mut appraiser| appraiser.quote(cluster, gate, pod, strategy, target));
        arrivals
            .iter()
            .for_each(|arrival| cluster.relocate(arrival.pod, arrival.source, gate.now));
        quoted
    }

    fn draw_plan(&self, migration: &PodMigration) -> Result<(Plan, f32), Refusal> {
        let (spec, gate) = (&migration.spec, self.gate(Some(migration)));
        let mut cluster = self.app.state.snapshot();
        let named = cluster.pod_named(&ObjectName::new(migration.namespace_name(), &spec.pod_name));
        let id = named
            .filter(|&id| {
                spec.pod_uid
                    .as_ref()
                    .is_none_or(|uid| **uid == *cluster.pod(id).spec().uid.0)
            })
            .ok_or(Refusal::PodGone)?;
        let quoted = self.quote(
            &mut cluster,
            &gate,
            id,
            spec.strategy,
            spec.target_node.as_deref(),
        )?;

        let pod = cluster.pod(id).spec();
        let (workload, mobility) = (&pod.template.workload, &pod.template.mobility);
        let siblings = || cluster.pods_of(workload).map(|sibling| sibling.spec());
        let youngest = siblings()
            .map(|sibling| sibling.created)
            .max()
            .unwrap_or_default();
        let [source, target] =
            [quoted.source, quoted.target].map(|node| cluster.node(node).spec().name.to_string());
        let plan = Plan {
            made: micro_time(gate.now),
            strategy: quoted.strategy,
            cost_before: review::cost_of(&cluster, [&source, &target], gate.now)
                .ok_or(Refusal::StaleMetrics)?
                .into(),
            source,
            target,
            pod_uid: pod.uid.0.to_string(),
            workload_kind: workload.kind.to_string(),
            workload_name: workload.name.name().to_owned(),
            controller_uid: mobility.controller.as_ref().map(|uid| uid.0.to_string()),
            scheduler: mobility.scheduler.to_string(),
            replicas: siblings().count() as u32,
            youngest_created: micro_time(youngest),
            youngest_uids: siblings()
                .filter(|sibling| sibling.created == youngest)
                .map(|sibling| sibling.uid.0.to_string())
                .collect(),
        };
        Ok((plan, quoted.gain))
    }
}
