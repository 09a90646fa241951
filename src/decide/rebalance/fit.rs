//! Whether kube-scheduler would let a running pod's replacement onto a node, would score it no lower,
//! and whether it could start there.
//!
//! Where the old pod's presence matters, the answer is the cautious one: it repels its replacement
//! until it is gone, and it does not attract it.

use std::collections::BTreeMap;

use super::domains::Domains;
use super::gate::Strategy;
use super::refusal::Refusal;
use super::soft_constraints::SoftConstraints;
use crate::cluster::{
    Backoff, Cluster, Name, Node, NodeId, NodeSpec, NodeTerm, Pod, PodId, PodSpec, Resources,
    Spread, Template, Uid,
};

pub struct Fit<'a> {
    cluster: &'a Cluster,
    pod: &'a PodSpec,
    source: NodeId,
    /// What the replacement will request.
    requests: Resources,
    accepts_spot: bool,
    failing_nodes: BTreeMap<NodeId, Backoff>,
    /// For each volume, the nodes that reach it.
    volumes: Vec<&'a [NodeTerm]>,
    pod_affinity: Vec<Domains<'a>>,
    pod_anti_affinity: Vec<Domains<'a>>,
    /// Each constraint comes with the most matching pods that a domain may already hold.
    spreads: Vec<(Domains<'a>, u32)>,
    soft_constraints: SoftConstraints<'a>,
}

/// The pods with required anti-affinity. There are few, and every `Fit` has to check them all.
pub fn anti_affinity(cluster: &Cluster) -> impl Iterator<Item = PodId> {
    let nodes = cluster
        .nodes_with_pods()
        .filter(|node| node.has_anti_affinity_pods());
    nodes
        .flat_map(|node| node.pods().iter().copied())
        .filter(|&id| {
            !cluster
                .pod(id)
                .spec()
                .template
                .rules
                .pod_anti_affinity
                .is_empty()
        })
}

