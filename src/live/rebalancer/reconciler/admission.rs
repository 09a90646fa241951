//! From a requested move to a plan, and the same checks again just before acting.

use std::sync::Arc;

use anyhow::Result;

use super::environment::Admitted;
use crate::cluster::{Cluster, ObjectName, PodId, Template};
use crate::decide::place;
use crate::decide::rebalance::evaluator::{Evaluator, Move};
use crate::decide::rebalance::gate::{Gate, Strategy};
use crate::decide::rebalance::migration::Phase;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::index::cluster::SharedCluster;
use crate::live::models::SharedScorer;
use crate::live::rebalancer::gain;
use crate::live::rebalancer::gates::Gates;
use crate::live::rebalancer::history::StoredHistory;
use crate::live::rebalancer::in_flight::{InFlightMoves, Proposal, arrival};
use crate::live::runtime::clock::micro_time;

pub struct Admission {
    pub placement: place::Settings,
    /// The planner holds it for a whole round, so it is locked only under `long_work`.
    pub scorer: SharedScorer,
    pub cluster: SharedCluster,
    pub gates: Gates,
    pub history: StoredHistory,
    pub in_flight: InFlightMoves,
    pub proposal: Proposal,
}

impl Admission {
    /// Moves are admitted one at a time, so that no two take the last place under a cap.
    pub async fn admit(&self, migration: &PodMigration) -> Result<Result<Admitted, Refusal>> {
        let history = self.history.writer().await;
        let admitted = match self.plan(migration).await {
            Ok(admitted) => admitted,
            refused => return Ok(refused),
        };
        let is_planned = migration.is_planned() && self.proposal.is_for(&admitted.plan.pod());
        history.begin(migration, &admitted.plan, is_planned).await?;
        // It counts from now on, though its status has yet to be written.
        let mut planned = migration.clone();
        let status = planned.status.get_or_insert_default();
        status.phase = Phase::Planned;
        status.saved_pod = None;
        status.plan = Some(admitted.plan.clone());
        self.in_flight.update(&planned);
        Ok(Ok(admitted))
    }

    /// What speaks against a plan whose pod has not been touched yet. With a `successor`, the pod is
    /// judged by what that will ask of the scheduler.
    pub async fn objection(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        successor: Option<&Template>,
    ) -> Option<Refusal> {
        let _long_work = self.cluster.long_work.lock().await;
        let gate = self.gate_for(migration);
        let mut cluster = self.cluster.snapshot();
        let Some(pod) = cluster.pod_id(&plan.pod()) else {
            return Some(Refusal::PodGone);
        };
        if let Some(successor) = successor {
            let mut spec = cluster.pod(pod).spec().clone();
            let template = Arc::make_mut(&mut spec.template);
            template.requests = successor.requests;
            template.rules = successor.rules.clone();
            template.mobility.scheduler = successor.mobility.scheduler.clone();
            cluster.apply_pod(spec, &plan.source, gate.now);
        }
        match self.evaluate(
            &mut cluster,
            &gate,
            pod,
            Some(plan.strategy),
            Some(&plan.target),
        ) {
            Ok(best) if best.gain <= 0.0 && migration.is_planned() && !migration.makes_room() => {
                Some(Refusal::NoGain)
            }
            best => best.err(),
        }
    }

    /// The gate as it stands without this move, which must not count against itself.
    pub fn gate_for(&self, migration: &PodMigration) -> Gate {
        let mut history = self.history.get();
        history.withdraw(&migration.move_id());
        let mut others = self.in_flight.all();
        others.retain(|other| other.metadata.uid != migration.metadata.uid);
        self.gates.gate(history, &others)
    }

    /// Judges a move as if the others in flight had landed, so that no two count on the same room.
    fn evaluate(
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
        let in_flight = self.in_flight.all();
        let arrivals = in_flight.iter().filter_map(|other| arrival(cluster, other));
        let arrivals: Vec<_> = arrivals.filter(|arrival| arrival.pod != pod).collect();
        let gate = &mut gate.clone();
        gate.shown_as_they_are = (gate.in_flight.iter().map(|it| it.workload.clone())).collect();
        for arrival in &arrivals {
            let workload = &cluster.pod(arrival.pod).spec().template.workload;
            gate.shown_as_they_are.remove(workload);
            cluster.relocate(arrival.pod, arrival.target, gate.now);
        }
        let mut scorer = self.scorer.lock();
        let mut evaluator = Evaluator::new(cluster, &mut scorer, &self.placement, gate.now);
        let best = evaluator.best_move(cluster, gate, pod, strategy, target);
        arrivals
            .iter()
            .for_each(|arrival| cluster.relocate(arrival.pod, arrival.source, gate.now));
        best
    }

    async fn plan(&self, migration: &PodMigration) -> Result<Admitted, Refusal> {
        let _long_work = self.cluster.long_work.lock().await;
        let spec = &migration.spec;
        let gate = self.gate_for(migration);
        let mut cluster = self.cluster.snapshot();
        let named = cluster.pod_named(&ObjectName::new(migration.namespace_name(), &spec.pod_name));
        let id = named
            .filter(|&id| {
                spec.pod_uid
                    .as_ref()
                    .is_none_or(|uid| **uid == *cluster.pod(id).spec().uid.0)
            })
            .ok_or(Refusal::PodGone)?;
        let best = self.evaluate(
            &mut cluster,
            &gate,
            id,
            spec.strategy,
            spec.target_node.as_deref(),
        )?;

        let pod = cluster.pod(id).spec();
        let workload = &pod.template.workload;
        let mobility = &pod.template.mobility;
        let siblings = || cluster.pods_of(workload).map(|sibling| sibling.spec());
        let youngest = siblings()
            .map(|sibling| sibling.created)
            .max()
            .unwrap_or_default();
        let [source, target] =
            [best.source, best.target].map(|node| cluster.node(node).spec().name.to_string());
        let plan = Plan {
            made: micro_time(gate.now),
            strategy: best.strategy,
            cost_before: gain::cost_of(&cluster, workload, [&source, &target], gate.now)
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
        Ok(Admitted {
            plan,
            predicted_gain: gain::rounded(best.gain),
        })
    }
}
