//! A node: what its object says, and what it has been seen to use.

use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::FxHasher;

use super::latency::Place;
use super::{
    Expected, History, Labels, NODE_POOL_LABEL, Name, Platform, PodId, Profile, Resources, Taint,
    Template, Timestamp, Uid, Usage,
};

slotmap::new_key_type! { pub struct NodeId; }

impl NodeId {
    /// A small number that no other node has at the same time.
    pub fn slot(self) -> usize {
        self.0.as_ffi() as u32 as usize
    }
}

const LEAVING_TAINTS: [&str; 3] = [
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];

/// The first of these that a node has names its pool, for people and for settings.
const POOL_LABELS: [&str; 7] = [
    "trimtab.dev/pool",
    NODE_POOL_LABEL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
];

const SPOT_LABELS: [(&str, &str); 6] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
];

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSpec {
    pub name: Name,
    pub allocatable: Resources,
    /// Capacity less allocatable: what the kubelet sets aside for daemons and as its eviction threshold.
    pub reserved: Resources,
    pub max_pods: u64,
    /// Allocatable resources other than CPU, memory and pods.
    pub extended: Vec<(Name, u64)>,
    /// Ready, and neither cordoned nor being deleted.
    pub schedulable: bool,
    /// Its owner has asked that its pods be left alone.
    pub do_not_disrupt: bool,
    /// Its owner has asked that it never be removed. Its pods may still move.
    pub scale_down_disabled: bool,
    /// Work done by one of its cores, against a reference core.
    pub speed: f32,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Metric sources often name a node by one of these.
    pub addresses: Vec<Name>,
}

impl NodeSpec {
    pub fn new(name: impl Into<Name>, allocatable: Resources) -> Self {
        Self {
            name: name.into(),
            allocatable,
            reserved: Resources::default(),
            max_pods: u64::MAX,
            extended: Vec::new(),
            schedulable: true,
            do_not_disrupt: false,
            scale_down_disabled: false,
            speed: 1.0,
            labels: Labels::default(),
            taints: Vec::new(),
            addresses: Vec::new(),
        }
    }

    /// Whether a node autoscaler is draining it, or is about to.
    pub fn is_leaving(&self) -> bool {
        self.taints.iter().any(Taint::marks_leaving)
    }

    pub fn pool_name(&self) -> Option<&str> {
        POOL_LABELS.iter().find_map(|key| self.labels.get(key))
    }

    pub fn instance_type(&self) -> Option<&str> {
        self.labels.get("node.kubernetes.io/instance-type")
    }

    pub fn is_spot(&self) -> bool {
        let mut labels = SPOT_LABELS.iter();
        labels.any(|&(key, value)| self.labels.get(key) == Some(value))
    }

    /// The part of the whole node's use that counts against allocatable, given its pods' share of it.
    /// Daemons and their page cache take nothing from pods until they outgrow what is reserved for them.
    /// CPU is in reference cores.
    pub fn net_of_reserved(&self, whole: Usage, pods: Usage) -> Usage {
        let mut reserved = Usage::from(self.reserved);
        reserved.cpu *= self.speed;
        whole.saturating_sub(reserved).max(pods.min(whole))
    }
}

impl Taint {
    pub fn marks_leaving(&self) -> bool {
        LEAVING_TAINTS.contains(&&*self.key)
    }
}

/// A request reads thousands of these, so what it seldom needs is behind a pointer.
#[derive(Clone, Debug)]
pub struct Node {
    spec: Arc<NodeSpec>,
    /// False while pods are bound to it but the node watch has not shown it. The two watches run independently.
    pub(super) listed: bool,
    place: Place,
    summary: NodeSummary,
    pool_name: Option<Name>,
    pub(super) pods: Vec<PodId>,
    pub(super) occupancy: Occupancy,
    /// The pods that are assumed on this node, with their expected use.
    pub(super) assumed_pods: Vec<(Uid, Expected)>,
    pub(super) unknown_pods: u32,
    /// Use that the pods' own readings do not explain, such as system daemons.
    pub(super) unexplained: Option<Box<History>>,
    pub(super) last_sample: Option<SampleTime>,
    /// Pods that are gone, but may still show in a sample taken before they went.
    pub(super) departures: Vec<Departure>,
    /// When a terminating pod last went.
    pub(super) last_termination: Timestamp,
    load: Profile,
    fingerprint: Fingerprint,
}

/// What ranking reads from the spec of every node. It is kept inline, since cache misses dominate a request.
#[derive(Clone, Copy, Debug)]
struct NodeSummary {
    allocatable: Resources,
    capacity: Usage,
    speed: f32,
    platform: Platform,
    tainted: bool,
    open: bool,
    spot: bool,
    blocks_scale_down: bool,
}

impl NodeSummary {
    fn of(spec: &NodeSpec) -> Self {
        let Usage { cpu, memory } = spec.allocatable.into();
        Self {
            allocatable: spec.allocatable,
            capacity: Usage {
                cpu: (cpu * spec.speed).max(0.001),
                memory: memory.max(1.0),
            },
            speed: spec.speed,
            platform: Platform::of(&spec.labels),
            tainted: !spec.taints.is_empty(),
            open: spec.schedulable && !spec.is_leaving(),
            spot: spec.is_spot(),
            blocks_scale_down: spec.do_not_disrupt
                || spec.scale_down_disabled
                || spec.labels.get(CONTROL_PLANE_LABEL).is_some(),
        }
    }
}