impl<'a> Fit<'a> {
    pub fn new(
        cluster: &'a Cluster,
        running: &'a Pod,
        strategy: Strategy,
        anti_affinity: &[PodId],
    ) -> Result<Self, Refusal> {
        let (pod, catalog) = (running.spec(), &cluster.catalog);
        let rules = &pod.template.rules;

        let pod_affinity = rules.pod_affinity.iter().map(|term| {
            // The scheduler counts only pods that satisfy all the terms at once.
            let attracts = |other: &&Pod| {
                let other = other.spec();
                other.uid != pod.uid
                    && !other.terminating
                    && rules
                        .pod_affinity
                        .iter()
                        .all(|term| catalog.term_matches(term, other))
            };
            Domains::count(
                cluster,
                &term.topology_key,
                cluster.pods_matching(term).filter(attracts),
            )
        });
        let own_anti_affinity = rules
            .pod_anti_affinity
            .iter()
            .map(|term| Domains::count(cluster, &term.topology_key, cluster.pods_matching(term)));
        let others_anti_affinity =
            anti_affinity
                .iter()
                .map(|&id| cluster.pod(id))
                .flat_map(|other| {
                    let terms = other
                        .spec()
                        .template
                        .rules
                        .pod_anti_affinity
                        .iter()
                        .filter(|term| catalog.term_matches(term, pod));
                    terms.map(move |term| {
                        Domains::count(cluster, &term.topology_key, [other].into_iter())
                    })
                });
        let required = rules.spreads.iter().filter(|spread| spread.required);
        // The spread must hold once the old pod has gone. Under Surge the scheduler still counts that pod,
        // unless the constraint selects by the template's hash.
        let limits = |spread: &'a Spread| {
            let labels = spread.pods.labels.as_ref();
            let is_counted = strategy == Strategy::Surge
                && !labels.is_some_and(|labels| labels.has_key("pod-template-hash"));
            let meanwhile = is_counted.then(|| spread_limit(cluster, pod, spread, None));
            let afterwards = spread_limit(cluster, pod, spread, Some(&pod.uid));
            [afterwards].into_iter().chain(meanwhile)
        };
        Ok(Self {
            cluster,
            pod,
            source: running.node(),
            requests: replacement_requests(cluster, &pod.template),
            accepts_spot: runs_on_spot(cluster, &pod.template),
            failing_nodes: cluster.failing_nodes(&pod.template, cluster.last_tick()),
            volumes: volume_topology(cluster, running)?,
            pod_affinity: pod_affinity.collect(),
            pod_anti_affinity: own_anti_affinity.chain(others_anti_affinity).collect(),
            spreads: required.flat_map(limits).collect(),
            soft_constraints: SoftConstraints::new(cluster, pod),
        })
    }

    pub fn check(&self, id: NodeId) -> Result<(), Refusal> {
        self.passes_filters(id)?;
        self.is_advisable(id)
    }

    /// Whether kube-scheduler would allow the node.
    pub fn passes_filters(&self, id: NodeId) -> Result<(), Refusal> {
        self.filter(id, |node| self.has_room(node))
    }

    /// As `check`, supposing that other pods have left the node to make room.
    pub fn check_with_room_made(&self, id: NodeId) -> Result<(), Refusal> {
        self.filter(id, |_| true)?;
        self.is_advisable(id)
    }

    fn filter(&self, id: NodeId, has_room: impl Fn(&Node) -> bool) -> Result<(), Refusal> {
        let node = self.cluster.node(id);
        let (spec, rules) = (node.spec(), &self.pod.template.rules);
        let refusal = if id == self.source {
            Refusal::AlreadyThere
        } else if !spec.schedulable || spec.is_leaving() {
            Refusal::NodeUnavailable
        } else if !rules.selects(spec) {
            Refusal::NodeAffinity
        } else if !rules.may_run_despite_taints(spec) {
            Refusal::UntoleratedTaint
        } else if !has_room(node) {
            Refusal::Requests
        } else if self.has_port_taken(node) {
            Refusal::HostPortTaken
        } else if !self.reaches_volumes(spec) {
            Refusal::Volume
        } else if !self.meets_pod_affinity(spec) {
            Refusal::PodAffinity
        } else if self.breaks_spreading(spec) {
            Refusal::Spreading
        } else {
            return Ok(());
        };
        Err(refusal)
    }

    fn is_advisable(&self, id: NodeId) -> Result<(), Refusal> {
        let (node, source) = (self.cluster.node(id), self.cluster.node(self.source));
        let refusal = if !self.soft_constraints.at_least(node.spec(), source.spec()) {
            Refusal::Preference
        } else if node.is_spot() && !self.accepts_spot {
            Refusal::Spot
        } else if !self.runs_on(node) {
            Refusal::Platform
        } else if self.failing_nodes.contains_key(&id) {
            Refusal::NodeFailing
        } else {
            return Ok(());
        };
        Err(refusal)
    }

    fn runs_on(&self, node: &Node) -> bool {
        let home = self.cluster.node(self.source).platform();
        self.cluster.runs_on(&self.pod.template, home, node)
    }

    fn neighbours(&self, node: &Node) -> impl Iterator<Item = &Template> {
        let pods = node.pods().iter();
        pods.map(|&id| &*self.cluster.pod(id).spec().template)
    }

    fn has_port_taken(&self, node: &Node) -> bool {
        self.pod.template.rules.host_ports.iter().any(|port| {
            self.neighbours(node)
                .flat_map(|other| &other.rules.host_ports)
                .any(|taken| port.clashes_with(taken))
        })
    }

    fn reaches_volumes(&self, node: &NodeSpec) -> bool {
        let mut volumes = self.volumes.iter();
        volumes.all(|terms| terms.iter().any(|term| term.matches(node)))
    }

    fn meets_pod_affinity(&self, node: &NodeSpec) -> bool {
        let has_pods = |domains: &Domains| domains.around(node).unwrap_or(0) > 0;
        self.pod_affinity.iter().all(has_pods) && !self.pod_anti_affinity.iter().any(has_pods)
    }

    fn breaks_spreading(&self, node: &NodeSpec) -> bool {
        let mut spreads = self.spreads.iter();
        spreads.any(|(domains, most)| domains.around(node).is_none_or(|pods| pods > *most))
    }

    fn has_room(&self, node: &Node) -> bool {
        let (spec, own) = (node.spec(), &*self.pod.template);
        let all = || self.neighbours(node).chain([own]);
        let amount = |list: &[(Name, u64)], resource: &Name| {
            list.iter()
                .find(|(name, _)| name == resource)
                .map_or(0, |&(_, amount)| amount)
        };
        (node.pods().len() as u64) < spec.max_pods
            && node.has_room_for(self.requests)
            && own.rules.extended.iter().all(|(resource, _)| {
                all()
                    .map(|template| amount(&template.rules.extended, resource))
                    .fold(0, u64::saturating_add)
                    <= amount(&spec.extended, resource)
            })
    }
}

