//! Turns the series of one page of the past into a frame for each moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::inventory::Inventory;
use super::objects::{Objects, by_pod};
use crate::cluster::{Name, ObjectName, Template, Timestamp, Usage};
use crate::live::sources::prometheus::Series;
use crate::store::recording::{Frame, Placed, Unknown};

/// Use is CPU, then memory.
#[derive(Default)]
pub struct Page {
    pub nodes: [Vec<Series>; 2],
    pub pods: [Vec<Series>; 2],
    pub objects: Objects,
}

/// CPU and memory, of which either may be missing.
#[derive(Clone, Copy, Default)]
struct Halves([Option<f32>; 2]);

impl Halves {
    fn whole(self) -> Option<Usage> {
        let [cpu, memory] = self.0;
        cpu.zip(memory).map(|(cpu, memory)| Usage { cpu, memory })
    }
}

#[derive(Default)]
struct Moment {
    nodes: BTreeMap<Name, Halves>,
    pods: BTreeMap<(Name, ObjectName), Halves>,
    /// By kube-state-metrics. Empty while that is down.
    listed: BTreeSet<(Name, ObjectName)>,
}

type Moments = BTreeMap<Timestamp, Moment>;
/// Worked out once a page for each pod.
type Templates = FxHashMap<ObjectName, (Arc<Template>, Option<Unknown>)>;

impl Page {
    pub fn frames(self, inventory: &mut Inventory) -> Vec<Frame> {
        inventory.learn(&self.objects);
        let mut moments = self.moments_with_nodes(inventory);
        self.add_measured_pods(&mut moments, inventory);
        self.add_listed_pods(&mut moments, inventory);
        let mut templates = Templates::default();
        let frame = |(at, moment): (_, Moment)| moment.frame(at, inventory, &mut templates);
        moments.into_iter().map(frame).collect()
    }

    /// There is a moment wherever any node was measured.
    fn moments_with_nodes(&self, inventory: &mut Inventory) -> Moments {
        let mut moments = Moments::new();
        for (half, all) in self.nodes.iter().enumerate() {
            for series in all {
                let Some(node) = inventory.node_of(series) else {
                    continue;
                };
                for (at, value) in series.points() {
                    let nodes = &mut moments.entry(at).or_default().nodes;
                    nodes.entry(node.clone()).or_default().0[half] = Some(value as f32);
                }
            }
        }
        // A node whose exporter was down is still there.
        for series in &self.objects.allocatable {
            let Some(node) = inventory.node_of(series) else {
                continue;
            };
            for (at, _) in series.points() {
                if let Some(moment) = moments.get_mut(&at) {
                    moment.nodes.entry(node.clone()).or_default();
                }
            }
        }
        moments
    }

    fn add_measured_pods(&self, moments: &mut Moments, inventory: &mut Inventory) {
        for (half, all) in self.pods.iter().enumerate() {
            for (series, pod) in by_pod(all) {
                for (at, value) in series.points() {
                    if let Some(moment) = moments.get_mut(&at)
                        && let Some(node) = inventory.host_of(&pod, series, at)
                    {
                        moment.add_pod(node, &pod).0[half] = Some(value as f32);
                    }
                }
            }
        }
    }

    fn add_listed_pods(&self, moments: &mut Moments, inventory: &mut Inventory) {
        for (series, pod) in by_pod(&self.objects.pods) {
            for (at, _) in series.points() {
                if let Some(moment) = moments.get_mut(&at)
                    && let Some(node) = inventory.host_of(&pod, series, at)
                {
                    moment.listed.insert((node.clone(), pod.clone()));
                    moment.add_pod(node, &pod);
                }
            }
        }
    }
}

impl Moment {
    fn add_pod(&mut self, node: Name, pod: &ObjectName) -> &mut Halves {
        self.nodes.entry(node.clone()).or_default();
        self.pods.entry((node, pod.clone())).or_default()
    }

    fn frame(
        mut self,
        at: Timestamp,
        inventory: &mut Inventory,
        templates: &mut Templates,
    ) -> Frame {
        let nodes = self.nodes.iter();
        let nodes = nodes.filter_map(|(name, used)| Some((inventory.node(name)?, used.whole())));
        let nodes = nodes.collect();
        let names = self.nodes.into_keys();
        let guessed_nodes = names.filter(|name| inventory.is_guessed(name)).collect();
        // cAdvisor's series are missing while a kubelet cannot be scraped, and linger for five
        // minutes after a pod has ended. They vouch only for pods that nothing else does.
        self.pods.retain(|key, used| {
            if !self.listed.is_empty() && inventory.was_listed(&key.1) {
                self.listed.contains(key)
            } else {
                used.0[1].is_some()
            }
        });
        let pods = self.pods.into_iter().map(|((node, name), used)| {
            let known = templates.entry(name.clone());
            let (template, unknown) = known.or_insert_with(|| inventory.template(&name)).clone();
            let placed = Placed {
                name,
                node,
                template,
                unknown,
            };
            (placed, used.whole())
        });
        Frame {
            at,
            nodes,
            guessed_nodes,
            pods: pods.collect(),
            facts: Vec::new(),
        }
    }
}
