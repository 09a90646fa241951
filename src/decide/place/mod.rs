//! Where a new pod should go: the extender's filter and prioritize, without the HTTP.

mod settings;

pub use self::settings::{Fraction, Overload, Settings};
use super::locality::{self, LocalityCost};
use super::pack::Spare;
use super::preference::{self, PreferenceScore};
use super::scorer::{ScoredBy, Scorer};
use super::value::ClusterAverages;
use crate::cluster::{Cluster, Expected, Node, NodeId, Place, Profile, Template, Timestamp, Usage};

/// The top of the extender protocol's scale.
pub const MAX_SCORE: u8 = 10;
/// At the shipped weight of 4 this is 80 points, against 200 for a preference that is fully met.
const MAX_SCORE_WITH_POD_PREFERENCES: u8 = 2;
/// A node this much fuller than the best one scores nothing.
const ZERO_SCORE_GAP: f32 = 0.25;

/// A pod, and the nodes that the scheduler offers for it.
#[derive(Clone, Copy)]
pub struct SchedulingRequest<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub pod: &'a Template,
    pub nodes: &'a [NodeId],
    pub now: Timestamp,
}

/// One offered node, as it would be with the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub node: NodeId,
    pub place: Place,
    pub score: u8,
    /// Minus the cost that the pod would add there. It is minus infinity for a node that was not scored.
    pub q: f32,
    pub cpu: f32,
    pub memory: f32,
    pub measured: bool,
    pub overloaded: bool,
    /// Whether the pod's preferred node affinity and tolerations score it about as high as any other node.
    pub preferred: bool,
}

#[derive(Clone, Debug)]
pub struct Ranking {
    /// In the order offered.
    pub candidates: Vec<Candidate>,
    /// The node that the scheduler is likely to pick.
    pub best: NodeId,
    pub expected: Expected,
    pub policy: ScoredBy,
}

