//! Offers that mix operating systems or architectures. A node may be idle because nothing runs on it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Candidate, Concern, SchedulingRequest};
use crate::cluster::{Node, Platform};

/// A node of an unproven architecture matters once it is this much cooler than all the proven ones.
const MIN_LEAD: f32 = 0.05;

impl SchedulingRequest<'_> {
    /// Marks the nodes of each platform that the pod is not known to run on.
    pub(super) fn mark_platforms(&self, candidates: &mut [Candidate]) {
        if candidates.is_sorted_by(|a, b| a.platform == b.platform) {
            return;
        }
        // Each platform has one of its nodes, and the number of pods on all of them.
        let mut platforms = BTreeMap::<Platform, (&Node, usize)>::new();
        for candidate in &*candidates {
            let node = self.cluster.node(candidate.node);
            platforms.entry(candidate.platform).or_insert((node, 0)).1 += node.pods().len();
        }
        // A pod without Ready replicas is taken to be built for what most pods run on.
        let likeliest = platforms.iter().max_by_key(|&(&platform, &(_, pods))| {
            let is_ready = self.cluster.is_ready_on(self.pod, platform);
            (is_ready, Reverse(platform.os), pods, Reverse(platform.arch))
        });
        let Some((&home, _)) = likeliest else {
            return;
        };
        platforms.retain(|_, (node, _)| !self.cluster.runs_on(self.pod, home, node));
        for candidate in candidates {
            if platforms.contains_key(&candidate.platform) {
                candidate.concern = Some(if candidate.platform.os == home.os {
                    Concern::OtherArchitecture
                } else {
                    Concern::OtherSystem
                });
            }
        }
    }
}

/// Whether to leave the choice to the scheduler, because the coolest node is of an unproven architecture.
///
/// Many images are built for several. Favouring the node would strand the pods whose image is not, and
/// shunning it would crowd the other nodes with those whose image is.
pub fn should_defer(candidates: &[Candidate]) -> bool {
    let coolest = |concern| {
        let group = candidates.iter().filter(|it| it.concern == concern);
        group.map(|it| it.cpu + it.uncertainty).reduce(f32::min)
    };
    coolest(Some(Concern::OtherArchitecture))
        .is_some_and(|other| coolest(None).is_none_or(|proven| other + MIN_LEAD < proven))
}
