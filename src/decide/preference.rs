//! How much a pod's own soft rules like each node, as kube-scheduler will score them.

use crate::cluster::{Effect, Node, NodeSpec, Rules};

/// The default weights of the NodeAffinity and TaintToleration plugins, times their top score.
const AFFINITY_POINTS: f32 = 200.0;
const TAINT_POINTS: f32 = 300.0;
/// A preference worth less than one trimtab point (weight 4, times 10) is too small to matter.
const SMALL_GAP: f32 = 40.0;

/// What a pod's node affinity and tolerations make of one node.
pub struct PreferenceScore {
    affinity: f32,
    reluctance: f32,
}

impl PreferenceScore {
    pub fn of(rules: &Rules, node: &Node) -> Self {
        Self {
            affinity: affinity(rules, node.spec()),
            // Most nodes have no taints, and their specs need not be fetched from memory.
            reluctance: if node.is_tainted() {
                reluctance(rules, node.spec())
            } else {
                0.0
            },
        }
    }
}

/// For each node, whether the pod likes it about as much as any other.
pub fn favourites(appeals: &[PreferenceScore]) -> impl Iterator<Item = bool> {
    let (most_affinity, most_reluctance) = appeals.iter().fold((1.0_f32, 1.0_f32), |most, each| {
        (most.0.max(each.affinity), most.1.max(each.reluctance))
    });
    let points = move |each: &PreferenceScore| {
        AFFINITY_POINTS * each.affinity / most_affinity
            - TAINT_POINTS * each.reluctance / most_reluctance
    };
    let best = appeals.iter().map(points).fold(f32::MIN, f32::max);
    appeals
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

/// No pod likes a node that is on its way out, whatever it tolerates.
pub fn reluctance(rules: &Rules, node: &NodeSpec) -> f32 {
    let unwelcome = node
        .taints
        .iter()
        .filter(|taint| taint.effect == Effect::PreferNoSchedule && !rules.tolerates(taint));
    unwelcome.count().max(node.is_leaving().into()) as f32
}
