//! Resamples frames to a timeline's fixed step as they are read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use super::limits::{MAX_OBJECTS, MAX_STEPS, MAX_VALUES, VALUE_COST};
use super::resources::{ContainerKey, ContainerTally, ResourceCatalog};
use super::timeline::{NodeStep, PodHistory, Step, Timeline};
use super::{BoundPod, Frame};
use crate::cluster::{
    Catalog, Name, NodeSpec, ObjectName, Resources, RolloutStatus, Timestamp, Usage,
};
use crate::store::input::ExpansionBudget;

const HOW_TO_SHRINK: &str = "give a longer --step, or only its end with --last";
/// What a step takes apart from its nodes and pods, in values.
const STEP_OVERHEAD: usize = 16;

#[derive(Default)]
struct Mean {
    sum: Usage,
    count: f32,
    peak_memory: f32,
}

impl Mean {
    fn add(&mut self, usage: Usage) {
        self.sum += usage;
        self.count += 1.0;
        self.peak_memory = self.peak_memory.max(usage.memory);
    }

    fn at_speed(&self, speed: f32) -> Usage {
        Usage {
            cpu: self.sum.cpu / self.count * speed,
            memory: self.sum.memory / self.count,
        }
    }
}

type PodKey = (ObjectName, Name);

fn key(pod: &BoundPod) -> PodKey {
    (pod.name.clone(), pod.node.clone())
}

/// The step that frames are still being added to.
struct OpenStep {
    number: i64,
    last: Arc<Frame>,
    nodes: FxHashMap<Name, Mean>,
    pods: FxHashMap<PodKey, Mean>,
    containers: FxHashMap<ContainerKey, ContainerTally>,
}

pub struct Builder {
    timeline: Timeline,
    from: Option<Timestamp>,
    open: Option<OpenStep>,
    node_indices: FxHashMap<Name, usize>,
    /// The index of each pod history that was running in the last closed step.
    running_pods: FxHashMap<PodKey, usize>,
    values: usize,
    catalog_entries: usize,
    repeated: usize,
}

