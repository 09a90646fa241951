//! Encodes frames as records, and decodes them. Both sides track the objects that their segment has
//! already described.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::limits::MAX_IDS_PER_SEGMENT;
use super::resources::{
    ContainerKey, ContainerReading, Manifests, NamespaceLimits, WorkloadResources,
};
use super::wire::{self, Id, Record, Use};
use super::{BoundPod, CatalogEntry, Frame, to_jiff};
use crate::cluster::{Name, NodeSpec, ObjectName, Template, Timestamp, Usage, WorkloadKey};

const MAX_CORES: f32 = 1e5;
/// Only this many recent templates are compared, so that a workload whose pods all differ does not
/// take quadratic time.
const MAX_TEMPLATES_COMPARED: usize = 8;

#[derive(Default)]
pub struct Encoder {
    nodes: FxHashMap<Name, (Id, Arc<NodeSpec>)>,
    pods: FxHashMap<(ObjectName, Name), (Id, Arc<Template>)>,
    templates: FxHashMap<WorkloadKey, Vec<(Id, Arc<Template>)>>,
    template_count: Id,
    facts: FxHashMap<String, CatalogEntry>,
    manifests: Arc<Manifests>,
    workloads: FxHashMap<WorkloadKey, WorkloadResources>,
    namespaces: FxHashMap<Name, NamespaceLimits>,
    containers: FxHashMap<ContainerKey, Id>,
}

fn same<T: PartialEq>(a: &Arc<T>, b: &Arc<T>) -> bool {
    Arc::ptr_eq(a, b) || a == b
}

/// Stores the value. Returns the key's id, and whether the value is new or changed.
fn upsert<K: Eq + std::hash::Hash, V: PartialEq>(
    known: &mut FxHashMap<K, (Id, Arc<V>)>,
    key: K,
    value: &Arc<V>,
) -> (Id, bool) {
    let next = known.len() as Id;
    let (id, before) = known.entry(key).or_insert((next, value.clone()));
    let changed = *id == next || !same(before, value);
    *before = value.clone();
    (*id, changed)
}

/// Stores the entries, and returns those that are new or changed.
fn changed<K: Eq + std::hash::Hash, V: Clone + PartialEq>(
    known: &mut FxHashMap<K, V>,
    entries: &[V],
    key: fn(&V) -> K,
) -> Vec<V> {
    let differs = |entry: &&V| known.insert(key(entry), V::clone(entry)).as_ref() != Some(entry);
    entries.iter().filter(differs).cloned().collect()
}

/// A reading that cannot be true is left out. Digits past a tenth of a millicore or a KiB are noise
/// that would not compress.
fn encode_usage(id: Id, usage: Option<Usage>) -> Use {
    let usage = usage.filter(|usage| {
        (0.0..=MAX_CORES).contains(&usage.cpu) && (0.0..1e18).contains(&usage.memory)
    });
    Use(
        id,
        usage.map(|usage| (usage.cpu * 1e4).round() / 1e4),
        usage.map(|usage| usage.memory as u64 & !1023),
    )
}

impl Encoder {
    pub fn encode(&mut self, frame: &Frame) -> Record {
        let mut record = Record {
            at: to_jiff(frame.at),
            ..Record::default()
        };
        for (spec, usage) in &frame.nodes {
            let (id, changed) = upsert(&mut self.nodes, spec.name.clone(), spec);
            let guessed = frame.guessed_nodes.contains(&spec.name);
            record
                .nodes
                .extend(changed.then(|| wire::Node::new(id, spec, guessed)));
            record.node_use.push(encode_usage(id, *usage));
        }
        for (pod, usage) in &frame.pods {
            let key = (pod.name.clone(), pod.node.clone());
            let (id, changed) = upsert(&mut self.pods, key, &pod.template);
            if changed {
                let template = self.template(&pod.template, &mut record.templates);
                record.pods.push(wire::Pod {
                    id,
                    name: pod.name.clone(),
                    node: pod.node.clone(),
                    template,
                    unknown: pod.unknown,
                });
            }
            record.pod_use.push(encode_usage(id, *usage));
        }
        record.facts = changed(&mut self.facts, &frame.facts, CatalogEntry::key);
        if !Arc::ptr_eq(&self.manifests, &frame.manifests) {
            self.manifests = frame.manifests.clone();
            let Manifests {
                workloads,
                namespaces,
            } = &*frame.manifests;
            record.workloads = changed(&mut self.workloads, workloads, |it| it.workload.clone());
            record.namespaces = changed(&mut self.namespaces, namespaces, |it| it.name.clone());
        }
        for reading in &frame.containers {
            let next = self.containers.len() as Id;
            let id = *(self.containers.entry(reading.container.clone())).or_insert(next);
            if id == next {
                record.containers.push((id, reading.container.clone()));
            }
            record.container_use.push(encode_usage(id, reading.usage));
            record.oom_kills.extend(reading.oom_killed.then_some(id));
        }
        record
    }

