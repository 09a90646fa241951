//! What pods and nodes use. The kubelets write which pods run where, the caller shapes their
//! load, and the metrics API and the exporter read it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::object_info::{NodeInfo, PodInfo};
use super::usage::Usage;

/// The cluster's load, and the faults in how it is reported. Clones share their state.
///
/// A pod uses what its `trimtab.dev/sandbox-cpu` and `-memory` annotations say, else what the
/// replay gives for its `trimtab.dev/sandbox-series`, else its containers' requests. A node
/// uses the sum of its pods and its background, even beyond its capacity.
#[derive(Clone, Default)]
pub struct Load(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By UID.
    nodes: BTreeMap<String, Arc<NodeInfo>>,
    /// By UID.
    pods: BTreeMap<String, Arc<PodInfo>>,
    backgrounds: BTreeMap<String, Usage>,
    replay: Option<Replay>,
    frozen: Option<Snapshot>,
    hidden: BTreeSet<String>,
    rejecting: BTreeSet<String>,
    backdating: Duration,
    postdating: Duration,
    api_faults: ApiFaults,
}

#[derive(Clone, Default)]
pub(super) struct ApiFaults {
    pub fails: bool,
    pub fails_for_pods: bool,
    pub stalls: bool,
    /// By node.
    pub cpu_texts: BTreeMap<String, String>,
}

type Series = dyn Fn(&str, Duration) -> Option<Usage> + Send;

struct Replay {
    series: Box<Series>,
    started: Instant,
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub taken: Timestamp,
    pub nodes: Vec<(Arc<NodeInfo>, Usage)>,
    pub pods: Vec<(Arc<PodInfo>, Usage)>,
}

impl Load {
    /// Sets what a node uses apart from its pods.
    pub fn set_background(&self, node: &str, usage: Usage) {
        self.0.lock().backgrounds.insert(node.into(), usage);
    }

    /// Installs the source for pods with a series annotation. It gets the pod's key and the
    /// time since this call, and must not call back into this `Load`.
    pub fn replay(&self, series: impl Fn(&str, Duration) -> Option<Usage> + Send + 'static) {
        self.0.lock().replay = Some(Replay {
            series: Box::new(series),
            started: Instant::now(),
        });
    }

    /// What each node really uses now, whatever is being reported.
    pub fn node_usage(&self) -> BTreeMap<String, Usage> {
        let nodes = self.0.lock().measure().nodes.into_iter();
        nodes
            .map(|(node, usage)| (node.name.clone(), usage))
            .collect()
    }

    /// Repeats the present sample until [`Self::thaw`]. The metrics API repeats its timestamps
    /// too; Prometheus stamps each scrape itself.
    pub fn freeze(&self) {
        let mut state = self.0.lock();
        state.frozen = Some(state.measure());
    }

    pub fn thaw(&self) {
        self.0.lock().frozen = None;
    }

    /// Leaves a node and its pods out of all metrics, as after a failed scrape.
    pub fn hide(&self, node: &str) {
        self.0.lock().hidden.insert(node.into());
    }

    pub fn show(&self, node: &str) {
        self.0.lock().hidden.remove(node);
    }

    /// While `rejects`, the node's kubelet fails every new pod at admission.
    pub fn reject_pods(&self, node: &str, rejects: bool) {
        let rejecting = &mut self.0.lock().rejecting;
        if rejects {
            rejecting.insert(node.into());
        } else {
            rejecting.remove(node);
        }
    }

    pub(super) fn rejects_pods(&self, node: &str) -> bool {
        self.0.lock().rejecting.contains(node)
    }

    /// Makes the metrics API's timestamps this much older. Zero undoes it.
    pub fn backdate(&self, by: Duration) {
        self.0.lock().backdating = by;
    }

    /// Makes the metrics API's timestamps this much newer.
    pub fn postdate(&self, by: Duration) {
        self.0.lock().postdating = by;
    }

    /// While `fails`, the metrics API answers 503.
    pub fn fail_api(&self, fails: bool) {
        self.0.lock().api_faults.fails = fails;
    }

    /// Until [`Self::mend`], the metrics API answers 503 for pods alone.
    pub fn fail_api_for_pods(&self) {
        self.0.lock().api_faults.fails_for_pods = true;
    }

    /// Until [`Self::mend`], the metrics API keeps its callers waiting.
    pub fn stall_api(&self) {
        self.0.lock().api_faults.stalls = true;
    }

    /// Until [`Self::mend`], the metrics API gives this text as a node's CPU use.
    pub fn misreport(&self, node: &str, cpu: &str) {
        self.0
            .lock()
            .api_faults
            .cpu_texts
            .insert(node.into(), cpu.into());
    }

    /// Ends every fault in how the load is reported.
    pub fn mend(&self) {
        let mut state = self.0.lock();
        state.frozen = None;
        state.hidden.clear();
        (state.backdating, state.postdating) = Default::default();
        state.api_faults = ApiFaults::default();
    }

    pub(super) fn api_faults(&self) -> ApiFaults {
        self.0.lock().api_faults.clone()
    }

    /// The load as the metric sources see it.
    pub(super) fn reported(&self) -> Snapshot {
        let state = self.0.lock();
        let mut snapshot = state.frozen.clone().unwrap_or_else(|| state.measure());
        let shown = |node: &str| !state.hidden.contains(node);
        snapshot.nodes.retain(|(node, _)| shown(&node.name));
        snapshot.pods.retain(|(pod, _)| shown(&pod.node));
        snapshot.taken = earlier(snapshot.taken + state.postdating, state.backdating);
        snapshot
    }

    pub(super) fn apply_node(&self, node: &Node) {
        let object_info = Arc::new(NodeInfo::of(node));
        let uid = node.uid().unwrap_or_default();
        self.0.lock().nodes.insert(uid, object_info);
    }

    pub(super) fn remove_node(&self, uid: &str) {
        self.0.lock().nodes.remove(uid);
    }

    pub(super) fn apply_pod(&self, pod: &Pod) {
        if let Some(object_info) = PodInfo::of(pod) {
            let uid = object_info.uid.clone();
            self.0.lock().pods.insert(uid, Arc::new(object_info));
        }
    }

    pub(super) fn remove_pod(&self, uid: &str) {
        self.0.lock().pods.remove(uid);
    }
}

impl State {
    fn measure(&self) -> Snapshot {
        let mut nodes = BTreeMap::new();
        for node in self.nodes.values() {
            let background = self.backgrounds.get(&node.name).copied();
            nodes.insert(&node.name, (node.clone(), background.unwrap_or_default()));
        }
        let replay = self.replay.as_ref();
        let replay = replay.map(|replay| (&replay.series, replay.started.elapsed()));
        let mut pods = Vec::with_capacity(self.pods.len());
        for pod in self.pods.values() {
            let Some((_, total)) = nodes.get_mut(&pod.node) else {
                continue;
            };
            let unless_fixed = replay
                .and_then(|(series, elapsed)| series(pod.series.as_deref()?, elapsed))
                .unwrap_or(pod.requests);
            let usage = Usage {
                cores: pod.cores.unwrap_or(unless_fixed.cores),
                memory_bytes: pod.memory_bytes.unwrap_or(unless_fixed.memory_bytes),
            };
            *total += usage;
            pods.push((pod.clone(), usage));
        }
        Snapshot {
            taken: Timestamp::now(),
            nodes: nodes.into_values().collect(),
            pods,
        }
    }
}

pub(super) fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(Timestamp::UNIX_EPOCH)
}
