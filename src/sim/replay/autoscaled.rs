//! A replay in which a node autoscaler, and not the recording, decides which nodes exist.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Recording;
use crate::cluster::{HOSTNAME_LABEL, NodeSpec, ObjectName, Rules};
use crate::sim::world::{Load, Pod, World};
use crate::store::recording::PodHistory;

impl Recording {
    /// As `world`, but from the start of `scored` the autoscaler may remove any node, add any that was ever
    /// recorded, and add a copy of each that exists then. `watched` must be above zero.
    pub fn autoscaled_world(&self, watched: usize, scored: Range<usize>) -> World<'_> {
        let timeline = &self.timeline;
        let mut world = self.world(watched, scored.clone(), 0);
        world.scenario.autoscaler = true;
        world.nodes = self.nodes_in_service();

        let recorded = 0..timeline.nodes.len();
        let mut originals = Vec::from_iter(recorded.clone());
        originals.retain(|&node| timeline.steps[scored.start].node(node).is_some());
        for &node in &originals {
            let original = &world.nodes[node];
            let copy = renamed(original, &format!("{}-copy", original.name));
            world.nodes.push(Arc::new(copy));
        }

        // From then on, each node runs its daemons for as long as the autoscaler keeps it.
        let (takeover, end) = (world.scenario.history_steps(), world.scenario.steps());
        for pod in world.pods.iter_mut().filter(|it| it.own_node().is_some()) {
            pod.life.end = pod.life.end.min(takeover);
        }
        world.pods.retain(|pod| !pod.life.is_empty());
        let daemons = self.daemons_by_node();
        for (node, original) in recorded.chain(originals.iter().copied()).enumerate() {
            for history in &daemons[original] {
                let name = &history.name;
                let spans_the_replay = history.first <= scored.start && history.end() >= scored.end;
                let load = if spans_the_replay {
                    Pod::recorded(history, scored.clone()).load
                } else {
                    Load::mean_of(name.name(), &history.usage)
                };
                world.pods.push(Pod {
                    name: ObjectName::new(name.namespace(), &format!("{}-{node}", name.name())),
                    template: history.template.clone(),
                    home: Some(node),
                    life: takeover..end,
                    load,
                });
            }
        }
        world.pods.sort_by_key(|pod| pod.life.start);
        if let Some(window) = &mut world.recorded {
            window.originals = originals;
        }
        world
    }

    /// Each node as it last was before it began to leave. One that its own pods could not have been
    /// scheduled to lacks labels in the recording, and takes those of a node of its size that they could.
    fn nodes_in_service(&self) -> Vec<Arc<NodeSpec>> {
        let timeline = &self.timeline;
        let in_service = |(node, last): (usize, &Arc<NodeSpec>)| {
            let steps = timeline.steps.iter().rev();
            let mut specs = steps.filter_map(|step| Some(&step.node(node)?.spec));
            let open = specs.find(|spec| spec.schedulable && !spec.is_leaving());
            open.unwrap_or(last).clone()
        };
        let known = Vec::from_iter(timeline.nodes.iter().enumerate().map(in_service));

        let mut rules = vec![Vec::<&Rules>::new(); known.len()];
        let histories = timeline.pod_histories.iter();
        for history in histories.filter(|it| !it.template.is_node_bound()) {
            rules[history.node].push(&history.template.rules);
        }
        let with_labels = |(own, rules): (&Arc<NodeSpec>, Vec<&Rules>)| {
            let suits = |node: &NodeSpec| rules.iter().all(|it| it.admits(node));
            if !timeline.guessed_nodes.contains(&own.name) || suits(own) {
                return own.clone();
            }
            let mut alike = known.iter().filter(|it| it.allocatable == own.allocatable);
            let alike = alike.find(|it| suits(it));
            alike.map_or_else(|| own.clone(), |it| Arc::new(renamed(it, &own.name)))
        };
        known.iter().zip(rules).map(with_labels).collect()
    }

    /// The last pod that each DaemonSet had on each node, and the static pods.
    fn daemons_by_node(&self) -> Vec<Vec<&PodHistory>> {
        let mut last = vec![BTreeMap::new(); self.timeline.nodes.len()];
        let histories = self.timeline.pod_histories.iter();
        for history in histories.filter(|it| it.template.is_node_bound()) {
            last[history.node].insert(&history.template.workload, history);
        }
        last.into_iter()
            .map(|it| it.into_values().collect())
            .collect()
    }
}

fn renamed(node: &NodeSpec, name: &str) -> NodeSpec {
    let labels = node
        .labels
        .iter()
        .filter(|(key, _)| **key != *HOSTNAME_LABEL);
    let labels = labels
        .cloned()
        .chain([(HOSTNAME_LABEL.into(), name.into())]);
    NodeSpec {
        name: name.into(),
        labels: labels.collect(),
        ..node.clone()
    }
}
