//! The features of placement models of schema 2. They are fixed, since stored models depend on them.

use super::overload;
use crate::cluster::{Moments, Profile};
use crate::decide::objective::IMBALANCE_COST;
use crate::decide::value::{Averages, NodeState};

pub const FEATURE_COUNT: usize = 18;
/// A gap about this wide is closed by a move, so its cost stops growing as a square.
const MOVABLE_GAP: f32 = 0.15;

pub fn encode(node: &NodeState, moments: Moments, averages: &Averages) -> [f32; FEATURE_COUNT] {
    let (load, cluster) = (&node.load, &averages.per_core);
    let per_core = 1.0 / node.capacity.cpu;
    let above_cluster = |part: fn(&Profile) -> f32| part(load) * per_core - part(cluster);
    let gap = above_cluster(|load| load.latest);
    // How the gap would change if use went where each of these points.
    let rebound = above_cluster(|load| load.rebound);
    let hour = above_cluster(|load| load.mean_1h) - gap;
    let day = moments.mean_1d * per_core - averages.per_core_1d - gap;
    let peak = above_cluster(|load| load.peak) - gap;

    let hours = load.hourly.iter().zip(&cluster.hourly);
    let hourly_gaps = hours.map(|(own, all)| (own * per_core - all - gap - day).powi(2));
    let daily_variance = hourly_gaps.sum::<f32>() / load.hourly.len() as f32;
    let [jitter, swing] =
        [load.jitter, load.swing].map(|variance| variance.max(0.0) * per_core.powi(2));
    // The analytic cost has this variance in it, and the network may take it out again.
    let variance = moments.variance * per_core.powi(2);

    let latest = node.cpu();
    let added_risk = |mean, variance| overload(mean, variance) - overload(latest, 0.0);
    let turbulence = averages.turbulence();
    let imbalance_at = |change: f32| IMBALANCE_COST * change * (2.0 * gap + change);
    [
        imbalance_at(rebound),
        imbalance_at(hour),
        imbalance_at(day),
        imbalance_at(peak) / 4.0,
        IMBALANCE_COST * rebound.powi(2),
        IMBALANCE_COST * hour.powi(2),
        imbalance_at(above_cluster(|load| load.mean_10m) - gap),
        imbalance_at(above_cluster(|load| load.mean_6h) - gap),
        IMBALANCE_COST * jitter,
        IMBALANCE_COST * swing / 4.0,
        IMBALANCE_COST * daily_variance,
        IMBALANCE_COST * variance,
        added_risk(latest, variance),
        added_risk(latest + load.rebound * per_core, 2.0 * jitter),
        added_risk(moments.mean_1d * per_core, swing / 4.0),
        IMBALANCE_COST * gap.powi(2),
        IMBALANCE_COST
            * 2.0
            * MOVABLE_GAP
            * ((gap.powi(2) + MOVABLE_GAP.powi(2)).sqrt() - MOVABLE_GAP),
        overload(latest, jitter),
    ]
    .map(|feature| turbulence * feature)
}
