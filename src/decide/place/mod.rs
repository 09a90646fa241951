//! Where a new pod should go: the extender's filter and prioritize, without the HTTP.

mod platforms;
mod score;
mod settings;
mod uncertainty;

use self::score::Scale;
pub use self::settings::{Fraction, NodeSettings, Overload, PoolOverrides, Settings};
use self::uncertainty::UnknownPods;
use super::locality::{self, LocalityCost};
use super::preference::{self, PreferenceScore};
use super::scorer::{ScoredBy, Scorer};
use super::shortlist::FilterStatus;
use super::value::Averages;
use crate::cluster::{
    Cluster, Expected, Node, NodeId, Place, Platform, Profile, Template, Timestamp, Usage,
};

/// The top of the extender protocol's scale.
pub const MAX_SCORE: u8 = 10;
/// At the shipped weight of 4 this is 80 points, against 200 for a preference that is fully met.
const MAX_SCORE_WITH_POD_PREFERENCES: u8 = 2;

/// How much fuller than it is a spare node seems to a new pod, in whole nodes for each unit of its rank.
const SPARE_PENALTY: f32 = 4.0;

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
    pub platform: Platform,
    pub score: u8,
    /// Minus the cost that the pod would add there. It is minus infinity for a node that was not scored.
    pub q: f32,
    pub cpu: f32,
    pub memory: f32,
    /// The utilization that its pods of unknown use may add. It is zero unless this pod is one too.
    pub uncertainty: f32,
    pub measured: bool,
    pub overloaded: bool,
    /// Whether it is measured, raises no concern, and stays under the ceilings even with its uncertainty.
    pub has_room: bool,
    pub concern: Option<Concern>,
    /// Whether the pod's preferred node affinity and tolerations score it about as high as any other node.
    pub preferred: bool,
}

/// Why the pod may not start on a node, however cool it is. Such a node gets no points for its load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// Pods have lately failed to start there.
    Failing,
    OtherSystem,
    OtherArchitecture,
}

#[derive(Clone, Debug)]
pub struct Ranking {
    /// In the order offered.
    pub candidates: Vec<Candidate>,
    /// The node that the scheduler is likely to pick.
    pub best: NodeId,
    pub expected: Expected,
    pub policy: ScoredBy,
    /// Whether the nodes tie on purpose, so that the scheduler decides alone.
    pub deferred: bool,
}