    fn template(&mut self, template: &Arc<Template>, new: &mut Vec<wire::Template>) -> Id {
        let known = self.templates.entry(template.workload.clone()).or_default();
        let mut recent = known.iter().rev().take(MAX_TEMPLATES_COMPARED);
        if let Some((id, _)) = recent.find(|(_, other)| same(other, template)) {
            return *id;
        }
        let id = self.template_count;
        self.template_count += 1;
        known.push((id, template.clone()));
        new.push(wire::Template::new(id, template));
        id
    }
}

#[derive(Default)]
pub struct Decoder {
    nodes: FxHashMap<Id, Arc<NodeSpec>>,
    templates: FxHashMap<Id, Arc<Template>>,
    pods: FxHashMap<Id, BoundPod>,
    containers: FxHashMap<Id, ContainerKey>,
    guessed_nodes: BTreeSet<Name>,
}

impl Decoder {
    pub fn decode(&mut self, record: Record) -> Result<Frame> {
        for node in record.nodes {
            let (id, guessed, spec) = (node.id, node.guessed, NodeSpec::from(node));
            if guessed {
                self.guessed_nodes.insert(spec.name.clone());
            } else {
                self.guessed_nodes.remove(&spec.name);
            }
            ensure!(
                (0.01..=100.0).contains(&spec.speed),
                "the speed of node {id} is not from 0.01 to 100"
            );
            self.nodes.insert(id, Arc::new(spec));
        }
        for template in record.templates {
            self.templates
                .insert(template.id, Arc::new(template.into()));
        }
        for pod in record.pods {
            let placed = BoundPod {
                name: pod.name,
                node: pod.node,
                template: lookup(&self.templates, "template", pod.template)?,
                unknown: pod.unknown,
            };
            self.pods.insert(pod.id, placed);
        }
        self.containers.extend(record.containers);
        ensure!(
            self.nodes.len() + self.templates.len() + self.pods.len() + self.containers.len()
                <= MAX_IDS_PER_SEGMENT,
            "more than the limit of {MAX_IDS_PER_SEGMENT} nodes, templates, pods and containers in one file"
        );
        let measured = decode_usage(&self.containers, "container", record.container_use)?;
        let reading = |container, usage, oom_killed| ContainerReading {
            container,
            usage,
            oom_killed,
        };
        let measured = measured.into_iter().filter(|(_, usage)| usage.is_some());
        let mut containers = Vec::from_iter(measured.map(|(it, usage)| reading(it, usage, false)));
        for id in record.oom_kills {
            containers.push(reading(
                lookup(&self.containers, "container", id)?,
                None,
                true,
            ));
        }
        Ok(Frame {
            at: Timestamp::from_millis(record.at.as_millisecond()),
            nodes: decode_usage(&self.nodes, "node", record.node_use)?,
            guessed_nodes: self.guessed_nodes.clone(),
            pods: decode_usage(&self.pods, "pod", record.pod_use)?,
            facts: record.facts,
            manifests: Arc::new(Manifests {
                workloads: record.workloads,
                namespaces: record.namespaces,
            }),
            containers,
        })
    }
}

fn lookup<T: Clone>(known: &FxHashMap<Id, T>, what: &str, id: Id) -> Result<T> {
    known
        .get(&id)
        .cloned()
        .with_context(|| format!("nothing before it in the file describes {what} {id}"))
}

fn decode_usage<T: Clone>(
    known: &FxHashMap<Id, T>,
    what: &str,
    decode_usage: Vec<Use>,
) -> Result<Vec<(T, Option<Usage>)>> {
    let read = |Use(id, cpu, memory)| {
        ensure!(
            cpu.is_none_or(|cpu| (0.0..=MAX_CORES).contains(&cpu)),
            "the CPU use of {what} {id} is not from 0 to {MAX_CORES} cores"
        );
        let usage = cpu.zip(memory).map(|(cpu, memory)| Usage {
            cpu,
            memory: memory as f32,
        });
        Ok((lookup(known, what, id)?, usage))
    };
    decode_usage.into_iter().map(read).collect()
}
