//! Any order of the things that can happen to a small cluster, for property tests.

use proptest::prelude::*;

use super::fixture::{Fixture, node, pod, template};
use super::*;

pub const NODES: [&str; 3] = ["a", "b", "c"];
const PODS: usize = 6;

/// Numbers stand for a pod, and for a node in `NODES`.
#[derive(Clone, Debug)]
pub enum Event {
    Pending(usize),
    Assumed(usize, usize),
    Bound(usize, usize),
    Forgotten(usize),
    /// The last number is the revision of its template.
    Seen(usize, usize, u64),
    Deleted(usize),
    Relocated(usize, usize),
    /// The last number is its speed.
    NodeSeen(usize, u8),
    NodeDeleted(usize),
    Waited(u64),
    /// Tenths of a core for some nodes and pods, how old the readings are, and what happens at
    /// which step while they are folded in.
    Sampled(Vec<Option<u8>>, u64, Vec<(usize, Event)>),
}

pub fn events() -> impl Strategy<Value = Vec<Event>> {
    let (pod, node) = (|| 0..PODS, || 0..NODES.len());
    let plain = prop_oneof![
        1 => pod().prop_map(Event::Pending),
        3 => (pod(), node()).prop_map(|(pod, node)| Event::Assumed(pod, node)),
        2 => (pod(), node()).prop_map(|(pod, node)| Event::Bound(pod, node)),
        1 => pod().prop_map(Event::Forgotten),
        3 => (pod(), node(), 0..3_u64).prop_map(|(pod, node, revision)| Event::Seen(pod, node, revision)),
        2 => pod().prop_map(Event::Deleted),
        1 => (pod(), node()).prop_map(|(pod, node)| Event::Relocated(pod, node)),
        2 => (node(), 1..3_u8).prop_map(|(node, speed)| Event::NodeSeen(node, speed)),
        1 => node().prop_map(Event::NodeDeleted),
        2 => prop::sample::select(&[1, 7, 55, 200][..]).prop_map(Event::Waited),
    ];
    let sampled = (
        prop::collection::vec(prop::option::weighted(0.8, 0..80_u8), NODES.len() + PODS),
        0..30_u64,
        prop::collection::vec((0..12_usize, plain.clone()), 0..3),
    );
    let sampled =
        sampled.prop_map(|(tenths, age, meanwhile)| Event::Sampled(tenths, age, meanwhile));
    prop::collection::vec(prop_oneof![5 => plain, 1 => sampled], 0..80)
}

fn spec(index: usize, revision: u64) -> PodSpec {
    let mut template = template(&format!("w{}", index % 2), 1000 + 500 * revision);
    template.mobility.system_pod = revision == 2;
    if index < 2 {
        template.talks_to = vec![Peer {
            name: ObjectName::new("ns", "w0"),
            traffic: 1.0,
        }];
    }
    pod(&format!("p{index}"), &template)
}

impl Event {
    /// The events that empty any cluster.
    pub fn teardown() -> impl Iterator<Item = Self> {
        (0..PODS)
            .map(Self::Deleted)
            .chain((0..NODES.len()).map(Self::NodeDeleted))
            .chain([
                Self::Waited(2 * 86_400),
                Self::Sampled(Vec::new(), 0, Vec::new()),
            ])
    }

    pub fn apply(&self, f: &mut Fixture) {
        self.apply_to(&mut f.cluster, &mut f.now);
    }

    fn apply_to(&self, cluster: &mut Cluster, now: &mut Timestamp) {
        let ids = NODES.map(|name| cluster.node_id(name));
        let uid = |pod| spec(pod, 0).uid;
        match *self {
            Self::Pending(pod) => {
                let workload = spec(pod, 0).template.workload.clone();
                let waiting = PendingPod {
                    workload,
                    scheduler: Name::default(),
                };
                cluster.catalog.pending.insert(uid(pod), waiting);
            }
            Self::Assumed(pod, on) if let Some(node) = ids[on] => {
                cluster.assume(&spec(pod, 0), node, *now)
            }
            Self::Bound(pod, on) if let Some(node) = ids[on] => {
                cluster.finish_binding(&uid(pod), node, *now)
            }
            Self::Relocated(pod, to)
                if let Some((id, node)) = cluster.pod_id(&uid(pod)).zip(ids[to]) =>
            {
                cluster.relocate(id, node, *now)
            }
            Self::Assumed(..) | Self::Bound(..) | Self::Relocated(..) => {}
            Self::Forgotten(pod) => _ = cluster.forget(&uid(pod), *now),
            Self::Seen(pod, on, revision) => {
                _ = cluster.apply_pod(spec(pod, revision), NODES[on], *now)
            }
            Self::Deleted(pod) => cluster.remove_pod(&uid(pod), *now),
            Self::NodeSeen(index, speed) => {
                _ = cluster.apply_node(NodeSpec {
                    speed: speed.into(),
                    ..node(NODES[index])
                })
            }
            Self::NodeDeleted(index) => cluster.remove_node(NODES[index]),
            Self::Waited(seconds) => {
                *now = *now + Duration::from_secs(seconds);
                cluster.tick(*now);
            }
            Self::Sampled(ref tenths, age, ref meanwhile) => {
                *now = *now + Duration::from_secs(15);
                let reading = |index: usize| {
                    let cpu = f32::from((*tenths.get(index)?)?) / 10.0;
                    Some(Reading {
                        at: *now - Duration::from_secs(age),
                        usage: Usage {
                            cpu,
                            memory: 1e9 * cpu,
                        },
                    })
                };
                let sample = Sample {
                    nodes: (0..NODES.len())
                        .filter_map(|node| ids[node].zip(reading(node)))
                        .collect(),
                    pods: (0..PODS)
                        .filter_map(|pod| cluster.pod_id(&uid(pod)).zip(reading(NODES.len() + pod)))
                        .collect(),
                };
                let mut step = 0;
                Cluster::observe_in_steps(cluster, &sample, *now, |cluster| {
                    let due = meanwhile.iter().filter(|(at, _)| *at == step);
                    due.for_each(|(_, event)| event.apply_to(cluster, now));
                    step += 1;
                });
            }
        }
    }
}