/// A pod that was resized in place is replaced by one with its template's requests.
pub fn replacement_requests(cluster: &Cluster, pod: &Template) -> Resources {
    let rollout = cluster.catalog.rollouts.get(&pod.workload);
    pod.requests
        .max(rollout.map(|it| it.requests).unwrap_or_default())
}

/// Whether a pod of the workload is on a spot node.
pub fn runs_on_spot(cluster: &Cluster, pod: &Template) -> bool {
    let mut nodes = cluster.replicas(&pod.workload).keys();
    nodes.any(|&node| cluster.node(node).is_spot())
}

/// Fails for a pod whose volumes or devices rule out every move.
pub fn can_evaluate(cluster: &Cluster, pod: &Pod) -> Result<(), Refusal> {
    volume_topology(cluster, pod).map(drop)
}

fn volume_topology<'a>(cluster: &'a Cluster, pod: &Pod) -> Result<Vec<&'a [NodeTerm]>, Refusal> {
    let rules = &pod.spec().template.rules;
    if rules.opaque {
        return Err(Refusal::CannotJudge);
    }
    let mut topology = Vec::new();
    for name in &rules.pvcs {
        let pvc = cluster.catalog.pvcs.get(name).ok_or(Refusal::CannotJudge)?;
        let users = cluster
            .node(pod.node())
            .pods()
            .iter()
            .filter(|&&id| cluster.pod(id).spec().template.rules.pvcs.contains(name));
        // A neighbour would keep it attached here.
        if pvc.exclusive && users.count() > 1 {
            return Err(Refusal::Volume);
        }
        topology.extend(
            cluster
                .catalog
                .volumes
                .get(&pvc.volume)
                .ok_or(Refusal::CannotJudge)?
                .as_deref(),
        );
    }
    Ok(topology)
}

fn spread_limit<'a>(
    cluster: &'a Cluster,
    pod: &'a PodSpec,
    spread: &'a Spread,
    without: Option<&Uid>,
) -> (Domains<'a>, u32) {
    let (rules, key) = (&pod.template.rules, &*spread.pods.topology_key);
    let counts = |node: &NodeSpec| {
        rules
            .spreads
            .iter()
            .all(|other| !other.required || node.labels.get(&other.pods.topology_key).is_some())
            && (!spread.honours_affinity || rules.selects(node))
            && (!spread.honours_taints || rules.may_run_despite_taints(node))
    };
    let nodes = || {
        cluster
            .nodes()
            .map(|(_, node)| node)
            .filter(|node| counts(node.spec()))
    };
    let matching = cluster.pods_matching(&spread.pods).filter(|other| {
        let (node, other) = (cluster.node(other.node()), other.spec());
        !other.terminating && Some(&other.uid) != without && node.is_listed() && counts(node.spec())
    });
    let mut domains = Domains::count(cluster, key, matching);
    for value in nodes().filter_map(|node| node.spec().labels.get(key)) {
        domains.pods.entry(value).or_default();
    }
    let enough_domains = domains.pods.len() >= spread.min_domains;
    let fewest = match domains.pods.values().min() {
        Some(&fewest) if enough_domains => fewest,
        _ => 0,
    };
    let itself = u32::from(cluster.catalog.term_matches(&spread.pods, pod));
    (
        domains,
        fewest
            .saturating_add(spread.max_skew)
            .saturating_sub(itself),
    )
}
