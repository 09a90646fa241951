//! The lines of a segment. Readers ignore keys that they do not know, so one may be added; any
//! other change needs a new `VERSION`, and old ones must stay readable.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::CatalogEntry;
use super::resources::{ContainerKey, NamespaceLimits, WorkloadResources};
use crate::cluster::{
    self, DisruptionPolicy, Labels, Mobility, Name, NodeSpec, ObjectName, Peer, Resources, Rules,
    Taint, Tier, Uid, WorkloadKey,
};

pub const FORMAT: &str = "trimtab-recording";
pub const VERSION: u64 = 1;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Live,
    Prometheus,
}

/// Which parts of a pod's template were not recorded.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unknown {
    Constraints,
    /// Both the requests and the constraints are unknown.
    Requests,
}

/// A segment's first line, apart from the keys that say how to read it.
#[derive(Deserialize)]
pub struct Header {
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
}

pub type Id = u32;

/// A node's, pod's or container's id, its CPU usage in cores, and its memory usage in bytes.
#[derive(Deserialize, Serialize)]
pub struct Use(pub Id, pub Option<f32>, pub Option<u64>);

/// One interval. It describes only what is new in its segment, or has changed.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub at: jiff::Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<Template>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<Pod>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<CatalogEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<WorkloadResources>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<NamespaceLimits>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<(Id, ContainerKey)>,
    pub node_use: Vec<Use>,
    pub pod_use: Vec<Use>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub container_use: Vec<Use>,
    /// Ids of containers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub oom_kills: Vec<Id>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: Id,
    name: Name,
    millicores: u64,
    bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    reserved_millicores: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    reserved_bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "mostPods")]
    max_pods: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    extended: BTreeMap<Name, u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    speed: Option<f32>,
    #[serde(default, skip_serializing_if = "is_default")]
    unschedulable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    do_not_disrupt: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    scale_down_disabled: bool,
    #[serde(default, skip_serializing_if = "is_default", with = "labels")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guessed: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub id: Id,
    kind: Name,
    workload: ObjectName,
    millicores: u64,
    bytes: u64,
    #[serde(default, skip_serializing_if = "is_default", with = "labels")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    talks_to: Vec<(ObjectName, f32)>,
    #[serde(default, skip_serializing_if = "is_default")]
    rules: Rules,
    #[serde(default = "default_scheduler")]
    scheduler: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    controller: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default", with = "TierName")]
    tier: Tier,
    #[serde(default, skip_serializing_if = "is_default")]
    opted_in: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    opted_out: bool,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    protected_for: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "fixture")]
    system_pod: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    local_storage: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    empty_dir_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    safe_to_evict: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    inline_csi_drivers: Vec<Name>,
}

#[derive(Deserialize, Serialize)]
pub struct Pod {
    pub id: Id,
    pub name: ObjectName,
    pub node: Name,
    pub template: Id,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unknown: Option<Unknown>,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Tier", rename_all = "lowercase")]
enum TierName {
    Low,
    Normal,
    High,
    Critical,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn default_scheduler() -> Name {
    "default-scheduler".into()
}

pub mod labels {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, Labels, Name};

    pub fn serialize<S: Serializer>(labels: &Labels, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(labels.iter().map(|(key, value)| (key, value)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
        BTreeMap::<Name, Name>::deserialize(from).map(Labels::from_iter)
    }
}

impl Node {
    pub fn new(id: Id, spec: &NodeSpec, guessed: bool) -> Self {
        Self {
            id,
            name: spec.name.clone(),
            millicores: spec.allocatable.millicores,
            bytes: spec.allocatable.bytes,
            reserved_millicores: spec.reserved.millicores,
            reserved_bytes: spec.reserved.bytes,
            max_pods: Some(spec.max_pods).filter(|&max| max != u64::MAX),
            extended: spec.extended.iter().cloned().collect(),
            speed: Some(spec.speed).filter(|&speed| speed != 1.0),
            unschedulable: !spec.schedulable,
            do_not_disrupt: spec.do_not_disrupt,
            scale_down_disabled: spec.scale_down_disabled,
            labels: spec.labels.clone(),
            taints: spec.taints.clone(),
            guessed,
        }
    }
}

impl From<Node> for NodeSpec {
    fn from(node: Node) -> Self {
        let allocatable = Resources {
            millicores: node.millicores,
            bytes: node.bytes,
        };
        Self {
            reserved: Resources {
                millicores: node.reserved_millicores,
                bytes: node.reserved_bytes,
            },
            max_pods: node.max_pods.unwrap_or(u64::MAX),
            extended: node.extended.into_iter().collect(),
            schedulable: !node.unschedulable,
            do_not_disrupt: node.do_not_disrupt,
            scale_down_disabled: node.scale_down_disabled,
            speed: node.speed.unwrap_or(1.0),
            labels: node.labels,
            taints: node.taints,
            ..Self::new(node.name, allocatable)
        }
    }
}

impl Template {
    pub fn new(id: Id, template: &cluster::Template) -> Self {
        let mobility = &template.mobility;
        let opted_out = mobility.disruption.is_opted_out();
        let peer = |peer: &Peer| (peer.name.clone(), peer.traffic);
        Self {
            id,
            kind: template.workload.kind.clone(),
            workload: template.workload.name.clone(),
            millicores: template.requests.millicores,
            bytes: template.requests.bytes,
            labels: template.labels.clone(),
            talks_to: template.talks_to.iter().map(peer).collect(),
            rules: template.rules.clone(),
            scheduler: mobility.scheduler.clone(),
            controller: mobility.controller.clone().map(|uid| uid.0),
            tier: mobility.tier,
            opted_in: mobility.disruption.opted_in,
            opted_out,
            protected_for: if opted_out {
                Duration::ZERO
            } else {
                mobility.disruption.protected_for
            },
            system_pod: mobility.system_pod,
            local_storage: mobility.local_storage,
            empty_dir_only: mobility.empty_dir_only,
            safe_to_evict: mobility.safe_to_evict,
            inline_csi_drivers: mobility.inline_csi_drivers.clone(),
        }
    }
}

impl From<Template> for cluster::Template {
    fn from(template: Template) -> Self {
        let peer = |(name, traffic)| Peer { name, traffic };
        Self {
            workload: WorkloadKey {
                kind: template.kind,
                name: template.workload,
            },
            requests: Resources {
                millicores: template.millicores,
                bytes: template.bytes,
            },
            requests_to_start: Resources::default(),
            labels: template.labels,
            talks_to: template.talks_to.into_iter().map(peer).collect(),
            rules: template.rules,
            mobility: Mobility {
                scheduler: template.scheduler,
                controller: template.controller.map(Uid),
                tier: template.tier,
                disruption: DisruptionPolicy {
                    opted_in: template.opted_in,
                    protected_for: if template.opted_out {
                        Duration::MAX
                    } else {
                        template.protected_for
                    },
                },
                system_pod: template.system_pod,
                local_storage: template.local_storage,
                empty_dir_only: template.empty_dir_only,
                safe_to_evict: template.safe_to_evict,
                inline_csi_drivers: template.inline_csi_drivers,
                has_pre_stop: false,
                keeps_memory: false,
            },
        }
    }
}