impl SchedulingRequest<'_> {
    /// For each offered node, whether a rule drops it.
    ///
    /// An overloaded node is dropped only in favour of one that has room and is preferred by the pod.
    /// So some always remain, and load never overrules the pod's own preferences.
    pub fn exclusions(&self) -> Vec<FilterStatus> {
        let expected = self.cluster.expected_use(self.pod);
        let candidates = self.candidates(&expected, self.mean_utilization());
        let has_alternative = !self.pod.rules.prefers_by_pods()
            && candidates.iter().any(|it| it.has_room && it.preferred)
            && !platforms::should_defer(&candidates);
        let status = |it: &Candidate| {
            let (cpu, memory) = (it.cpu, it.memory);
            let settings = self.settings.on(self.cluster.node(it.node));
            match settings.past_ceiling(Usage { cpu, memory }) {
                _ if it.concern == Some(Concern::Failing) => FilterStatus::Failing,
                Some(overload) if it.measured && has_alternative => {
                    FilterStatus::Overloaded(overload)
                }
                _ => FilterStatus::Passes,
            }
        };
        candidates.iter().map(status).collect()
    }

    /// Scores the offered nodes. `None` if none has fresh metrics: the scheduler then decides alone.
    pub fn rank(&self, scorer: &mut Scorer) -> Option<Ranking> {
        let averages = self.averages()?;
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
            (&expected.profile, &averages),
            &scorer.weights(),
            self.settings,
        );
        let mut candidates = self.candidates(&expected, averages.per_core.latest);
        let less_other_costs = |q: f32, node| {
            let penalty = SPARE_PENALTY * self.cluster.spare_rank(node);
            q - locality_cost.cost(node) - penalty * full_load
        };
        let slopes = locality::slopes(&expected.profile, &averages);
        let contenders = self.contenders(&candidates, |it| {
            let load = slopes.cpu * it.cpu + slopes.memory * it.memory + full_load * it.uncertainty;
            less_other_costs(-load, it.node)
        });
        let nodes: Vec<_> = contenders.iter().map(|&index| self.nodes[index]).collect();
        let round_trip_cost: &dyn Fn(NodeId) -> f32 = &|node| locality_cost.round_trip_cost(node);
        let round_trip_cost = (!peers.by_node.is_empty()).then_some(round_trip_cost);
        let (costs, policy) = scorer.costs_around(
            &expected.profile,
            self.cluster,
            &nodes,
            round_trip_cost,
            &averages,
        );
        for (index, [without, with]) in contenders.into_iter().zip(costs) {
            candidates[index].q = less_other_costs(without - with, self.nodes[index]);
        }

        let scale = Scale {
            full_load,
            locality: &locality_cost,
        };
        let best = self.score(&mut candidates, &scale)?;
        let deferred = platforms::should_defer(&candidates);
        if deferred {
            for candidate in &mut candidates {
                let may_start =
                    matches!(candidate.concern, None | Some(Concern::OtherArchitecture));
                candidate.score = if may_start { MAX_SCORE } else { 0 };
            }
        }
        Some(Ranking {
            candidates,
            best,
            expected,
            policy,
            deferred,
        })
    }

    /// Those of the pod's pool.
    pub fn averages(&self) -> Option<Averages> {
        Averages::of_pool(self.cluster, &self.cluster.pool_of(self.pod), self.now)
    }

    pub(super) fn mean_utilization(&self) -> f32 {
        self.averages().map_or(0.0, |it| it.per_core.latest)
    }

    /// Returns the best of the pod's preferred nodes. The others get few points.
    fn score(&self, candidates: &mut [Candidate], scale: &Scale) -> Option<NodeId> {
        // Preferences about other pods are not evaluated here, so any node might be the preferred one.
        let top = if self.pod.rules.prefers_by_pods() {
            MAX_SCORE_WITH_POD_PREFERENCES
        } else {
            MAX_SCORE
        };
        let stays = |candidate: &Candidate| !self.cluster.node(candidate.node).spec().is_leaving();
        scale.score_group(candidates, |it| !it.preferred && stays(it), top / 5);
        scale.score_group(candidates, |it| it.preferred, top)
    }

    /// The candidates have no score yet. They are read in one pass, since each has to be fetched from memory.
    fn candidates(&self, pod: &Expected, mean: f32) -> Vec<Candidate> {
        let mut unknown = UnknownPods::default();
        let read = |&id| {
            let node = self.cluster.node(id);
            let utilization = self.utilization(node, &pod.profile, mean);
            let candidate = Candidate {
                node: id,
                place: node.place(),
                platform: node.platform(),
                score: 0,
                q: f32::NEG_INFINITY,
                cpu: utilization.cpu,
                memory: utilization.memory,
                uncertainty: if pod.is_guess {
                    unknown.add(node, utilization.cpu)
                } else {
                    0.0
                },
                measured: self.is_measured(node),
                overloaded: self.settings.on(node).past_ceiling(utilization).is_some(),
                has_room: false,
                concern: None,
                preferred: false,
            };
            (candidate, PreferenceScore::of(&self.pod.rules, node))
        };
        let (mut candidates, mut scores): (Vec<_>, Vec<_>) = self.nodes.iter().map(read).unzip();
        self.mark_platforms(&mut candidates);
        self.mark_failing(&mut candidates);

        // A preference for a node where the pod may not start must not hold back the others.
        let mut concerns = candidates.iter().map(|it| it.concern);
        scores.retain(|_| concerns.next().flatten().is_none());
        let cores_per_pod = unknown.cores_per_pod();
        let mut preferred = preference::preferred_nodes(&scores);
        for it in &mut candidates {
            it.uncertainty *= cores_per_pod;
            if it.concern.is_none() {
                let worst_case = Usage {
                    cpu: it.cpu + it.uncertainty,
                    memory: it.memory + it.uncertainty,
                };
                let settings = self.settings.on(self.cluster.node(it.node));
                it.has_room = it.measured && settings.past_ceiling(worst_case).is_none();
                it.preferred = preferred.next() == Some(true);
            }
        }
        candidates
    }

    /// If every node that the pod could run on is failing, none is marked: it has to try one. Only a
    /// rejection, which leaves nothing running, is reason to overload another node.
    fn mark_failing(&self, candidates: &mut [Candidate]) {
        let failing = self.cluster.failing_nodes(self.pod, self.now);
        let is_sound = |it: &Candidate| {
            it.concern != Some(Concern::OtherSystem) && !failing.contains_key(&it.node)
        };
        if failing.is_empty() || !candidates.iter().any(is_sound) {
            return;
        }
        let has_room = candidates.iter().any(|it| is_sound(it) && !it.overloaded);
        for candidate in candidates {
            let backoff = failing.get(&candidate.node);
            if backoff.is_some_and(|it| has_room || it.cause.is_rejection()) {
                candidate.concern = Some(Concern::Failing);
            }
        }
    }

    /// The node's utilization with the pod, found without adding up a whole profile.
    fn utilization(&self, node: &Node, pod: &Profile, mean: f32) -> Usage {
        let mut used = if self.is_measured(node) {
            node.load().usage()
        } else {
            node.assumed_load(mean).usage()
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