impl Builder {
    pub fn new(step: Duration, from: Option<Timestamp>) -> Self {
        Self {
            timeline: Timeline {
                step,
                steps: Vec::new(),
                nodes: Vec::new(),
                guessed_nodes: BTreeSet::new(),
                pod_histories: Vec::new(),
                catalog: Catalog::default(),
                resources: ResourceCatalog::default(),
                warnings: Vec::new(),
            },
            from,
            open: None,
            node_indices: FxHashMap::default(),
            running_pods: FxHashMap::default(),
            values: 0,
            catalog_entries: 0,
            repeated: 0,
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.timeline.warnings.push(warning);
    }

    /// A frame stands for the whole of its interval, which may span several steps.
    pub fn add(
        &mut self,
        mut frame: Frame,
        interval: Duration,
        budget: &ExpansionBudget,
    ) -> Result<()> {
        for entry in frame.facts.drain(..) {
            self.catalog_entries += usize::from(entry.insert_into(&mut self.timeline.catalog));
        }
        self.timeline.resources.update(&frame.manifests);
        self.check_size()?;
        if self.from.is_some_and(|from| frame.at < from) {
            return Ok(());
        }
        if self
            .open
            .as_ref()
            .is_some_and(|open| frame.at <= open.last.at)
        {
            self.repeated += 1;
            return Ok(());
        }
        let number = |millis: i64| millis.div_euclid(self.timeline.step.as_millis() as i64);
        let (first, last) = (
            number(frame.at.millis()),
            number((frame.at + interval).millis() - 1),
        );
        let frame = Arc::new(frame);
        let first = self
            .open
            .as_ref()
            .map_or(first, |open| first.max(open.number));
        for number in first..=last.max(first) {
            // A step has a place for every node so far, and a long interval fills many steps.
            let nodes =
                self.timeline.nodes.len().max(frame.nodes.len()) + frame.guessed_nodes.len();
            let values = 3 * nodes + frame.pods.len() + 2 * frame.containers.len();
            budget
                .spend(VALUE_COST * (STEP_OVERHEAD + values))
                .map_err(|cause| anyhow!("{cause}; {HOW_TO_SHRINK}"))?;
            if let Some(done) = self.open.take_if(|open| open.number < number) {
                self.close(done)?;
            }
            let open = self.open.get_or_insert_with(|| OpenStep {
                number,
                last: frame.clone(),
                nodes: FxHashMap::default(),
                pods: FxHashMap::default(),
                containers: FxHashMap::default(),
            });
            open.last = frame.clone();
            for (spec, usage) in &frame.nodes {
                usage.inspect(|&usage| open.nodes.entry(spec.name.clone()).or_default().add(usage));
            }
            for (pod, usage) in &frame.pods {
                usage.inspect(|&usage| open.pods.entry(key(pod)).or_default().add(usage));
            }
            for reading in &frame.containers {
                let tally = open
                    .containers
                    .entry(reading.container.clone())
                    .or_default();
                reading.usage.inspect(|&usage| tally.add(usage));
                tally.oom_killed |= reading.oom_killed;
            }
        }
        Ok(())
    }

    /// A step in which no node was measured says nothing about load, and is left out.
    fn close(&mut self, open: OpenStep) -> Result<()> {
        let Some(mut nodes) = self.register_nodes(&open) else {
            return Ok(());
        };
        let pods_usage = self.extend_pod_histories(&open, &nodes)?;
        for (spec, _) in &open.last.nodes {
            if let Some(&index) = self.node_indices.get(&spec.name)
                && let Some(NodeStep {
                    used: Some(used), ..
                }) = &mut nodes[index]
            {
                *used = spec.net_of_reserved(*used, pods_usage[index]);
            }
        }
        let timeline = &mut self.timeline;
        let guessed = open.last.guessed_nodes.iter().cloned();
        timeline.guessed_nodes.extend(guessed);

        self.values += self.running_pods.len() + 3 * nodes.len() + 2 * open.containers.len();
        for (key, tally) in open.containers {
            (timeline.resources).add_reading(timeline.steps.len(), key, tally);
        }
        let at = Timestamp::from_millis(open.number * timeline.step.as_millis() as i64);
        timeline.steps.push(Step { at, nodes });
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        let timeline = &self.timeline;
        let objects =
            timeline.pod_histories.len() + timeline.resources.objects() + self.catalog_entries;
        for (count, limit, what) in [
            (self.values, MAX_VALUES, "values"),
            (timeline.steps.len(), MAX_STEPS, "steps"),
            (objects, MAX_OBJECTS, "pods and other objects"),
        ] {
            ensure!(
                count <= limit,
                "the recording is too large to replay, with more than the limit of {limit} {what}; {HOW_TO_SHRINK}"
            );
        }
        Ok(())
    }

    /// The step's nodes by their indices in the timeline, unless none of them was measured.
    fn register_nodes(&mut self, open: &OpenStep) -> Option<Vec<Option<NodeStep>>> {
        let timeline = &mut self.timeline;
        let mut nodes = vec![None; timeline.nodes.len()];
        let has_room =
            |spec: &NodeSpec| spec.allocatable.millicores > 0 && spec.allocatable.bytes > 0;
        let listed = || open.last.nodes.iter().filter(|(spec, _)| has_room(spec));
        if !listed().any(|(spec, _)| open.nodes.contains_key(&spec.name)) {
            return None;
        }
        for (spec, _) in listed() {
            // A timeline's usage is net of the reservation, which a replay must not take off again.
            let mut spec = spec.clone();
            if spec.reserved != Resources::default() {
                Arc::make_mut(&mut spec).reserved = Resources::default();
            }
            let index = *self
                .node_indices
                .entry(spec.name.clone())
                .or_insert_with(|| {
                    timeline.nodes.push(spec.clone());
                    nodes.push(None);
                    nodes.len() - 1
                });
            // Every segment repeats the node's spec. Sharing one `Arc` lets a replay detect changes
            // by comparing pointers.
            if timeline.nodes[index] != spec {
                timeline.nodes[index] = spec.clone();
            }
            nodes[index] = Some(NodeStep {
                spec: timeline.nodes[index].clone(),
                used: open
                    .nodes
                    .get(&spec.name)
                    .map(|mean| mean.at_speed(spec.speed)),
            });
        }

        Some(nodes)
    }

    /// Returns the usage of each node's pods. Pods on a node that is not among `nodes` are left out.
    fn extend_pod_histories(
        &mut self,
        open: &OpenStep,
        nodes: &[Option<NodeStep>],
    ) -> Result<Vec<Usage>> {
        let mut pods_usage = vec![Usage::default(); nodes.len()];
        let timeline = &mut self.timeline;
        let mut before = std::mem::take(&mut self.running_pods);
        for (pod, _) in &open.last.pods {
            let (key, node) = (key(pod), self.node_indices.get(&pod.node).copied());
            let Some(node) = node.filter(|&node| nodes[node].is_some()) else {
                continue;
            };
            ensure!(
                !self.running_pods.contains_key(&key),
                "pod {} is listed twice",
                pod.name
            );
            let index = before.remove(&key).unwrap_or_else(|| {
                timeline.pod_histories.push(PodHistory {
                    name: pod.name.clone(),
                    template: pod.template.clone(),
                    node,
                    first: timeline.steps.len(),
                    usage: Vec::new(),
                    unmeasured: 0,
                    gaps: Vec::new(),
                    memory_highs: Vec::new(),
                    unknown: pod.unknown,
                });
                timeline.pod_histories.len() - 1
            });
            let (history, speed) = (
                &mut timeline.pod_histories[index],
                timeline.nodes[node].speed,
            );
            let readings = open.pods.get(&key);
            let measured = readings.map(|mean| mean.at_speed(speed));
            history.note_readings(readings);
            history.extend(pod, measured);
            pods_usage[node] += measured.unwrap_or(pod.template.requests.into());
            self.running_pods.insert(key, index);
        }
        Ok(pods_usage)
    }

    pub fn finish(mut self) -> Result<Timeline> {
        self.open.take().map(|open| self.close(open)).transpose()?;
        if self.repeated > 0 {
            let count = self.repeated;
            self.warn(format!(
                "skipped {count} intervals that are duplicated or out of order"
            ));
        }
        let mut timeline = self.timeline;
        ensure!(
            !timeline.steps.is_empty(),
            "it has no node usage metrics; was the metrics source up?"
        );
        let default_status = RolloutStatus {
            settled: true,
            pinned: false,
            may_overlap: true,
            ..RolloutStatus::default()
        };
        for history in &timeline.pod_histories {
            let workload = history.template.workload.clone();
            timeline
                .catalog
                .rollouts
                .entry(workload)
                .or_insert(default_status);
        }
        Ok(timeline)
    }
}

impl PodHistory {
    /// Keeps what the next step's mean will not show.
    fn note_readings(&mut self, readings: Option<&Mean>) {
        let index = self.usage.len();
        match (readings, self.gaps.last_mut()) {
            (None, Some(gap)) if gap.end == index => gap.end += 1,
            (None, _) => self.gaps.push(index..index + 1),
            (Some(readings), _) => {
                let high = self.memory_highs.last().map_or(0.0, |it| it.1);
                if readings.count > 1.0 && readings.peak_memory > high {
                    self.memory_highs.push((index, readings.peak_memory));
                }
            }
        }
    }

    fn extend(&mut self, pod: &BoundPod, measured: Option<Usage>) {
        self.unmeasured += usize::from(measured.is_none() && self.was_never_measured());
        let used = measured.or(self.usage.last().copied());
        self.usage.push(used.unwrap_or_default());
        let requests = self.template.requests.max(pod.template.requests);
        (self.template, self.unknown) = (pod.template.clone(), pod.unknown);
        if requests != self.template.requests {
            Arc::make_mut(&mut self.template).requests = requests;
        }
    }
}

#[cfg(test)]
impl Timeline {
    pub fn of(frames: impl Iterator<Item = Frame>, step: Duration) -> Self {
        let mut builder = Builder::new(step, None);
        frames.for_each(|frame| {
            builder
                .add(frame, Duration::from_secs(1), &ExpansionBudget::default())
                .unwrap()
        });
        builder.finish().unwrap()
    }
}