/// A hash of a node's load, capacity and speed: while it is the same, so are they.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(u64);

/// What a node's pods add up to, by their specs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Occupancy {
    requested: Resources,
    workload_pods: u32,
    has_anti_affinity_pods: bool,
}

impl Occupancy {
    pub fn with(self, pod: &Template) -> Self {
        Self {
            requested: self.requested + pod.requests,
            workload_pods: self.workload_pods + u32::from(!pod.is_node_bound()),
            has_anti_affinity_pods: self.has_anti_affinity_pods
                || !pod.rules.pod_anti_affinity.is_empty(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SampleTime {
    /// This is by the metric source's clock.
    pub stamped: Timestamp,
    /// This is never later than when the sample arrived, so a clock that runs ahead cannot keep it fresh.
    pub taken: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub at: Timestamp,
    pub usage: Usage,
}

impl Node {
    pub(super) fn unlisted(name: Name) -> Self {
        let spec = NodeSpec::new(name, Resources::default());
        Self {
            summary: NodeSummary::of(&spec),
            spec: Arc::new(spec),
            pool_name: None,
            listed: false,
            pods: Vec::new(),
            place: Place::default(),
            occupancy: Occupancy::default(),
            assumed_pods: Vec::new(),
            unknown_pods: 0,
            unexplained: None,
            last_sample: None,
            departures: Vec::new(),
            last_termination: Timestamp::default(),
            load: Profile::default(),
            fingerprint: Fingerprint::default(),
        }
    }

    pub(super) fn list(&mut self, spec: NodeSpec, place: Place) {
        (self.listed, self.place, self.summary) = (true, place, NodeSummary::of(&spec));
        self.pool_name = spec.pool_name().map(Name::from);
        self.spec = Arc::new(spec);
        self.set_load(self.load);
    }

    pub(super) fn unlist(&mut self) {
        self.listed = false;
        Arc::make_mut(&mut self.spec).schedulable = false;
        self.summary = NodeSummary::of(&self.spec);
    }

    pub(super) fn set_load(&mut self, load: Profile) {
        let mut hasher = FxHasher::default();
        let size = [self.capacity().cpu, self.capacity().memory, self.speed()];
        for figure in load.figures().chain(size) {
            hasher.write_u32(figure.to_bits());
        }
        (self.load, self.fingerprint) = (load, Fingerprint(hasher.finish()));
    }

    pub fn spec(&self) -> &NodeSpec {
        &self.spec
    }

    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn pods(&self) -> &[PodId] {
        &self.pods
    }

    pub fn requested(&self) -> Resources {
        self.occupancy.requested
    }

    /// Whether a pod of these requests fits beside its pods.
    pub fn has_room_for(&self, requests: Resources) -> bool {
        (self.requested() + requests).fits_in(self.allocatable())
    }

    /// The requested part of CPU or of memory, whichever is more, once these requests are added.
    pub fn requested_share_with(&self, requests: Resources) -> f32 {
        let requested = Usage::from(self.requested() + requests);
        let allocatable = Usage::from(self.allocatable());
        (requested.cpu / allocatable.cpu).max(requested.memory / allocatable.memory)
    }

    /// How many of its pods would need another node if it were removed.
    pub fn workload_pods(&self) -> u32 {
        self.occupancy.workload_pods
    }

    /// Whether a node autoscaler must keep it, whatever its pods are.
    pub fn blocks_scale_down(&self) -> bool {
        self.summary.blocks_scale_down
    }

    pub fn pool_name(&self) -> Option<&Name> {
        self.pool_name.as_ref()
    }

    /// Whether its cloud may take it back at short notice.
    pub fn is_spot(&self) -> bool {
        self.summary.spot
    }

    /// Whether one of its pods has required anti-affinity.
    pub fn has_anti_affinity_pods(&self) -> bool {
        self.occupancy.has_anti_affinity_pods
    }

    /// Equal for the nodes of one zone.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Allocatable memory, and CPU in reference cores. Never zero, so that it can divide.
    pub fn capacity(&self) -> Usage {
        self.summary.capacity
    }

    pub fn allocatable(&self) -> Resources {
        self.summary.allocatable
    }

    pub fn speed(&self) -> f32 {
        self.summary.speed
    }

    pub fn platform(&self) -> Platform {
        self.summary.platform
    }

    /// How many of its pods, assumed ones included, count at a guess until their warm-up has been measured.
    pub fn unknown_pods(&self) -> u32 {
        self.unknown_pods
    }

    pub fn is_tainted(&self) -> bool {
        self.summary.tainted
    }

    /// Whether it is schedulable, and no node autoscaler is about to remove it.
    pub fn is_open(&self) -> bool {
        self.summary.open
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// Measured use, plus the expected use of pods that no sample covers yet.
    pub fn load(&self) -> &Profile {
        &self.load
    }

    pub fn sampled_at(&self) -> Option<Timestamp> {
        self.last_sample.map(|time| time.taken)
    }
}
