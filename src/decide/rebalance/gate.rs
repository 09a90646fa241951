//! The one gate that every move passes, whether planned or written by hand.

use std::collections::{BTreeMap, BTreeSet};

use super::fit;
use super::history::MoveHistory;
use super::refusal::Refusal;
use super::settings::Settings;
pub use super::strategy::Strategy;
use crate::cluster::{
    Cluster, Name, NodeId, Pod, PodId, PodSpec, Resources, Timestamp, WorkloadKey,
};

/// A move that has been admitted and has not finished.
#[derive(Clone, Debug, PartialEq)]
pub struct InFlight {
    pub workload: WorkloadKey,
    pub source: Name,
    pub target: Name,
    /// It is overdue and waits for something in its namespace, so it holds up no other.
    pub is_parked: bool,
}

/// Where the API server has lately refused a PodMigration. Planning moves there would only use up
/// the caps, so that no other pod could move.
#[derive(Clone, Debug, Default)]
pub struct HeldBack {
    pub namespaces: BTreeSet<Name>,
    pub workloads: BTreeSet<WorkloadKey>,
}

impl HeldBack {
    fn contains(&self, workload: &WorkloadKey) -> bool {
        self.namespaces.contains(workload.name.namespace()) || self.workloads.contains(workload)
    }
}

#[derive(Clone, Debug)]
pub struct Gate {
    pub settings: Settings,
    pub history: MoveHistory,
    pub in_flight: Vec<InFlight>,
    /// The workloads in flight whose old pod the cluster shows where it really is. Any other is
    /// supposed to have left already.
    pub shown_as_they_are: BTreeSet<WorkloadKey>,
    /// The schedulers that are known to call trimtab.
    pub steerable: BTreeSet<Name>,
    /// Why nothing at all may move now.
    pub closed: Option<Refusal>,
    /// The namespaces whose own breaker has tripped.
    pub tripped: BTreeSet<Name>,
    pub held_back: HeldBack,
    pub now: Timestamp,
}

/// By namespace, whether another has pods that could move. Finding out may take a pass over all pods.
#[derive(Default)]
pub(super) struct Rivals(BTreeMap<Name, bool>);

/// The checks whose result is the same for all the pods of one template.
#[derive(Clone, Copy)]
struct TemplateChecks {
    /// One of its PDBs never allows a disruption.
    forbidden: bool,
    settled: bool,
    strategy: Result<Strategy, Refusal>,
    steerable: bool,
    cooling_down: bool,
    last_move_failed: bool,
    tripped: bool,
    held_back: bool,
    within_pdb: bool,
}

