//! The costs that ranking has already worked out.
//!
//! From one pod to the next only a node or two change, and the pods of a burst are alike. An entry
//! is found by all that its cost depends on, so nothing has to tell the memo of a change.

use super::value::{NodeState, Surroundings};
use crate::cluster::{NodeId, Profile, Usage};

#[derive(Default)]
pub struct Memo {
    /// What every cost was worked out against: the cluster's load on one core, and its average node.
    cluster: (Profile, Usage),
    /// The pod that was asked about last.
    pod: Profile,
    /// How often `cluster` has changed, and how often it or `pod` has.
    epochs: [u64; 2],
    /// By `NodeId::slot`.
    nodes: Vec<Entry>,
}

/// The arrays hold the node without the pod, and with it.
#[derive(Clone, Copy)]
struct Entry {
    state: NodeState,
    costs: [f32; 2],
    epochs: [u64; 2],
}

/// What the memo lacks for one offer.
pub struct Missing {
    offered: Vec<usize>,
    /// A node's slot, and whether the pod is on it.
    rows: Vec<(usize, bool)>,
}

impl Entry {
    fn unknown(state: NodeState) -> Self {
        Self {
            state,
            costs: [f32::NAN; 2],
            epochs: [u64::MAX; 2],
        }
    }
}

impl Memo {
    /// Must be followed by `complete`, or the memo dropped.
    pub fn missing(
        &mut self,
        pod: &Profile,
        nodes: impl Iterator<Item = (NodeId, NodeState)>,
        surroundings: &Surroundings,
    ) -> Missing {
        let cluster = (surroundings.per_core, surroundings.mean_capacity);
        self.epochs[0] += u64::from(cluster != self.cluster);
        self.epochs[1] += u64::from(cluster != self.cluster || *pod != self.pod);
        (self.cluster, self.pod) = (cluster, *pod);

        let (epochs, count) = (self.epochs, nodes.size_hint().0);
        let (mut offered, mut rows) = (Vec::with_capacity(count), Vec::with_capacity(count));
        nodes.for_each(|(id, state)| {
            let slot = id.slot();
            match self.nodes.get_mut(slot) {
                Some(entry) if entry.state == state => {}
                Some(entry) => *entry = Entry::unknown(state),
                None => self.nodes.resize(slot + 1, Entry::unknown(state)),
            }
            let known = std::mem::replace(&mut self.nodes[slot].epochs, epochs);
            offered.push(slot);
            for with_pod in [false, true] {
                if known[usize::from(with_pod)] != epochs[usize::from(with_pod)] {
                    rows.push((slot, with_pod));
                }
            }
        });
        Missing { offered, rows }
    }

    pub fn states(&self, missing: &Missing) -> impl Iterator<Item = NodeState> {
        missing.rows.iter().map(|&(slot, with_pod)| {
            let state = &self.nodes[slot].state;
            if with_pod {
                state.with(&self.pod)
            } else {
                *state
            }
        })
    }

    /// Takes the cost of each of `states`, and gives both costs of each offered node.
    pub fn complete(&mut self, missing: Missing, costs: Vec<f32>) -> Vec<[f32; 2]> {
        for ((slot, with_pod), cost) in missing.rows.into_iter().zip(costs) {
            self.nodes[slot].costs[usize::from(with_pod)] = cost;
        }
        missing
            .offered
            .into_iter()
            .map(|slot| self.nodes[slot].costs)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

    use proptest::prelude::*;

    use crate::cluster::events::events;
    use crate::cluster::fixture::*;
    use crate::decide::features::Features;
    use crate::decide::place::{Candidate, Offer, Settings};
    use crate::decide::value::{ModelError, Policy, ValueModel, Valuer};

    #[derive(Clone, Default)]
    struct Model {
        rows: Arc<AtomicUsize>,
        broken: Arc<AtomicBool>,
    }

    impl ValueModel for Model {
        fn residuals(&mut self, rows: &[Features]) -> Result<Vec<f32>, ModelError> {
            self.rows.fetch_add(rows.len(), Relaxed);
            if self.broken.load(Relaxed) {
                return Err(ModelError("broken".into()));
            }
            Ok(rows
                .iter()
                .map(|row| 1.0 + row.iter().sum::<f32>())
                .collect())
        }
    }

    fn rank(f: &Fixture, millicores: u64, valuer: &mut Valuer) -> Option<(Vec<Candidate>, Policy)> {
        let nodes: Vec<_> = f.cluster.nodes().map(|(id, _)| id).collect();
        let offer = Offer {
            cluster: &f.cluster,
            settings: &Settings::default(),
            pod: &template("new", millicores),
            nodes: &nodes,
            now: f.now,
        };
        offer
            .rank(valuer)
            .map(|ranking| (ranking.candidates, ranking.policy))
    }

    #[test]
    fn only_what_has_changed_is_valued_again() {
        let mut f = Fixture::measured(&[("a", 1.0), ("b", 2.0), ("c", 3.0)]);
        let model = Model::default();
        let mut valuer = Valuer::learned(model.clone());
        let mut rows = |f: &Fixture, millicores| {
            rank(f, millicores, &mut valuer);
            model.rows.swap(0, Relaxed)
        };
        assert_eq!([100, 100, 200].map(|pod| rows(&f, pod)), [6, 0, 3]);
        f.cluster
            .guess(&pod("one", &template("new", 200)), f.id("a"), f.now);
        assert_eq!(rows(&f, 200), 2);
        f.wait(1);
        assert_eq!(rows(&f, 200), 6, "the cluster's mean has changed");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_valuer_with_a_past_ranks_exactly_as_a_new_one(events in events()) {
            let mut f = Fixture::measured(&[("a", 1.0), ("b", 2.0)]);
            let model = Model::default();
            let mut seasoned = Valuer::learned(model.clone());
            for (index, event) in events.iter().enumerate() {
                event.happen(&mut f);
                model.broken.store(index % 11 == 10, Relaxed);
                let millicores = [100, 900][index / 3 % 2];
                let fresh = rank(&f, millicores, &mut Valuer::learned(model.clone()));
                prop_assert_eq!(rank(&f, millicores, &mut seasoned), fresh);
            }
        }
    }
}
