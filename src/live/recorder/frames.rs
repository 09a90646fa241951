//! Turns one page of Prometheus's history into a frame for each timestamp.
//!
//! Unlike the backfill, it pairs CPU with memory point by point: a pod's node may have to be looked
//! up for each timestamp, and a node or pod with half its usage still belongs in the frame.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::containers::ContainerTallies;
use super::inventory::Inventory;
use super::kube_state::{KubeState, by_pod};
use crate::cluster::{Name, ObjectName, Template, Timestamp};
use crate::live::sources::prometheus::Series;
use crate::live::sources::usage::containers::ContainerUsage;
use crate::live::sources::usage::queries::{CpuAndMemory, PartialUsage};
use crate::store::recording::resources::ContainerKey;
use crate::store::recording::{BoundPod, Frame, Unknown};

/// The replies to all queries for one of the pager's ranges.
#[derive(Default)]
pub struct Page {
    pub nodes: CpuAndMemory<Vec<Series>>,
    pub pods: CpuAndMemory<Vec<Series>>,
    pub containers: Vec<(Timestamp, ContainerUsage)>,
    pub kube_state: KubeState,
}

#[derive(Default)]
struct FrameBuilder {
    nodes: BTreeMap<Name, PartialUsage>,
    pods: BTreeMap<(Name, ObjectName), PartialUsage>,
    /// The pods that kube-state-metrics lists, which are none while it is down.
    listed: BTreeSet<(Name, ObjectName)>,
    containers: ContainerTallies,
}

type Builders = BTreeMap<Timestamp, FrameBuilder>;
/// Each pod's template is worked out once for a page.
type Templates = FxHashMap<ObjectName, (Arc<Template>, Option<Unknown>)>;
/// Stores a value as the CPU or as the memory side of a usage, unless an earlier series has.
type Setter = fn(&mut PartialUsage, f32);

fn with_setters(replies: &CpuAndMemory<Vec<Series>>) -> impl Iterator<Item = (&[Series], Setter)> {
    let set_cpu: Setter = |usage, cores| _ = usage.cpu.get_or_insert(cores);
    let set_memory: Setter = |usage, bytes| _ = usage.memory.get_or_insert(bytes);
    [(&*replies.cpu, set_cpu), (&*replies.memory, set_memory)].into_iter()
}

impl Page {
    /// Returns the number of series in the largest reply.
    pub fn max_series(&self) -> usize {
        let KubeState { pods, requests, .. } = &self.kube_state;
        self.pods.cpu.len().max(pods.len()).max(requests.len())
    }

    pub fn frames(self, inventory: &mut Inventory) -> Vec<Frame> {
        inventory.update(&self.kube_state);
        let mut builders = self.builders_with_nodes(inventory);
        self.add_measured_pods(&mut builders, inventory);
        self.add_listed_pods(&mut builders, inventory);
        self.add_containers(&mut builders, inventory);
        let mut templates = Templates::default();
        builders
            .into_iter()
            .map(|(at, builder)| builder.build(at, inventory, &mut templates))
            .collect()
    }

    /// Starts a frame at each timestamp at which any node was measured.
    fn builders_with_nodes(&self, inventory: &mut Inventory) -> Builders {
        let mut builders = Builders::new();
        for (reply, set) in with_setters(&self.nodes) {
            for series in reply {
                let Some(node) = inventory.node_of(series) else {
                    continue;
                };
                for (at, value) in series.points() {
                    let nodes = &mut builders.entry(at).or_default().nodes;
                    set(nodes.entry(node.clone()).or_default(), value as f32);
                }
            }
        }
        // A node whose exporter was down is still there.
        for series in &self.kube_state.allocatable {
            let Some(node) = inventory.node_of(series) else {
                continue;
            };
            for (at, _) in series.points() {
                if let Some(builder) = builders.get_mut(&at) {
                    builder.nodes.entry(node.clone()).or_default();
                }
            }
        }
        builders
    }

    fn add_measured_pods(&self, builders: &mut Builders, inventory: &mut Inventory) {
        for (reply, set) in with_setters(&self.pods) {
            for (series, pod) in by_pod(reply) {
                for (at, value) in series.points() {
                    if let Some(builder) = builders.get_mut(&at)
                        && let Some(node) = inventory.node_of_pod(&pod, series, at)
                    {
                        set(builder.add_pod(node, &pod), value as f32);
                    }
                }
            }
        }
    }

    fn add_containers(&self, builders: &mut Builders, inventory: &Inventory) {
        for readings in self.containers.chunk_by(|a, b| a.1.pod == b.1.pod) {
            let workload = inventory.workload_of(&readings[0].1.pod);
            for (at, reading) in readings {
                if let Some(builder) = builders.get_mut(at) {
                    builder.containers.add(&workload, reading);
                }
            }
        }
        for (series, pod) in by_pod(&self.kube_state.oom_kills) {
            let container = ContainerKey {
                workload: inventory.workload_of(&pod),
                name: series.label("container").unwrap_or_default().into(),
            };
            for (at, _) in series.points() {
                if let Some(builder) = builders.get_mut(&at) {
                    builder.containers.add_oom_kill(container.clone());
                }
            }
        }
    }

    fn add_listed_pods(&self, builders: &mut Builders, inventory: &mut Inventory) {
        for (series, pod) in by_pod(&self.kube_state.pods) {
            for (at, _) in series.points() {
                if let Some(builder) = builders.get_mut(&at)
                    && let Some(node) = inventory.node_of_pod(&pod, series, at)
                {
                    builder.listed.insert((node.clone(), pod.clone()));
                    builder.add_pod(node, &pod);
                }
            }
        }
    }
}

impl FrameBuilder {
    fn add_pod(&mut self, node: Name, pod: &ObjectName) -> &mut PartialUsage {
        self.nodes.entry(node.clone()).or_default();
        self.pods.entry((node, pod.clone())).or_default()
    }

    fn build(
        mut self,
        at: Timestamp,
        inventory: &mut Inventory,
        templates: &mut Templates,
    ) -> Frame {
        let nodes = self.nodes.iter();
        let nodes =
            nodes.filter_map(|(name, usage)| Some((inventory.node(name, at)?, usage.complete())));
        let nodes = nodes.collect();
        let names = self.nodes.into_keys();
        let guessed_nodes = names.filter(|name| inventory.is_guessed(name)).collect();
        // cAdvisor's series are missing while a kubelet cannot be scraped, and linger for five
        // minutes after a pod has ended. So they count only for pods that kube-state-metrics
        // says nothing about.
        self.pods.retain(|key, usage| {
            if !self.listed.is_empty() && inventory.was_listed(&key.1) {
                self.listed.contains(key)
            } else {
                usage.memory.is_some()
            }
        });
        let pods = self.pods.into_iter().map(|((node, name), usage)| {
            let cached = templates.entry(name.clone());
            let (template, unknown) = cached.or_insert_with(|| inventory.template(&name)).clone();
            let placed = BoundPod {
                name,
                node,
                template,
                unknown,
            };
            (placed, usage.complete())
        });
        Frame {
            at,
            nodes,
            guessed_nodes,
            pods: pods.collect(),
            containers: self.containers.into_readings(),
            ..Frame::default()
        }
    }
}
