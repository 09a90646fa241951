//! Replays a recording: its nodes and pods come and go as they did, and use what they did, but a
//! policy decides where the pods run.

mod checker;
pub mod evaluate;
mod removable;
pub mod report;
mod run;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use super::network::Network;
use super::scenario::Scenario;
use super::world::{Pod, World};
use crate::cluster::{Cluster, Name, NodeId, NodeSpec, Selector, Timestamp, Usage};
use crate::decide::place;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::settings::{Limits, Settings};
use crate::store::recording::{NodeStep, PodHistory, Timeline};
pub use run::Replay;

/// The assumed age of the pods that are running when a replay starts.
const INITIAL_POD_AGE: Duration = Duration::from_secs(24 * 3600);

/// The parts of the user's config that apply to a replay.
pub struct ReplayConfig {
    pub rules: Settings,
    pub placement: place::Settings,
    pub schedulers: Vec<Name>,
    /// A policy places only the pods that match both selectors.
    pub namespaces: Selector,
    pub pods: Selector,
}

pub struct Recording {
    pub timeline: Timeline,
    pub config: ReplayConfig,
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
    /// The recorded history of each of the world's pods.
    pub pod_histories: Vec<&'a PodHistory>,
}

impl Recording {
    pub fn new(timeline: Timeline, config: ReplayConfig) -> Self {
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
        let pod_histories: Vec<_> = pod_histories
            .filter(|history| history.first < scored.end && history.end() > first)
            .collect();
        // A node may have been resized after this window.
        let specs = timeline.nodes.iter().enumerate().map(|(node, last)| {
            let mut steps = timeline.steps[first..scored.end].iter().rev();
            steps
                .find_map(|step| step.node(node))
                .map_or(last, |it| &it.spec)
        });
        let (nodes, speeds) = specs
            .map(|it| (Usage::from(it.allocatable), it.speed))
            .unzip();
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
            nodes,
            speeds,
            pods: pod_histories
                .iter()
                .map(|history| Pod::recorded(history, first..scored.end))
                .collect(),
            network: Network::default(),
            restarts: Vec::new(),
            recorded: Some(Window {
                recording: self,
                first,
                pod_histories,
            }),
        }
    }
}

impl<'a> Window<'a> {
    /// `None` if the node did not exist at the world's `step`.
    fn node(&self, step: usize, node: usize) -> Option<&'a NodeStep> {
        self.recording.timeline.steps[self.first + step].node(node)
    }

    /// A node that does not exist takes no pods, and is in no zone.
    fn absent(&self, node: usize) -> NodeSpec {
        let spec = &self.recording.timeline.nodes[node];
        NodeSpec {
            schedulable: false,
            speed: spec.speed,
            ..NodeSpec::new(spec.name.clone(), spec.allocatable)
        }
    }

    /// How many pods run in a step of the recording, on average.
    pub fn mean_pods(&self) -> f64 {
        let pod_histories = self.recording.timeline.pod_histories.iter();
        pod_histories
            .map(|history| history.usage.len())
            .sum::<usize>() as f64
            / self.recording.steps() as f64
    }

    /// A cluster with no pods, in which every node is absent.
    pub fn empty_cluster(&self) -> (Cluster, Vec<NodeId>) {
        let (mut cluster, timeline) = (Cluster::default(), &self.recording.timeline);
        cluster.catalog = timeline.catalog.clone();
        let nodes = (0..timeline.nodes.len()).map(|node| cluster.apply_node(self.absent(node)));
        let nodes = nodes.collect();
        (cluster, nodes)
    }

    /// Uses the user's settings, except that one sample is enough to trigger a move and moves take
    /// no time, as in every simulation.
    pub fn gate(&self) -> Gate {
        let ReplayConfig {
            rules, schedulers, ..
        } = &self.recording.config;
        let limits = Limits {
            in_flight_per_node: rules.limits.in_flight,
            in_flight_per_namespace: rules.limits.in_flight,
            ..rules.limits.clone()
        };
        Gate {
            settings: Settings {
                sustain: Duration::ZERO,
                limits,
                ..rules.clone()
            },
            history: MoveHistory::default(),
            in_flight: Vec::new(),
            steerable: schedulers.iter().cloned().collect(),
            closed: None,
            tripped: Default::default(),
            held_back: Default::default(),
            now: Timestamp::default() - INITIAL_POD_AGE,
        }
    }

    /// Whether the policy places this pod. Other pods are placed by the default scheduler alone.
    fn is_in_scope(&self, pod: usize) -> bool {
        let Recording {
            config, timeline, ..
        } = self.recording;
        let history = self.pod_histories[pod];
        config
            .schedulers
            .contains(&history.template.mobility.scheduler)
            && config.pods.matches(&history.template.labels)
            && timeline
                .catalog
                .namespace_matches(history.name.namespace(), &config.namespaces)
    }

    /// Whether this is a DaemonSet pod or a static pod, which is tied to its node.
    fn is_node_bound(&self, pod: usize) -> bool {
        let template = &self.pod_histories[pod].template;
        template.mobility.system_pod && matches!(&*template.workload.kind, "DaemonSet" | "Pod")
    }
}
