//! Frames to records and back. Both sides remember what their segment has described so far.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::wire::{self, Id, Record, Use};
use super::{Fact, Frame, Placed, civil};
use crate::cluster::{Name, NodeSpec, ObjectName, Template, Timestamp, Usage, WorkloadKey};

const MAX_CORES: f32 = 1e5;
/// A workload whose pods all differ must not make each new one a search through the rest.
const TEMPLATES_COMPARED: usize = 8;

#[derive(Default)]
pub struct Encoder {
    nodes: FxHashMap<Name, (Id, Arc<NodeSpec>)>,
    pods: FxHashMap<(ObjectName, Name), (Id, Arc<Template>)>,
    templates: FxHashMap<WorkloadKey, Vec<(Id, Arc<Template>)>>,
    template_count: Id,
    facts: FxHashMap<String, Fact>,
}

fn same<T: PartialEq>(a: &Arc<T>, b: &Arc<T>) -> bool {
    Arc::ptr_eq(a, b) || a == b
}

/// The key's id, and whether `value` is news.
fn enter<K: Eq + std::hash::Hash, V: PartialEq>(
    known: &mut FxHashMap<K, (Id, Arc<V>)>,
    key: K,
    value: &Arc<V>,
) -> (Id, bool) {
    let next = known.len() as Id;
    let (id, before) = known.entry(key).or_insert((next, value.clone()));
    let news = *id == next || !same(before, value);
    *before = value.clone();
    (*id, news)
}

/// A reading that cannot be true is left out. Digits past a tenth of a millicore or a KiB are noise
/// that would not compress.
fn used(id: Id, usage: Option<Usage>) -> Use {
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
            at: civil(frame.at),
            nodes: Vec::new(),
            templates: Vec::new(),
            pods: Vec::new(),
            facts: Vec::new(),
            node_use: Vec::new(),
            pod_use: Vec::new(),
        };
        for (spec, usage) in &frame.nodes {
            let (id, news) = enter(&mut self.nodes, spec.name.clone(), spec);
            let guessed = frame.guessed_nodes.contains(&spec.name);
            record
                .nodes
                .extend(news.then(|| wire::Node::new(id, spec, guessed)));
            record.node_use.push(used(id, *usage));
        }
        for (pod, usage) in &frame.pods {
            let key = (pod.name.clone(), pod.node.clone());
            let (id, news) = enter(&mut self.pods, key, &pod.template);
            if news {
                let template = self.template(&pod.template, &mut record.templates);
                record.pods.push(wire::Pod {
                    id,
                    name: pod.name.clone(),
                    node: pod.node.clone(),
                    template,
                    unknown: pod.unknown,
                });
            }
            record.pod_use.push(used(id, *usage));
        }
        for fact in &frame.facts {
            if self.facts.insert(fact.subject(), fact.clone()).as_ref() != Some(fact) {
                record.facts.push(fact.clone());
            }
        }
        record
    }

    fn template(&mut self, template: &Arc<Template>, new: &mut Vec<wire::Template>) -> Id {
        let known = self.templates.entry(template.workload.clone()).or_default();
        let mut recent = known.iter().rev().take(TEMPLATES_COMPARED);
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
    pods: FxHashMap<Id, Placed>,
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
            let placed = Placed {
                name: pod.name,
                node: pod.node,
                template: described(&self.templates, "template", pod.template)?,
                unknown: pod.unknown,
            };
            self.pods.insert(pod.id, placed);
        }
        Ok(Frame {
            at: Timestamp::from_millis(record.at.as_millisecond()),
            nodes: uses(&self.nodes, "node", record.node_use)?,
            guessed_nodes: self.guessed_nodes.clone(),
            pods: uses(&self.pods, "pod", record.pod_use)?,
            facts: record.facts,
        })
    }
}

fn described<T: Clone>(known: &FxHashMap<Id, T>, what: &str, id: Id) -> Result<T> {
    known
        .get(&id)
        .cloned()
        .with_context(|| format!("nothing before it in the file describes {what} {id}"))
}

fn uses<T: Clone>(
    known: &FxHashMap<Id, T>,
    what: &str,
    uses: Vec<Use>,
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
        Ok((described(known, what, id)?, usage))
    };
    uses.into_iter().map(read).collect()
}
