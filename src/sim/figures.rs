//! The yardstick: what a run is scored by. docs/simulation.md defines each figure.

use serde::Serialize;

use crate::cluster::Usage;
use crate::decide::objective::{Weights, slowdown};

const HOT_ABOVE: f32 = 0.9;
const MEMORY_PRESSURE_ABOVE: f32 = 0.95;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub objective: f64,
    pub imbalance: f64,
    pub hot_share: f64,
    pub delay: f64,
    pub utilization: f64,
    pub moves_per_pod_day: f64,
    pub memory_pressure_share: f64,
    pub nodes_in_use: f64,
    /// Placements in a run for which no node had room by requests.
    pub unfit_pods: f64,
}

impl Figures {
    pub fn of_step(capacity: &[Usage], used: &[Usage], nodes_in_use: usize) -> Self {
        let nodes = || capacity.iter().zip(used);
        let cores: f64 = capacity.iter().map(|node| f64::from(node.cpu)).sum();
        let by_capacity = |figure: &dyn Fn(f32) -> f32| {
            let weighted =
                nodes().map(|(node, used)| f64::from(node.cpu * figure(used.cpu / node.cpu)));
            weighted.sum::<f64>() / cores
        };
        let share = |applies: fn(&(&Usage, &Usage)) -> bool| {
            nodes().filter(applies).count() as f64 / capacity.len() as f64
        };
        let utilization = by_capacity(&|u| u);
        let mean = utilization as f32;
        Self {
            objective: by_capacity(&|u| Weights::default().node_cost(u, mean)),
            imbalance: by_capacity(&|u| (u - mean).powi(2)).sqrt(),
            hot_share: share(|(node, used)| used.cpu / node.cpu > HOT_ABOVE),
            delay: if utilization > 0.0 {
                by_capacity(&|u| u * slowdown(u)) / utilization
            } else {
                1.0
            },
            utilization,
            memory_pressure_share: share(|(node, used)| {
                used.memory / node.memory > MEMORY_PRESSURE_ABOVE
            }),
            nodes_in_use: nodes_in_use as f64,
            ..Self::default()
        }
    }

    pub fn mean(all: &[Self]) -> Self {
        let mean =
            |figure: fn(&Self) -> f64| all.iter().map(figure).sum::<f64>() / all.len() as f64;
        Self {
            objective: mean(|one| one.objective),
            imbalance: mean(|one| one.imbalance),
            hot_share: mean(|one| one.hot_share),
            delay: mean(|one| one.delay),
            utilization: mean(|one| one.utilization),
            moves_per_pod_day: mean(|one| one.moves_per_pod_day),
            memory_pressure_share: mean(|one| one.memory_pressure_share),
            nodes_in_use: mean(|one| one.nodes_in_use),
            unfit_pods: mean(|one| one.unfit_pods),
        }
    }
}
