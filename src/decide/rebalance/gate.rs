//! The one gate that every move passes, whether planned or written by hand.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::refusal::Refusal;
use super::settings::Settings;
use crate::cluster::{Cluster, Name, NodeId, Pod, PodSpec, Timestamp, WorkloadKey};

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Eq, Serialize)]
pub enum Strategy {
    Evict,
    Surge,
    Recreate,
}

/// A move that has been admitted and has not finished.
#[derive(Clone, Debug, PartialEq)]
pub struct InFlight {
    pub workload: WorkloadKey,
    pub source: Name,
    pub target: Name,
}

#[derive(Clone, Debug)]
pub struct Gate {
    pub settings: Settings,
    pub record: Record,
    pub in_flight: Vec<InFlight>,
    /// The schedulers that are known to call trimtab.
    pub steerable: BTreeSet<Name>,
    /// Why nothing at all may move now.
    pub closed: Option<Refusal>,
    pub now: Timestamp,
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Gate {
    /// Whether a pod may move now, and how. `asked` is the strategy of a hand-written move.
    pub fn admit(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        asked: Option<Strategy>,
    ) -> Result<Strategy, Refusal> {
        self.closed.map_or(Ok(()), Err)?;
        let key = &pod.spec().template.workload;
        // First, since a move under way makes its workload look unsettled and short of budget.
        require(
            self.in_flight.iter().all(|other| other.workload != *key),
            Refusal::WorkloadMoving,
        )?;
        let strategy = self.eligible(cluster, pod, asked)?;

        let limits = &self.settings.limits;
        let in_namespace = self
            .in_flight
            .iter()
            .filter(|other| other.workload.name.namespace() == key.name.namespace());
        require(
            self.record.in_last_hour(self.now) < limits.per_hour,
            Refusal::HourlyCap,
        )?;
        require(self.in_flight.len() < limits.in_flight, Refusal::ClusterCap)?;
        require(
            in_namespace.count() < limits.in_flight_per_namespace,
            Refusal::NamespaceCap,
        )?;
        self.admit_node(cluster, pod.node())?;
        Ok(strategy)
    }

    /// Whether a node may be one end of another move.
    pub fn admit_node(&self, cluster: &Cluster, id: NodeId) -> Result<(), Refusal> {
        let node = cluster.node(id);
        let name = &node.spec().name;
        let moves = self
            .in_flight
            .iter()
            .filter(|other| other.source == *name || other.target == *name);
        require(cluster.is_measured(node, self.now), Refusal::StaleMetrics)?;
        require(
            moves.count() < self.settings.limits.in_flight_per_node,
            Refusal::NodeCap,
        )
    }

    /// The part of `admit` that is about the pod itself, whatever else is moving.
    pub fn eligible(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        asked: Option<Strategy>,
    ) -> Result<Strategy, Refusal> {
        let (settings, spec, node) = (&self.settings, pod.spec(), cluster.node(pod.node()));
        let (template, namespace) = (&*spec.template, spec.name.namespace());
        let (mobility, key) = (&template.mobility, &template.workload);

        let progress = cluster.catalog.progress.get(key);

        require(!mobility.fixture, Refusal::SystemPod)?;
        let selected = settings
            .excluded_namespaces
            .iter()
            .all(|excluded| **excluded != *namespace)
            && cluster
                .catalog
                .namespace_matches(namespace, &settings.namespace_selector)
            && settings.pod_selector.matches(&template.labels);
        require(selected, Refusal::NotSelected)?;
        let opted_out = spec.is_protected(self.now)
            || node.spec().do_not_disrupt
            || cluster
                .catalog
                .budgets_of(spec)
                .any(|budget| budget.forbids_all);
        require(!opted_out, Refusal::OptedOut)?;
        require(
            !mobility.local_storage || mobility.consent.opted_in || settings.allow.local_storage,
            Refusal::LocalStorage,
        )?;
        require(!spec.terminating, Refusal::PodGone)?;
        require(spec.is_serving(), Refusal::NotReady)?;
        require(self.is_settled(cluster, key), Refusal::WorkloadUnsettled)?;
        let strategy = self.strategy(cluster, spec, asked)?;

        require(
            self.steerable.contains(&mobility.scheduler)
                && progress.is_none_or(|progress| !progress.pinned),
            Refusal::NotSteerable,
        )?;
        require(
            spec.age(self.now) >= settings.min_pod_age,
            Refusal::TooYoung,
        )?;
        require(
            !self
                .record
                .is_cooling_down(key, settings.cooldown, self.now),
            Refusal::Cooldown,
        )?;
        // The API server refuses to evict under two budgets. Surge asks late, once the new pod counts.
        let within_budget = match cluster.catalog.budgets_of(spec).collect::<Vec<_>>()[..] {
            [] => true,
            [budget] => budget.disruptions_allowed > 0 || strategy == Strategy::Surge,
            _ => false,
        };
        require(within_budget, Refusal::DisruptionBudget)?;
        require(!node.spec().is_leaving(), Refusal::NodeUnavailable)?;
        require(
            pod.is_measured() && cluster.is_measured(node, self.now),
            Refusal::StaleMetrics,
        )?;
        Ok(strategy)
    }

    /// No rollout, no scaling, and every pod Ready.
    pub fn is_settled(&self, cluster: &Cluster, key: &WorkloadKey) -> bool {
        let catalog = &cluster.catalog;
        let reported = match &*key.kind {
            "Deployment" | "ReplicaSet" | "StatefulSet" => catalog
                .progress
                .get(key)
                .is_some_and(|progress| progress.settled),
            _ => true,
        };
        let mut controllers = cluster
            .pods_of(key)
            .map(|pod| &pod.spec().template.mobility.controller);
        let first = controllers.next();
        let scaled_lately = catalog
            .scalings
            .get(key)
            .is_some_and(|&at| at + self.settings.min_pod_age > self.now);
        reported
            && controllers.all(|controller| Some(controller) == first)
            && cluster.pods_of(key).all(|pod| pod.spec().is_serving())
            && !catalog
                .unbound
                .values()
                .any(|waiting| waiting.workload == *key)
            && !scaled_lately
    }

    fn strategy(
        &self,
        cluster: &Cluster,
        pod: &PodSpec,
        asked: Option<Strategy>,
    ) -> Result<Strategy, Refusal> {
        let (allow, key) = (&self.settings.allow, &pod.template.workload);
        let opted_in = pod.template.mobility.consent.opted_in;
        let allowed = |everywhere: bool| require(everywhere || opted_in, Refusal::OwnerNotAllowed);
        let lone = cluster.pods_of(key).nth(1).is_none();
        let unless_lone = || {
            if lone {
                Err(Refusal::LoneReplica)
            } else {
                Ok(Strategy::Evict)
            }
        };
        let strategy = match &*key.kind {
            "Pod" => {
                let granted = allow
                    .recreate_in
                    .iter()
                    .any(|namespace| **namespace == *pod.name.namespace());
                require(opted_in && granted, Refusal::BarePod).map(|()| Strategy::Recreate)
            }
            "Deployment"
                if asked == Some(Strategy::Surge)
                    || (asked.is_none() && lone && (allow.surge || opted_in)) =>
            {
                let catalog = &cluster.catalog;
                let shareable = pod.template.rules.claims.iter().all(|name| {
                    catalog
                        .claims
                        .get(name)
                        .is_some_and(|claim| !claim.exclusive)
                });
                let may_overlap = catalog
                    .progress
                    .get(key)
                    .is_some_and(|progress| progress.may_overlap);
                require(shareable && may_overlap, Refusal::UnsuitableStrategy)
                    .map(|()| Strategy::Surge)
            }
            "Deployment" | "ReplicaSet" => unless_lone(),
            // A Job serves nobody, so its only pod may go.
            "Job" | "CronJob" => allowed(allow.jobs).map(|()| Strategy::Evict),
            "StatefulSet" => allowed(allow.stateful_sets).and_then(|()| unless_lone()),
            _ => allowed(allow.other_owners).and_then(|()| unless_lone()),
        }?;
        require(
            asked.is_none_or(|asked| asked == strategy),
            Refusal::UnsuitableStrategy,
        )
        .map(|()| strategy)
    }
}