impl SchedulingRequest<'_> {
    /// For each offered node, the reason to drop it, if any.
    ///
    /// Nodes are dropped only in favour of one that is measured, has room, and is preferred by the
    /// pod. So some always remain, and the pod's own preferences are never overruled.
    pub fn overloads(&self) -> Vec<Option<Overload>> {
        let keep_all = || vec![None; self.nodes.len()];
        if self.pod.rules.prefers_by_pods() {
            return keep_all();
        }
        let candidates = self.candidates(&self.cluster.expected_use(self.pod).profile);
        let is_alternative = |it: &Candidate| it.measured && it.preferred && !it.overloaded;
        if !candidates.iter().any(is_alternative) {
            return keep_all();
        }
        let overload = |it: &Candidate| {
            let (cpu, memory) = (it.cpu, it.memory);
            if it.measured {
                self.settings.past_ceiling(Usage { cpu, memory })
            } else {
                None
            }
        };
        candidates.iter().map(overload).collect()
    }

    /// Scores the offered nodes. `None` if none has fresh metrics: the scheduler then decides alone.
    pub fn rank(&self, scorer: &mut Scorer) -> Option<Ranking> {
        let spare = Spare::of(self.cluster, self.settings, self.now);
        let averages = spare.set_aside(ClusterAverages::of(self.cluster, self.now)?);
        if !self
            .nodes
            .iter()
            .any(|&id| self.is_measured(self.cluster.node(id)))
        {
            return None;
        }
        let expected = self.cluster.expected_use(self.pod);
        let full_load = locality::cost_of_full_load(&expected.profile, &averages);
        let peers = self.cluster.peers(self.pod);
        let locality_cost = LocalityCost::new(
            self.cluster,
            self.pod,
            &peers,
            full_load,
            &scorer.weights(),
            self.settings,
        );
        let mut candidates = self.candidates(&expected.profile);
        let less_other_costs =
            |q: f32, node| q - locality_cost.cost(node) - spare.penalty(node) * full_load;
        let slopes = locality::slopes(&expected.profile, &averages);
        let contenders = self.contenders(&candidates, |it| {
            less_other_costs(-slopes.cpu * it.cpu - slopes.memory * it.memory, it.node)
        });
        let nodes: Vec<_> = contenders.iter().map(|&index| self.nodes[index]).collect();
        let (costs, policy) =
            scorer.costs_around(&expected.profile, self.cluster, &nodes, &averages);
        for (index, [without, with]) in contenders.into_iter().zip(costs) {
            candidates[index].q = less_other_costs(without - with, self.nodes[index]);
        }

        let best = self.score(&mut candidates, full_load)?;
        Some(Ranking {
            candidates,
            best,
            expected,
            policy,
        })
    }

    /// Returns the best of the pod's preferred nodes. The others get few points.
    fn score(&self, candidates: &mut [Candidate], full_load: f32) -> Option<NodeId> {
        // Preferences about other pods are not evaluated here, so any node might be the preferred one.
        let top = if self.pod.rules.prefers_by_pods() {
            MAX_SCORE_WITH_POD_PREFERENCES
        } else {
            MAX_SCORE
        };
        let stays = |candidate: &Candidate| !self.cluster.node(candidate.node).spec().is_leaving();
        score_group(
            candidates,
            |candidate| !candidate.preferred && stays(candidate),
            top / 5,
            full_load,
        );
        score_group(candidates, |candidate| candidate.preferred, top, full_load)
    }

    /// The candidates have no score yet. They are read in one pass, since each has to be fetched from memory.
    fn candidates(&self, pod: &Profile) -> Vec<Candidate> {
        let read = |&id| {
            let node = self.cluster.node(id);
            let utilization = self.utilization(node, pod);
            let candidate = Candidate {
                node: id,
                place: node.place(),
                score: 0,
                q: f32::NEG_INFINITY,
                cpu: utilization.cpu,
                memory: utilization.memory,
                measured: self.is_measured(node),
                overloaded: self.settings.past_ceiling(utilization).is_some(),
                preferred: false,
            };
            (candidate, PreferenceScore::of(&self.pod.rules, node))
        };
        let (mut candidates, scores): (Vec<_>, Vec<_>) = self.nodes.iter().map(read).unzip();
        for (candidate, preferred) in candidates
            .iter_mut()
            .zip(preference::preferred_nodes(&scores))
        {
            candidate.preferred = preferred;
        }
        candidates
    }

    /// The node's utilization with the pod, found without adding up a whole profile.
    fn utilization(&self, node: &Node, pod: &Profile) -> Usage {
        let mut used = if self.is_measured(node) {
            node.load().usage()
        } else {
            self.cluster.assumed_load(node).usage()
        };
        used += pod.usage();
        let capacity = node.capacity();
        Usage {
            cpu: used.cpu / capacity.cpu,
            memory: used.memory / capacity.memory,
        }
    }

    fn is_measured(&self, node: &Node) -> bool {
        self.cluster.is_measured(node, self.now)
    }
}

/// Scores a group from `top` down, by how far each is behind the group's best, which it returns.
///
/// The square root spends the few points on the close contenders, while true ties stay ties for the
/// scheduler's own plugins to break. Overloaded nodes get nothing if another has room.
fn score_group(
    candidates: &mut [Candidate],
    in_group: impl Fn(&Candidate) -> bool,
    top: u8,
    full_load: f32,
) -> Option<NodeId> {
    let has_room = candidates
        .iter()
        .any(|candidate| in_group(candidate) && candidate.measured && !candidate.overloaded);
    let contends = |candidate: &Candidate| {
        candidate.q != f32::NEG_INFINITY
            && in_group(candidate)
            && !(has_room && candidate.overloaded)
    };
    let best = *candidates
        .iter()
        .filter(|candidate| contends(candidate))
        .max_by(|a, b| a.q.total_cmp(&b.q))?;
    for candidate in candidates
        .iter_mut()
        .filter(|candidate| contends(candidate))
    {
        let gap = (best.q - candidate.q) / full_load;
        let lost = (f32::from(top) * (gap / ZERO_SCORE_GAP).sqrt()).round();
        candidate.score = top.saturating_sub(lost as u8);
    }
    Some(best.node)
}
