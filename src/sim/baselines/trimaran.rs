//! Trimaran's LoadVariationRiskBalancing, and its TargetLoadPacking where the aim is to pack. No moves.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ClusterView;
use crate::cluster::Usage;
use crate::decide::objective::Objective;
use crate::sim::policy::{Measurement, Policy, ResourceScoring};
use crate::sim::world::World;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The plugin's weight, relative to the default plugins.
    weight: f32,
    window_minutes: u16,
    /// Multiplies the standard deviation.
    margin: f32,
    packing_target: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            weight: 1.0,
            window_minutes: 15,
            margin: 1.0,
            packing_target: 0.4,
        }
    }
}

pub struct Trimaran<'a> {
    view: ClusterView<'a>,
    settings: Settings,
    /// Every node's load, for each step of the window.
    window: VecDeque<Vec<Usage>>,
}

impl<'a> Trimaran<'a> {
    pub fn new(world: &'a World, settings: Settings) -> Self {
        Self {
            view: ClusterView::new(world),
            settings,
            window: VecDeque::new(),
        }
    }

    /// The mean with the pod's request added, and the standard deviation.
    fn statistics(&self, pod: usize, node: usize, part: fn(Usage) -> f32) -> (f32, f32) {
        let loads = || self.window.iter().map(|loads| part(loads[node]));
        let count = self.window.len().max(1) as f32;
        let mean = loads().sum::<f32>() / count;
        let variance = loads().map(|load| (load - mean).powi(2)).sum::<f32>() / count;
        (mean + part(self.view.request(pod, node)), variance.sqrt())
    }

    fn score(&self, pod: usize, node: usize) -> f32 {
        let Settings {
            margin,
            packing_target: target,
            ..
        } = self.settings;
        let safety = |part| {
            let (mean, deviation) = self.statistics(pod, node, part);
            1.0 - mean.min(1.0).midpoint((margin * deviation).min(1.0))
        };
        match self.view.world.scenario.objective {
            Objective::Balance => safety(|usage| usage.cpu).min(safety(|usage| usage.memory)),
            Objective::Pack => match self.statistics(pod, node, |usage| usage.cpu).0 {
                load if load <= target => target + (1.0 - target) * load / target,
                load => (target * (1.0 - load) / (1.0 - target)).max(0.0),
            },
        }
    }
}

impl Policy for Trimaran<'_> {
    fn observe(&mut self, measurement: &Measurement) {
        self.view.observe(measurement);
        let span = Duration::from_secs(60) * self.settings.window_minutes.into();
        self.window.push_front(
            (0..measurement.nodes.len())
                .map(|node| self.view.load(node))
                .collect(),
        );
        self.window
            .truncate(self.view.world.scenario.steps_in(span).max(1));
    }

    fn scores(&mut self, pod: usize, nodes: &[usize]) -> Vec<f32> {
        nodes
            .iter()
            .map(|&node| 100.0 * self.settings.weight * self.score(pod, node))
            .collect()
    }

    /// Upstream's profile for TargetLoadPacking turns off the plugins that spread by requests.
    fn resource_scoring(&self) -> ResourceScoring {
        match self.view.world.scenario.objective {
            Objective::Balance => ResourceScoring::LeastAllocated,
            Objective::Pack => ResourceScoring::Off,
        }
    }
}
