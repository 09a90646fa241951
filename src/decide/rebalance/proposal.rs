//! Migrate or stay: the choice that a migration policy makes for a pod, once Q has picked its target.
//!
//! Actions are masked. A pod that the gate or fit refuses is never proposed, one that gains far less
//! than its move costs must stay, and one that gains far more must move.
//! Changing a feature means a new `SCHEMA_VERSION`.

use super::evaluator::{Evaluator, Move};
use crate::cluster::Cluster;
use crate::decide::objective::tier_factor;
use crate::decide::scorer::ModelError;

pub const SCHEMA_VERSION: u32 = 1;
pub const FEATURE_COUNT: usize = 20;

/// The range of gain over cost in which both actions are open.
pub(super) const MIN_RETURN: f32 = 0.5;
const SURE_RETURN: f32 = 1.4;
/// How firmly an untrained policy follows Q.
const PRIOR_SHARPNESS: f32 = 4.0;

#[derive(Clone, Debug)]
pub struct Proposal {
    pub candidate: Move,
    pub features: [f32; FEATURE_COUNT],
}

impl Proposal {
    /// The log odds of migrating that a policy's output is added to.
    pub fn prior(&self) -> f32 {
        PRIOR_SHARPNESS * self.features[0]
    }
}

pub trait MigrationPolicy: Send {
    /// For each proposal, whether the pod should migrate.
    fn decide(&mut self, proposals: &[Proposal]) -> Result<Vec<bool>, ModelError>;
}

/// The moves that are worthwhile. If the policy fails, those whose gain is above their cost.
pub(super) fn approve(
    mut moves: Vec<Move>,
    policy: Option<&mut (dyn MigrationPolicy + 'static)>,
    cluster: &Cluster,
    evaluator: &mut Evaluator,
) -> Vec<Move> {
    let mut approved = Vec::new();
    if let Some(policy) = policy {
        let is_close = |candidate: &mut Move| {
            (MIN_RETURN..SURE_RETURN).contains(&(candidate.gain / candidate.cost))
                && !cluster.is_spare(candidate.source)
                && candidate.clearing.is_empty()
        };
        let proposals: Vec<_> = moves
            .extract_if(.., is_close)
            .filter_map(|candidate| propose(candidate, cluster, evaluator))
            .collect();
        let decisions = policy.decide(&proposals);
        let close = proposals.into_iter().map(|proposal| proposal.candidate);
        match decisions {
            Ok(decisions) => approved.extend(
                close
                    .zip(decisions)
                    .filter_map(|(candidate, go)| go.then_some(candidate)),
            ),
            Err(error) => {
                evaluator.fallback = Some(error.0);
                moves.extend(close);
            }
        }
    }
    approved.extend(
        moves
            .into_iter()
            .filter(|candidate| candidate.profit() > 0.0),
    );
    approved
}

fn propose(candidate: Move, cluster: &Cluster, evaluator: &mut Evaluator) -> Option<Proposal> {
    let averages = evaluator.view_for(cluster, candidate.pod).ok()?.averages;
    let pod = cluster.pod(candidate.pod);
    let (load, template) = (cluster.load_of(pod), &pod.spec().template);
    let ends = [candidate.source, candidate.target];
    let [source, target] = ends.map(|node| evaluator.state(cluster, node));
    let (mean, mean_cores) = (averages.per_core.latest, averages.mean_capacity.cpu);
    let of_peak = |cores: f32| cores / load.peak.max(f32::EPSILON);
    let [from_peers, to_peers] = evaluator.peer_distance_costs(cluster, (pod, &averages), ends);
    let features = [
        (candidate.gain / candidate.cost).ln(),
        // The pod.
        load.latest / source.capacity.cpu,
        of_peak(load.latest),
        of_peak(load.mean_1h),
        of_peak(load.mean_1d()),
        of_peak(load.short_variance().sqrt()),
        load.memory / source.capacity.memory,
        // The nodes.
        mean,
        source.cpu() - mean,
        target.cpu() - mean,
        (source.load.mean_1h - source.load.latest) / source.capacity.cpu,
        (target.load.mean_1h - target.load.latest) / target.capacity.cpu,
        source.memory(),
        target.memory(),
        ((from_peers - to_peers) / candidate.cost).tanh(),
        // Their hardware.
        (source.capacity.cpu / mean_cores).ln(),
        (target.capacity.cpu / mean_cores).ln(),
        source.speed.ln(),
        target.speed.ln(),
        // The SLA.
        tier_factor(template.mobility.tier).ln(),
    ];
    Some(Proposal {
        candidate,
        features,
    })
}
