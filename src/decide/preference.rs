//! The score that kube-scheduler will give each node for a pod's preferred node affinity and tolerations.

use crate::cluster::{Effect, Node, NodeSpec, Rules};

/// The default weights of the NodeAffinity and TaintToleration plugins, times their top score.
const AFFINITY_POINTS: f32 = 200.0;
const TAINT_POINTS: f32 = 300.0;
/// A preference worth less than one trimtab point (weight 4, times 10) is too small to matter.
const SMALL_GAP: f32 = 40.0;

/// One node's raw scores, before they are normalized.
pub struct PreferenceScore {
    affinity: f32,
    untolerated_soft_taints: f32,
}

impl PreferenceScore {
    pub fn of(rules: &Rules, node: &Node) -> Self {
        Self {
            affinity: affinity(rules, node.spec()),
            // Most nodes have no taints, and their specs need not be fetched from memory.
            untolerated_soft_taints: if node.is_tainted() {
                untolerated_soft_taints(rules, node.spec())
            } else {
                0.0
            },
        }
    }
}

/// For each node, whether it scores about as high as any other.
pub fn preferred_nodes(scores: &[PreferenceScore]) -> impl Iterator<Item = bool> {
    let (max_affinity, max_taints) = scores.iter().fold((1.0_f32, 1.0_f32), |most, each| {
        (
            most.0.max(each.affinity),
            most.1.max(each.untolerated_soft_taints),
        )
    });
    let points = move |each: &PreferenceScore| {
        AFFINITY_POINTS * each.affinity / max_affinity
            - TAINT_POINTS * each.untolerated_soft_taints / max_taints
    };
    let best = scores.iter().map(points).fold(f32::MIN, f32::max);
    scores
        .iter()
        .map(move |each| best - points(each) < SMALL_GAP)
}

pub fn affinity(rules: &Rules, node: &NodeSpec) -> f32 {
    rules
        .preferred_nodes
        .iter()
        .filter(|(_, term)| term.matches(node))
        .map(|&(weight, _)| weight as f32)
        .sum()
}

/// A node that an autoscaler is removing counts as tainted, whatever the pod tolerates.
pub fn untolerated_soft_taints(rules: &Rules, node: &NodeSpec) -> f32 {
    let untolerated = node
        .taints
        .iter()
        .filter(|taint| taint.effect == Effect::PreferNoSchedule && !rules.tolerates(taint));
    untolerated.count().max(node.is_leaving().into()) as f32
}
