//! What was decided for a pod, kept from prioritize until bind writes it on the pod.

use crate::cluster::{Basis, NodeId, Timestamp, Usage};
use crate::decide::place::{Candidate, Ranking};
use crate::decide::value::Policy;

/// The scheduler's choice is nearly always among the first few.
const CANDIDATES_KEPT: usize = 16;

pub struct Decision {
    pub at: Timestamp,
    policy: &'static str,
    expected: Usage,
    basis: Basis,
    offered: usize,
    leaders: Vec<Candidate>,
}

pub fn policy_name(policy: &Policy) -> &'static str {
    match policy {
        Policy::Learned => "model",
        Policy::Analytic | Policy::Fallback(_) => "analytic",
    }
}

impl Decision {
    pub fn new(ranking: Ranking, at: Timestamp) -> Self {
        let Ranking {
            mut candidates,
            expected,
            policy,
            ..
        } = ranking;
        let offered = candidates.len();
        if offered > CANDIDATES_KEPT {
            candidates.select_nth_unstable_by_key(CANDIDATES_KEPT, |candidate| {
                std::cmp::Reverse(candidate.score)
            });
            candidates.truncate(CANDIDATES_KEPT);
            candidates.shrink_to_fit();
        }
        Self {
            at,
            policy: policy_name(&policy),
            expected: expected.profile.usage(),
            basis: expected.basis,
            offered,
            leaders: candidates,
        }
    }

    pub fn summary(&self, chosen: Option<NodeId>) -> String {
        let Self {
            policy, offered, ..
        } = self;
        let basis = match self.basis {
            Basis::Workload => "workload",
            Basis::Request => "request",
            Basis::Default => "default",
        };
        let node = match self
            .leaders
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
            None => format!("rank=below-{CANDIDATES_KEPT}"),
        };
        let (millicores, mebibytes) = (
            1000.0 * self.expected.cpu,
            self.expected.memory / 1_048_576.0,
        );
        format!(
            "policy={policy} candidates={offered} {node} expectedCpu={millicores:.0}m expectedMemory={mebibytes:.0}Mi basis={basis}"
        )
    }
}
