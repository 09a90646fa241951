//! Replays a recording: its nodes and pods come and go as they did, and use what they did, but a
//! policy decides where the pods run.

mod autoscaled;
pub mod evaluate;
mod removable;
pub mod report;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use super::network::Network;
use super::scenario::Scenario;
use super::world::{Config, Pod, World};
use crate::cluster::{NodeSpec, Usage};
use crate::store::recording::{PodHistory, Timeline};

pub struct Recording {
    pub timeline: Timeline,
    pub config: Config,
    /// Each node's usage apart from its pods, as the median over the recording. A per-step
    /// remainder would make the replay match the recording by definition.
    background_usage: Vec<Usage>,
}

/// The part of a recording that a world replays.
#[derive(Clone)]
pub struct Window<'a> {
    pub recording: &'a Recording,
    /// The timeline's step at which the world begins.
    first: usize,
    /// For each node that the world has beyond the recorded ones, the node that it is a copy of.
    originals: Vec<usize>,
}

impl Recording {
    pub fn new(timeline: Timeline, config: Config) -> Self {
        let mut recording = Self {
            timeline,
            config,
            background_usage: Vec::new(),
        };
        recording.estimate_background_usage(recording.steps());
        recording
    }

    /// Estimates background usage from the steps before `end` only, except for nodes that were
    /// added later.
    pub fn estimate_background_usage(&mut self, end: usize) {
        let timeline = &self.timeline;
        let mut node_pods = vec![Vec::new(); timeline.nodes.len()];
        for history in &timeline.pod_histories {
            node_pods[history.node].push(history);
        }
        let background = |(node, node_pods): (usize, Vec<&PodHistory>)| {
            let steps = timeline.steps.iter();
            let mut rest: Vec<_> = steps.map(|step| step.node(node)?.used).collect();
            for history in node_pods {
                for (rest, &own) in rest[history.first..].iter_mut().zip(&history.usage) {
                    *rest = rest.map(|rest| rest.saturating_sub(own));
                }
            }
            if timeline.steps[..end]
                .iter()
                .any(|step| step.node(node).is_some())
            {
                rest.truncate(end);
            }
            let median = |part: fn(&Usage) -> f32| {
                let mut values: Vec<_> = rest.iter().flatten().map(part).collect();
                values.sort_by(f32::total_cmp);
                values.get(values.len() / 2).copied().unwrap_or(0.0)
            };
            Usage {
                cpu: median(|usage| usage.cpu),
                memory: median(|usage| usage.memory),
            }
        };
        self.background_usage = node_pods.into_iter().enumerate().map(background).collect();
    }

    pub fn steps(&self) -> usize {
        self.timeline.steps.len()
    }

    /// Policies observe the recorded placements for up to `watched` steps, then place pods during
    /// `scored`.
    pub fn world(&self, watched: usize, scored: Range<usize>, seed: u64) -> World<'_> {
        let (timeline, first) = (&self.timeline, scored.start.saturating_sub(watched));
        let pod_histories = timeline.pod_histories.iter();
        let pod_histories =
            pod_histories.filter(|history| history.first < scored.end && history.end() > first);
        // A node may have been resized after this window.
        let specs = timeline.nodes.iter().enumerate().map(|(node, last)| {
            let mut steps = timeline.steps[first..scored.end].iter().rev();
            steps
                .find_map(|step| step.node(node))
                .map_or(last, |it| &it.spec)
        });
        World {
            scenario: Scenario {
                seeds: 1,
                objective: self.config.placement.objective,
                nodes: timeline.nodes.len(),
                moves_per_step: self.config.rules.limits.in_flight,
                step: timeline.step,
                history: timeline.step * (scored.start - first) as u32,
                scored: timeline.step * scored.len() as u32,
                ..Scenario::bursty()
            },
            seed,
            nodes: specs.cloned().collect(),
            initial_nodes: 0,
            catalog: timeline.catalog.clone(),
            config: self.config.clone(),
            pods: pod_histories
                .map(|history| Pod::recorded(history, first..scored.end))
                .collect(),
            network: Network::default(),
            restarts: Vec::new(),
            recorded: Some(Window {
                recording: self,
                first,
                originals: Vec::new(),
            }),
        }
    }
}

impl<'a> Window<'a> {
    /// `None` if the node did not exist at the world's `step`.
    pub fn spec(&self, step: usize, node: usize) -> Option<&'a Arc<NodeSpec>> {
        let step = &self.recording.timeline.steps[self.first + step];
        Some(&step.node(node)?.spec)
    }

    pub fn background_usage(&self, node: usize) -> Usage {
        let recorded = &self.recording.background_usage;
        let copy = node.checked_sub(recorded.len());
        recorded[copy.map_or(node, |copy| self.originals[copy])]
    }
}
