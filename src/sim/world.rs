//! The input of a run: nodes, pods, rules, traffic and restarts, either sampled or recorded.
//!
//! A world is fixed before any policy runs, so every policy meets the same one.

mod draw;
mod fleet;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::network::{Network, NetworkData};
use super::replay::Window;
use super::scenario::{DAY, Scenario};
use crate::cluster::{
    Catalog, Cluster, Name, NodeId, NodeSpec, ObjectName, Resources, Selector, Template, Tier,
    Timestamp, Usage,
};
use crate::decide::place;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::settings::Settings;
use crate::store::recording::PodHistory;
pub use draw::DrawError;

/// The assumed age of the pods that are running when a world begins.
const INITIAL_POD_AGE: Duration = DAY;

#[derive(Clone)]
pub struct World<'a> {
    pub scenario: Scenario,
    pub seed: u64,
    /// Every node that may exist at some time.
    pub nodes: Vec<Arc<NodeSpec>>,
    /// How many of them a sampled world begins with. Its autoscaler may add the rest.
    pub initial_nodes: usize,
    /// Sorted by their first step.
    pub pods: Vec<Pod<'a>>,
    pub catalog: Catalog,
    pub config: Config,
    pub network: Network,
    /// For each step, the pods that restart as it begins, if they run. None do during the history.
    pub restarts: Vec<Vec<usize>>,
    /// The part of a recording that this world replays. `None` for a sampled world.
    pub recorded: Option<Window<'a>>,
}

/// The parts of the server's config that apply to a simulation.
#[derive(Clone)]
pub struct Config {
    pub rules: Settings,
    pub placement: place::Settings,
    pub schedulers: Vec<Name>,
    /// A policy places only the pods that match both selectors.
    pub namespaces: Selector,
    pub pods: Selector,
}

impl Default for Config {
    /// As shipped, for pods that name no scheduler.
    fn default() -> Self {
        Self {
            rules: Settings::default(),
            placement: place::Settings::default(),
            schedulers: vec![Name::default()],
            namespaces: Selector::default(),
            pods: Selector::default(),
        }
    }
}

#[derive(Clone)]
pub struct Pod<'a> {
    pub name: ObjectName,
    pub template: Arc<Template>,
    /// The node that it was recorded on, or that its DaemonSet made it for.
    pub home: Option<usize>,
    /// The steps in which it exists. Outside them it uses nothing.
    pub life: Range<usize>,
    pub load: Load<'a>,
}

/// A pod uses `floor`, plus `factor` times its series, up to `limit`.
#[derive(Clone)]
pub struct Load<'a> {
    pub series: &'a str,
    /// Steps from the start of the series to the pod's first.
    pub offset: usize,
    pub factor: f32,
    pub floor: Usage,
    pub limit: Usage,
    replayed: &'a [Usage],
}

const UNLIMITED: Usage = Usage {
    cpu: f32::INFINITY,
    memory: f32::INFINITY,
};

impl<'a> Load<'a> {
    /// Replays these steps of a series as they are.
    fn of(name: &'a str, series: &'a [Usage], steps: Range<usize>) -> Self {
        Self {
            series: name,
            offset: steps.start,
            factor: 1.0,
            floor: Usage::default(),
            limit: UNLIMITED,
            replayed: &series[steps],
        }
    }

    /// The mean of a series, at every step.
    pub fn mean_of(name: &'a str, series: &'a [Usage]) -> Self {
        let whole = Self::of(name, series, 0..series.len());
        Self {
            floor: Usage {
                cpu: whole.mean(|it| it.cpu),
                memory: whole.mean(|it| it.memory),
            },
            replayed: &[],
            ..whole
        }
    }

    fn at(&self, step: usize) -> Usage {
        let replayed = self.replayed.get(step).copied().unwrap_or_default();
        let scaled = Usage {
            cpu: self.floor.cpu + replayed.cpu * self.factor,
            memory: self.floor.memory + replayed.memory * self.factor,
        };
        scaled.min(self.limit)
    }

    fn mean(&self, part: fn(Usage) -> f32) -> f32 {
        let steps = self.replayed.len();
        (0..steps).map(|step| part(self.at(step))).sum::<f32>() / steps as f32
    }
}

