//! What pods, nodes and the whole cluster are taken to use, measured or not.

use std::time::Duration;

use super::node::Occupancy;
use super::pod::Coverage;
use super::workload::Workload;
use super::{Cluster, Node, NodeId, Pod, Profile, Template, Timestamp, Usage};

/// For a pod that requests nothing. kube-scheduler assumes the same when it scores.
const DEFAULT_USE: Usage = Usage {
    cpu: 0.1,
    memory: 200.0 * 1024.0 * 1024.0,
};
/// A pod that is idle now should still prefer the cooler node.
const MIN_USE: Usage = Usage {
    cpu: 0.005,
    memory: 0.0,
};
/// A node without metrics is taken to be at least this full.
const UNMEASURED_LOAD: f32 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub profile: Profile,
    pub basis: Basis,
    /// Whether no measurement backs it, so that it may be far too low.
    pub is_guess: bool,
}

/// Where an expected use came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Workload,
    Request,
    Default,
}

/// A sum over nodes that have fresh metrics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub load: Profile,
    pub capacity: Usage,
    pub nodes: usize,
}

impl Totals {
    pub(super) fn add(&mut self, node: &Node) {
        self.load += node.load();
        self.capacity += node.capacity();
        self.nodes += 1;
    }

    /// CPU use over capacity.
    pub fn utilization(&self) -> f32 {
        if self.nodes == 0 {
            0.0
        } else {
            self.load.latest / self.capacity.cpu
        }
    }

    /// The capacity of the average node.
    pub fn mean_capacity(&self) -> Usage {
        let nodes = self.nodes.max(1) as f32;
        Usage {
            cpu: self.capacity.cpu / nodes,
            memory: self.capacity.memory / nodes,
        }
    }
}

/// A workload that was idle and has since more than doubled is probably about to work, so its past is no guide.
fn is_guess(workload: &Workload) -> bool {
    workload.typical.as_ref().is_none_or(|typical| {
        typical.profile().peak < DEFAULT_USE.cpu
            && workload.replicas > 2 * workload.measured_replicas
    })
}

impl Node {
    /// The load to assume without fresh metrics, among nodes at `mean` utilization: missing is not idle.
    #[cold]
    pub fn assumed_load(&self, mean: f32) -> Profile {
        let capacity = self.capacity();
        self.load().raised_to(Usage {
            cpu: capacity.cpu * mean.max(UNMEASURED_LOAD),
            memory: capacity.memory * UNMEASURED_LOAD,
        })
    }
}

impl Cluster {
    /// What a new pod will use once it has warmed up.
    pub fn expected_use(&self, template: &Template) -> Expected {
        let mut expected = self.typical_use(template);
        expected.profile.requested = template.requests.into();
        expected
    }

    fn typical_use(&self, template: &Template) -> Expected {
        if let Some(workload) = self.workloads.get(&template.workload)
            && let Some(typical) = &workload.typical
        {
            return Expected {
                profile: typical.profile().raised_to(MIN_USE),
                basis: Basis::Workload,
                is_guess: is_guess(workload),
            };
        }
        let requested = Usage::from(template.requests);
        let usage = Usage {
            cpu: if requested.cpu > 0.0 {
                requested.cpu
            } else {
                DEFAULT_USE.cpu
            },
            memory: if requested.memory > 0.0 {
                requested.memory
            } else {
                DEFAULT_USE.memory
            },
        };
        let basis = if requested.cpu > 0.0 {
            Basis::Request
        } else {
            Basis::Default
        };
        Expected {
            profile: Profile::steady(usage.max(MIN_USE)),
            basis,
            is_guess: true,
        }
    }

    /// The pod's part of its node's load.
    pub fn load_of(&self, pod: &Pod) -> Profile {
        let usual = || {
            pod.history.map_or_else(
                || self.expected_use(&pod.spec.template).profile,
                |own| *own.profile(),
            )
        };
        let mut load = match pod.coverage {
            Coverage::InFlight | Coverage::Measured(_) => usual(),
            Coverage::Warming(reading) => usual().raised_to(reading.usage),
            Coverage::WithinNode => Profile::default(),
        };
        load.requested = pod.spec.template.requests.into();
        load
    }

    /// System pods do not count, since they land on every node alike.
    fn is_unknown(&self, pod: &Pod) -> bool {
        matches!(pod.coverage, Coverage::InFlight | Coverage::Warming(_))
            && pod.history.is_none()
            && !pod.spec.template.mobility.system_pod
            && is_guess(&self.workloads.all[pod.workload])
    }

    pub fn is_measured(&self, node: &Node, now: Timestamp) -> bool {
        node.sampled_at()
            .is_some_and(|at| now <= at + self.settings.stale_after)
    }

    pub fn sample_age(&self, node: &Node, now: Timestamp) -> Option<Duration> {
        node.sampled_at().map(|at| now.since(at))
    }

    /// Whether the node's sample is late enough to hold nothing of the last pod that was stopped there.
    pub fn is_sampled_since_last_termination(&self, node: &Node) -> bool {
        node.sampled_at()
            .is_some_and(|at| at >= node.last_termination + self.settings.warm_up)
    }

    /// As of the last `tick`.
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// The standard deviation of the measured nodes' CPU utilization, weighted by capacity.
    pub fn imbalance(&self, now: Timestamp) -> f32 {
        let measured = self
            .nodes()
            .filter(|(_, node)| self.totals.nodes > 0 && self.is_measured(node, now));
        let deviations = measured.map(|(_, node)| {
            let cores = node.capacity().cpu;
            cores / self.totals.capacity.cpu
                * (node.load().latest / cores - self.totals.utilization()).powi(2)
        });
        deviations.fold(0.0, |sum, each| sum + each).sqrt()
    }

    pub(super) fn sum_totals(&mut self, now: Timestamp) {
        let mut totals = Totals::default();
        for (_, node) in self.nodes().filter(|(_, node)| self.is_measured(node, now)) {
            totals.add(node);
        }
        self.totals = totals;
    }

    /// Brings a node's sums up to date once its pods have changed.
    pub(super) fn recompute_node(&mut self, id: NodeId) {
        let pods = self.nodes[id].pods.iter();
        self.nodes[id].occupancy = pods.fold(Occupancy::default(), |sum, &pod| {
            sum.with(&self.pods[pod].spec.template)
        });
        self.sum_load(id);
    }

    /// Sums a node's load afresh, so that no error builds up, or drops a node that nothing refers to.
    pub(super) fn sum_load(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if !node.listed && node.pods.is_empty() && node.assumed_pods.is_empty() {
            self.node_ids.remove_unlisted(&node.spec().name);
            self.nodes.remove(id);
            return;
        }
        let mut load = node
            .unexplained
            .as_ref()
            .map_or_else(Profile::default, |history| *history.profile());
        let mut unknown_pods = 0;
        for &pod in &node.pods {
            let pod = &self.pods[pod];
            load += &self.load_of(pod);
            unknown_pods += u32::from(self.is_unknown(pod));
        }
        for (_, expected) in &node.assumed_pods {
            load += &expected.profile;
            unknown_pods += u32::from(expected.is_guess);
        }
        self.nodes[id].unknown_pods = unknown_pods;
        self.nodes[id].set_load(load);
    }
}
