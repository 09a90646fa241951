//! The costs that ranking has already worked out.
//!
//! From one pod to the next only a node or two change, and the pods of a burst are alike. An entry
//! is found by all that its cost depends on, so nothing has to tell the cache of a change.

use super::value::Averages;
use crate::cluster::{Cluster, Fingerprint, NodeId, Profile, Usage};

#[derive(Default)]
pub struct CostCache {
    /// What every cost was worked out against: the cluster's load on one core, its average node, and the
    /// slot of the hour.
    cluster: (Profile, Usage, usize),
    /// The pod that was asked about last.
    pod: Profile,
    had_peers: bool,
    /// How often `cluster` has changed, and how often it or `pod` has.
    epochs: [u64; 2],
    /// By `NodeId::slot`.
    nodes: Vec<Entry>,
}

/// The arrays hold the node without the pod, and with it.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// `None` matches nothing: the load assumed for a node without fresh metrics is not its own.
    node: Option<Fingerprint>,
    costs: [f32; 2],
    epochs: [u64; 2],
}

/// A cost that the cache lacks.
pub struct Missing {
    pub node: NodeId,
    pub with_pod: bool,
}

impl CostCache {
    /// Must be followed by `complete`, or the cache must be dropped.
    pub fn missing(
        &mut self,
        pod: &Profile,
        has_peers: bool,
        cluster: &Cluster,
        nodes: &[NodeId],
        averages: &Averages,
    ) -> Vec<Missing> {
        let around = (
            averages.per_core,
            averages.mean_capacity,
            averages.next_slot,
        );
        self.epochs[0] += u64::from(around != self.cluster);
        // Peers may have moved, so a pod that has any is valued anew.
        let is_other_pod = *pod != self.pod || has_peers || self.had_peers;
        self.epochs[1] += u64::from(around != self.cluster || is_other_pod);
        self.had_peers = has_peers;
        (self.cluster, self.pod) = (around, *pod);

        let mut missing = Vec::with_capacity(nodes.len());
        for &id in nodes {
            if id.slot() >= self.nodes.len() {
                self.nodes.resize(id.slot() + 1, Entry::default());
            }
            let (node, entry) = (cluster.node(id), &mut self.nodes[id.slot()]);
            let measured = cluster.is_measured(node, averages.now);
            let unchanged = measured && entry.node == Some(node.fingerprint());
            for with_pod in [false, true] {
                let which = usize::from(with_pod);
                if !unchanged || entry.epochs[which] != self.epochs[which] {
                    missing.push(Missing { node: id, with_pod });
                }
            }
            (entry.node, entry.epochs) = (measured.then(|| node.fingerprint()), self.epochs);
        }
        missing
    }

    pub fn complete(&mut self, missing: Vec<Missing>, costs: Vec<f32>) {
        for (Missing { node, with_pod }, cost) in missing.into_iter().zip(costs) {
            self.nodes[node.slot()].costs[usize::from(with_pod)] = cost;
        }
    }

    /// The cost without the pod and with it, for a node of the last request.
    pub fn costs(&self, node: NodeId) -> [f32; 2] {
        self.nodes[node.slot()].costs
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

    use proptest::prelude::*;

    use crate::cluster::events::events;
    use crate::cluster::fixture::*;
    use crate::decide::features::FEATURE_COUNT;
    use crate::decide::place::{Candidate, SchedulingRequest, Settings};
    use crate::decide::scorer::{ModelError, ScoredBy, Scorer, ValueModel};

    #[derive(Clone, Default)]
    struct Model {
        rows: Arc<AtomicUsize>,
        broken: Arc<AtomicBool>,
    }

    impl ValueModel for Model {
        fn residuals(&mut self, rows: &[f32]) -> Result<Vec<f32>, ModelError> {
            let rows = rows.as_chunks::<FEATURE_COUNT>().0;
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

    fn rank(
        f: &Fixture,
        millicores: u64,
        scorer: &mut Scorer,
    ) -> Option<(Vec<Candidate>, ScoredBy)> {
        let nodes: Vec<_> = f.cluster.nodes().map(|(id, _)| id).collect();
        let request = SchedulingRequest {
            cluster: &f.cluster,
            settings: &Settings::default(),
            pod: &template("new", millicores),
            nodes: &nodes,
            now: f.now,
        };
        request
            .rank(scorer)
            .map(|ranking| (ranking.candidates, ranking.policy))
    }

    #[test]
    fn only_what_has_changed_is_valued_again() {
        let mut f = Fixture::measured(&[("a", 1.0), ("b", 2.0), ("c", 3.0)]);
        let model = Model::default();
        let mut scorer = Scorer::learned(model.clone());
        let mut rows = |f: &Fixture, millicores| {
            rank(f, millicores, &mut scorer);
            model.rows.swap(0, Relaxed)
        };
        assert_eq!([100, 100, 200].map(|pod| rows(&f, pod)), [6, 0, 3]);
        f.cluster
            .assume(&pod("one", &template("new", 200)), f.id("a"), f.now);
        assert_eq!(rows(&f, 200), 2);
        f.wait(1);
        assert_eq!(rows(&f, 200), 6, "the cluster's mean has changed");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_scorer_with_a_warm_cache_ranks_exactly_as_a_new_one(events in events()) {
            let mut f = Fixture::measured(&[("a", 1.0), ("b", 2.0)]);
            let model = Model::default();
            let mut cached = Scorer::learned(model.clone());
            for (index, event) in events.iter().enumerate() {
                event.apply(&mut f);
                model.broken.store(index % 11 == 10, Relaxed);
                let millicores = [100, 900][index / 3 % 2];
                let fresh = rank(&f, millicores, &mut Scorer::learned(model.clone()));
                prop_assert_eq!(rank(&f, millicores, &mut cached), fresh);
            }
        }
    }
}
