//! The input of a run: nodes, pods, traffic and restarts, either sampled or recorded.
//!
//! A world is fixed before any policy runs, so every policy meets the same one.

mod draw;

use std::ops::Range;

use super::network::{Network, NetworkData};
use super::replay::Window;
use super::scenario::Scenario;
use crate::cluster::{Resources, Tier, Usage};
use crate::store::recording::PodHistory;
pub use draw::DrawError;

#[derive(Clone)]
pub struct World<'a> {
    pub scenario: Scenario,
    pub seed: u64,
    /// Each node's allocatable resources.
    pub nodes: Vec<Usage>,
    pub speeds: Vec<f32>,
    pub pods: Vec<Pod<'a>>,
    pub network: Network,
    /// For each step, the pods that restart as it begins. None do during the history.
    pub restarts: Vec<Vec<usize>>,
    /// The part of a recording that this world replays. `None` for a synthetic world.
    pub recorded: Option<Window<'a>>,
}

#[derive(Clone)]
pub struct Pod<'a> {
    pub workload: &'a str,
    /// Steps from the start of its series.
    pub offset: usize,
    pub factor: f32,
    pub limit: Usage,
    pub request: Resources,
    pub tier: Tier,
    /// The step at which it begins. Before that and after its end it uses nothing.
    first: usize,
    replayed: &'a [Usage],
}

impl<'a> Pod<'a> {
    /// A pod for a world that replays these steps of a timeline.
    pub fn recorded(history: &'a PodHistory, steps: Range<usize>) -> Self {
        let offset = steps.start.saturating_sub(history.first);
        Self {
            workload: history.template.workload.name.name(),
            offset,
            factor: 1.0,
            limit: Usage {
                cpu: f32::INFINITY,
                memory: f32::INFINITY,
            },
            request: history.template.requests,
            tier: history.template.mobility.tier,
            first: history.first.saturating_sub(steps.start),
            replayed: &history.usage[offset..history.end().min(steps.end) - history.first],
        }
    }

    pub fn usage(&self, step: usize) -> Usage {
        let recorded = self.replayed.get(step.wrapping_sub(self.first));
        let recorded = recorded.copied().unwrap_or_default();
        Usage {
            cpu: recorded.cpu * self.factor,
            memory: recorded.memory * self.factor,
        }
        .min(self.limit)
    }
}

impl World<'_> {
    /// Each node's memory, and its CPU in cores of speed 1.
    pub fn capacities(&self) -> Vec<Usage> {
        let capacity = |(node, speed): (&Usage, &f32)| Usage {
            cpu: node.cpu * speed,
            ..*node
        };
        self.nodes.iter().zip(&self.speeds).map(capacity).collect()
    }

    pub fn connected(mut self, sources: &NetworkData) -> Self {
        if self.scenario.traffic {
            self.network = sources.draw(self.nodes.len(), self.pods.len(), self.seed);
        }
        self
    }

    /// The same pods on fewer nodes, or on more of the same kinds.
    pub fn resized(&self, nodes: usize) -> Self {
        Self {
            nodes: self.nodes.iter().copied().cycle().take(nodes).collect(),
            speeds: self.speeds.iter().copied().cycle().take(nodes).collect(),
            network: Network::default(),
            ..self.clone()
        }
    }
}

pub fn resources(usage: Usage) -> Resources {
    Resources {
        millicores: (usage.cpu * 1000.0).round() as u64,
        bytes: usage.memory.round() as u64,
    }
}