pub(super) fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Gate {
    /// A gate with no past and nothing in flight.
    pub fn new(settings: Settings, steerable: BTreeSet<Name>, now: Timestamp) -> Self {
        Self {
            settings,
            history: MoveHistory::default(),
            in_flight: Vec::new(),
            shown_as_they_are: BTreeSet::new(),
            steerable,
            closed: None,
            tripped: BTreeSet::new(),
            held_back: HeldBack::default(),
            now,
        }
    }

    /// Whether a pod may move now, and how. `asked` is the strategy of a hand-written move.
    pub fn admit(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        asked: Option<Strategy>,
    ) -> Result<Strategy, Refusal> {
        self.admit_in_round(cluster, pod, asked, &mut Rivals::default())
    }

    /// As `admit`, for one of many pods in a round.
    pub(super) fn admit_in_round(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        asked: Option<Strategy>,
        rivals: &mut Rivals,
    ) -> Result<Strategy, Refusal> {
        self.closed.map_or(Ok(()), Err)?;
        let key = &pod.spec().template.workload;
        require(
            !self.tripped.contains(key.name.namespace()),
            Refusal::BreakerTripped,
        )?;
        // First, since a move under way makes its workload look unsettled and its PDB exhausted.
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
        require(self.moves_left_this_hour() > 0, Refusal::HourlyCap)?;
        require(
            self.is_within_share(cluster, key.name.namespace(), rivals),
            Refusal::NamespaceHourlyCap,
        )?;
        require(self.has_room(), Refusal::ClusterCap)?;
        require(
            in_namespace.count() < limits.in_flight_per_namespace,
            Refusal::NamespaceCap,
        )?;
        self.admit_node(cluster, pod.node())?;
        let shedding: Vec<_> = self.active_moves().map(|other| &other.source).collect();
        require(
            cluster.is_within_budget(cluster.node(pod.node()).spec(), &shedding),
            Refusal::NodePoolBudget,
        )?;
        Ok(strategy)
    }

    /// Caps delay a move, but do not make it any less worthwhile.
    pub fn without_caps(&self) -> Self {
        let mut gate = self.clone();
        gate.in_flight.clear();
        gate.settings.limits.per_hour = usize::MAX;
        gate
    }

    pub fn moves_left_this_hour(&self) -> usize {
        let made = self.history.in_last_hour(self.now).count();
        self.settings.limits.per_hour.saturating_sub(made)
    }

    /// Whether the cluster's cap allows another move in flight.
    pub fn has_room(&self) -> bool {
        self.active_moves().count() < self.settings.limits.in_flight
    }

    fn active_moves(&self) -> impl Iterator<Item = &InFlight> {
        self.in_flight.iter().filter(|other| !other.is_parked)
    }

    /// A namespace gets at most half of the hourly cap, unless no other has pods that could move.
    fn is_within_share(&self, cluster: &Cluster, namespace: &str, rivals: &mut Rivals) -> bool {
        let moved = self.history.in_last_hour(self.now);
        let own = moved.filter(|workload| workload.name.namespace() == namespace);
        let others = cluster.pods_by_workload();
        let others = others.filter(|(_, pod)| pod.spec().name.namespace() != namespace);
        let search = || {
            self.judge(cluster, others, Self::check_pod)
                .any(|it| it.1.is_ok())
        };
        own.count() < self.settings.limits.per_hour.div_ceil(2)
            || !*rivals.0.entry(namespace.into()).or_insert_with(search)
    }

    /// Whether the workload has failed to start a pod in a move, and has started none since.
    fn has_failed_start(&self, cluster: &Cluster, key: &WorkloadKey) -> bool {
        self.history.failed_start(key).is_some_and(|youngest| {
            let mut pods = cluster.pods_of(key).map(Pod::spec);
            !pods.any(|pod| pod.created > youngest && pod.is_serving())
        })
    }

    /// Whether a node may be one end of another move.
    pub fn admit_node(&self, cluster: &Cluster, id: NodeId) -> Result<(), Refusal> {
        let node = cluster.node(id);
        let name = &node.spec().name;
        let moves = self
            .active_moves()
            .filter(|other| other.source == *name || other.target == *name);
        require(cluster.is_measured(node, self.now), Refusal::StaleMetrics)?;
        require(
            moves.count() < self.settings.limits.in_flight_per_node,
            Refusal::NodeCap,
        )
    }

    /// Whether a pod of these requests could be counting on room that a move in flight has yet to free.
    pub fn awaits_room(&self, cluster: &Cluster, id: NodeId, requests: Resources) -> bool {
        let node = cluster.node(id);
        let leaving = self.active_moves();
        let leaving = leaving.filter(|other| {
            other.source == node.spec().name && !self.shown_as_they_are.contains(&other.workload)
        });
        let held = leaving.filter_map(|other| cluster.pods_of(&other.workload).next());
        let held = held.map(|pod| pod.spec().template.requests);
        held.reduce(|sum, each| sum + each)
            .is_some_and(|held| !node.has_room_for(held + requests))
    }

    /// The part of `admit` that is about the pod itself, whatever else is moving.
    pub fn eligible(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        asked: Option<Strategy>,
    ) -> Result<Strategy, Refusal> {
        let (spec, key) = (pod.spec(), &pod.spec().template.workload);
        let checks = self.checks(cluster, spec, asked, || self.is_settled(cluster, key))?;
        self.check_pod(cluster, pod, checks)
    }

    /// `eligible` for every pod.
    pub fn eligibility<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = (PodId, Result<Strategy, Refusal>)> {
        self.judge(cluster, cluster.pods_by_workload(), Self::check_pod)
    }

    /// Whether the pod could move in time. What passes by itself, such as a cooldown, does not count.
    pub fn could_move(&self, cluster: &Cluster, pod: &Pod) -> Result<Strategy, Refusal> {
        let (spec, key) = (pod.spec(), &pod.spec().template.workload);
        // Only an exhausted PDB makes it matter, and it takes a pass over the replicas to tell.
        let is_settled = || {
            let mut pdbs = cluster.catalog.pdbs_of(spec);
            pdbs.all(|pdb| pdb.disruptions_allowed > 0) || self.is_settled(cluster, key)
        };
        let checks = self.checks(cluster, spec, None, is_settled)?;
        self.check_lasting(cluster, pod, checks)
    }

    /// `could_move` for every pod, one workload after another.
    pub fn mobility<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = (PodId, Result<Strategy, Refusal>)> {
        self.judge(cluster, cluster.pods_by_workload(), Self::check_lasting)
    }

    /// What replicas that come in a row have in common is worked out once.
    fn judge<'a>(
        &'a self,
        cluster: &'a Cluster,
        pods: impl Iterator<Item = (PodId, &'a Pod)>,
        check: impl Fn(&Self, &Cluster, &Pod, TemplateChecks) -> Result<Strategy, Refusal>,
    ) -> impl Iterator<Item = (PodId, Result<Strategy, Refusal>)> {
        let mut settled: Option<(&WorkloadKey, bool)> = None;
        let mut last: Option<(&Pod, Result<TemplateChecks, Refusal>)> = None;
        pods.map(move |(id, pod)| {
            let key = &pod.spec().template.workload;
            let is_settled = || {
                let known = settled.filter(|&(known, _)| known == key);
                settled
                    .insert(known.unwrap_or_else(|| (key, self.is_settled(cluster, key))))
                    .1
            };
            let same_template = last.filter(|(last, _)| last.shares_template_with(pod));
            let (_, checks) = *last.insert(
                same_template
                    .unwrap_or_else(|| (pod, self.checks(cluster, pod.spec(), None, is_settled))),
            );
            (
                id,
                checks.and_then(|checks| check(self, cluster, pod, checks)),
            )
        })
    }

    fn checks(
        &self,
        cluster: &Cluster,
        pod: &PodSpec,
        asked: Option<Strategy>,
        is_settled: impl FnOnce() -> bool,
    ) -> Result<TemplateChecks, Refusal> {
        let (settings, catalog) = (&self.settings, &cluster.catalog);
        let (template, namespace) = (&*pod.template, pod.name.namespace());
        let (mobility, key) = (&template.mobility, &template.workload);
        require(!mobility.system_pod, Refusal::SystemPod)?;
        require(settings.selects(cluster, pod), Refusal::NotSelected)?;

        let pdbs: Vec<_> = catalog.pdbs_of(pod).collect();
        let strategy = Strategy::choose(&settings.allow, cluster, pod, asked);
        Ok(TemplateChecks {
            forbidden: pdbs.iter().any(|pdb| pdb.forbids_all),
            settled: is_settled(),
            strategy,
            steerable: self.steerable.contains(&mobility.scheduler)
                && catalog
                    .rollouts
                    .get(key)
                    .is_none_or(|rollout| !rollout.pinned),
            cooling_down: self
                .history
                .is_cooling_down(key, settings.cooldown, self.now),
            last_move_failed: self.has_failed_start(cluster, key),
            tripped: self.tripped.contains(namespace),
            held_back: self.held_back.contains(key),
            // The API server refuses to evict under two PDBs. Surge asks late, once the new pod counts.
            within_pdb: match pdbs[..] {
                [] => true,
                [pdb] => pdb.disruptions_allowed > 0 || strategy == Ok(Strategy::Surge),
                _ => false,
            },
        })
    }

    fn check_consent(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        checks: TemplateChecks,
    ) -> Result<(), Refusal> {
        let (settings, spec, node) = (&self.settings, pod.spec(), cluster.node(pod.node()));
        let mobility = &spec.template.mobility;
        let opted_out =
            spec.is_protected(self.now) || node.spec().do_not_disrupt || checks.forbidden;
        require(!opted_out, Refusal::OptedOut)?;
        require(
            settings.allow.covers_local_storage(mobility),
            Refusal::LocalStorage,
        )?;
        require(
            settings.allow.covers_inline_csi(mobility),
            Refusal::CannotJudge,
        )
    }

    fn check_lasting(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        checks: TemplateChecks,
    ) -> Result<Strategy, Refusal> {
        self.check_consent(cluster, pod, checks)?;
        let strategy = checks.strategy?;
        fit::can_evaluate(cluster, pod)?;
        // A PDB that allows nothing while every replica is Ready never will.
        require(
            checks.within_pdb || !checks.settled,
            Refusal::DisruptionBudget,
        )?;
        require(checks.steerable, Refusal::NotSteerable).map(|()| strategy)
    }

    fn check_pod(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        checks: TemplateChecks,
    ) -> Result<Strategy, Refusal> {
        self.check_consent(cluster, pod, checks)?;
        let (settings, spec, node) = (&self.settings, pod.spec(), cluster.node(pod.node()));
        require(!spec.terminating, Refusal::PodGone)?;
        require(spec.is_serving(), Refusal::NotReady)?;
        require(checks.settled, Refusal::WorkloadUnsettled)?;
        let strategy = checks.strategy?;
        require(checks.steerable, Refusal::NotSteerable)?;
        require(
            spec.age(self.now) >= settings.min_pod_age,
            Refusal::TooYoung,
        )?;
        require(!checks.cooling_down, Refusal::Cooldown)?;
        require(!checks.last_move_failed, Refusal::LastMoveFailed)?;
        require(!checks.tripped, Refusal::BreakerTripped)?;
        require(!checks.held_back, Refusal::CreateBackOff)?;
        require(checks.within_pdb, Refusal::DisruptionBudget)?;
        require(!node.spec().is_leaving(), Refusal::NodeUnavailable)?;
        require(
            !cluster.catalog.node_pool_budgets.freeze(node.spec()),
            Refusal::NodePoolBudget,
        )?;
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
                .rollouts
                .get(key)
                .is_some_and(|rollout| rollout.settled),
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
            && !catalog.pending.any_of(key)
            && !scaled_lately
    }
}
