//! What was decided for a pod, kept from prioritize until the pod has its node.

use crate::cluster::{Basis, Cluster, Name, NodeId, ObjectName, Pod, Timestamp, Usage};
use crate::decide::place::{Candidate, Ranking};
use crate::decide::scorer::ScoredBy;

/// The scheduler's choice is nearly always among the first few.
const TOP_CANDIDATES: usize = 16;

pub struct Decision {
    pub at: Timestamp,
    best_node: Name,
    policy: &'static str,
    expected: Usage,
    basis: Basis,
    candidate_count: usize,
    top_candidates: Vec<Candidate>,
    /// The score of every node that scored above 0.
    scores: Vec<(NodeId, u8)>,
    /// The nodes that the pod would take past a ceiling, if it would not do so on the best.
    avoidable_overloads: Vec<NodeId>,
}

/// Three points of score are about three percentage points of a node's CPU utilization.
const CLOSE_POINTS: u8 = 3;

/// How the node that a pod got compares with trimtab's best.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Best,
    Close,
    Worse,
}

impl Choice {
    pub fn name(self) -> &'static str {
        match self {
            Self::Best => "best",
            Self::Close => "close",
            Self::Worse => "worse",
        }
    }
}

#[derive(Clone)]
pub struct Placement {
    pub at: Timestamp,
    pub pod: ObjectName,
    pub node: Name,
    pub best_node: Name,
    pub choice: Choice,
    /// The pod took its node past a ceiling, and would not have the best.
    pub overloads: bool,
}

pub fn policy_name(policy: &ScoredBy) -> &'static str {
    match policy {
        ScoredBy::Learned => "model",
        ScoredBy::Analytic | ScoredBy::Fallback(_) => "analytic",
    }
}

impl Decision {
    pub fn new(ranking: Ranking, cluster: &Cluster, at: Timestamp) -> Self {
        let best_node = cluster.node(ranking.best).spec().name.clone();
        let Ranking {
            mut candidates,
            expected,
            policy,
            best,
            ..
        } = ranking;
        let overloaded = candidates.iter().filter(|it| it.measured && it.overloaded);
        let mut avoidable_overloads = Vec::from_iter(overloaded.map(|it| it.node));
        if avoidable_overloads.contains(&best) {
            avoidable_overloads = Vec::new();
        }
        let candidate_count = candidates.len();
        let scores = candidates
            .iter()
            .filter(|each| each.score > 0)
            .map(|each| (each.node, each.score))
            .collect();
        if candidate_count > TOP_CANDIDATES {
            candidates.select_nth_unstable_by_key(TOP_CANDIDATES, |candidate| {
                std::cmp::Reverse(candidate.score)
            });
            candidates.truncate(TOP_CANDIDATES);
            candidates.shrink_to_fit();
        }
        Self {
            at,
            best_node,
            policy: policy_name(&policy),
            expected: expected.profile.usage(),
            basis: expected.basis,
            candidate_count,
            top_candidates: candidates,
            scores,
            avoidable_overloads,
        }
    }

    pub fn compare(&self, cluster: &Cluster, pod: &Pod) -> Placement {
        let top = self
            .scores
            .iter()
            .map(|&(_, score)| score)
            .max()
            .unwrap_or(0);
        let actual = self
            .scores
            .iter()
            .find(|&&(node, _)| node == pod.node())
            .map(|&(_, score)| score);
        let choice = match actual {
            Some(score) if score == top => Choice::Best,
            Some(score) if top - score <= CLOSE_POINTS => Choice::Close,
            _ => Choice::Worse,
        };
        let node = cluster.node(pod.node()).spec().name.clone();
        Placement {
            at: self.at,
            pod: pod.spec().name.clone(),
            node,
            best_node: self.best_node.clone(),
            choice,
            overloads: self.avoidable_overloads.contains(&pod.node()),
        }
    }

    pub fn summary(&self, chosen: Option<NodeId>) -> String {
        let Self {
            policy,
            candidate_count,
            ..
        } = self;
        let basis = match self.basis {
            Basis::Workload => "workload",
            Basis::Request => "request",
            Basis::Default => "default",
        };
        let node = match self
            .top_candidates
            .iter()
            .find(|candidate| Some(candidate.node) == chosen)
        {
            Some(node) if node.measured => format!(
                "score={} nodeCpu={:.0}% nodeMemory={:.0}%",
                node.score,
                100.0 * node.cpu,
                100.0 * node.memory
            ),
            Some(node) => format!("score={} nodeCpu=unmeasured", node.score),
            None => format!("rank=below-{TOP_CANDIDATES}"),
        };
        let millicores = 1000.0 * self.expected.cpu;
        let mebibytes = self.expected.memory / 1_048_576.0;
        format!(
            "policy={policy} candidates={candidate_count} {node} expectedCpu={millicores:.0}m expectedMemory={mebibytes:.0}Mi basis={basis}"
        )
    }
}