impl<'a> Pod<'a> {
    /// A pod for a world that replays these steps of a timeline.
    pub fn recorded(history: &'a PodHistory, steps: Range<usize>) -> Self {
        let (first, end) = (history.first.max(steps.start), history.end().min(steps.end));
        let own_steps = first - history.first..end - history.first;
        Self {
            name: history.name.clone(),
            template: history.template.clone(),
            home: Some(history.node),
            life: first - steps.start..end - steps.start,
            load: Load::of(history.name.name(), &history.usage, own_steps),
        }
    }

    pub fn usage(&self, step: usize) -> Usage {
        if self.life.contains(&step) {
            self.load.at(step - self.life.start)
        } else {
            Usage::default()
        }
    }

    /// The node that it comes and goes with, as a DaemonSet's pod does.
    pub fn own_node(&self) -> Option<usize> {
        self.home.filter(|_| self.template.is_node_bound())
    }

    pub fn requests(&self) -> Resources {
        self.template.requests
    }

    pub fn tier(&self) -> Tier {
        self.template.mobility.tier
    }
}

impl World<'_> {
    /// Each node's memory, and its CPU in cores of speed 1.
    pub fn capacities(&self) -> Vec<Usage> {
        self.nodes.iter().map(|node| capacity(node)).collect()
    }

    pub fn connected(mut self, sources: &NetworkData) -> Self {
        if self.scenario.traffic {
            self.network = sources.draw(self.nodes.len(), self.pods.len(), self.seed);
        }
        self
    }

    /// The same pods on fewer nodes, or on more of the same kinds.
    pub fn resized(&self, nodes: usize) -> Self {
        let kinds = self.nodes.iter().cycle().take(nodes).enumerate();
        let node = |(index, kind): (usize, &Arc<NodeSpec>)| {
            Arc::new(NodeSpec {
                name: node_name(index),
                ..NodeSpec::clone(kind)
            })
        };
        Self {
            nodes: kinds.map(node).collect(),
            initial_nodes: nodes,
            network: Network::default(),
            ..self.clone()
        }
    }

    /// A node that does not exist takes no pods, and is in no zone.
    pub fn absent(&self, node: usize) -> NodeSpec {
        let spec = &self.nodes[node];
        NodeSpec {
            schedulable: false,
            speed: spec.speed,
            ..NodeSpec::new(spec.name.clone(), spec.allocatable)
        }
    }

    /// A cluster with no pods, in which every node is absent.
    pub fn empty_cluster(&self) -> (Cluster, Vec<NodeId>) {
        let mut cluster = Cluster::default();
        cluster.catalog = self.catalog.clone();
        let nodes = (0..self.nodes.len()).map(|node| cluster.apply_node(self.absent(node)));
        let nodes = nodes.collect();
        (cluster, nodes)
    }

    /// Keeps the config's rules, except that one sample is enough to trigger a move.
    pub fn gate(&self) -> Gate {
        let settings = Settings {
            sustain: Duration::ZERO,
            ..self.config.rules.clone()
        };
        let steerable = self.config.schedulers.iter().cloned().collect();
        Gate::new(settings, steerable, Timestamp::default() - INITIAL_POD_AGE)
    }

    /// When a step begins.
    pub fn time_of(&self, step: usize) -> Timestamp {
        Timestamp::default() + self.scenario.step * step as u32
    }

    /// Whether the policy places this pod. Other pods are placed by the default scheduler alone.
    pub fn is_in_scope(&self, pod: usize) -> bool {
        let (config, pod) = (&self.config, &self.pods[pod]);
        config.schedulers.contains(&pod.template.mobility.scheduler)
            && config.pods.matches(&pod.template.labels)
            && (self.catalog).namespace_matches(pod.name.namespace(), &config.namespaces)
    }

    /// How many pods run in a step, on average.
    pub fn mean_pods(&self) -> f64 {
        let lives = self.pods.iter().map(|pod| pod.life.len());
        lives.sum::<usize>() as f64 / self.scenario.steps() as f64
    }
}

pub fn capacity(node: &NodeSpec) -> Usage {
    let mut capacity = Usage::from(node.allocatable);
    capacity.cpu *= node.speed;
    capacity
}

fn node_name(index: usize) -> Name {
    format!("node-{index}").into()
}

fn resources(usage: Usage) -> Resources {
    Resources {
        millicores: (usage.cpu * 1000.0).round() as u64,
        bytes: usage.memory.round() as u64,
    }
}
