//! The descheduler's LowNodeUtilization, on measured use. It does not steer replacements.

use serde::{Deserialize, Serialize};

use super::{ClusterView, Thresholds, share, within};
use crate::cluster::Usage;
use crate::sim::policy::{Measurement, Policy};
use crate::sim::world::World;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(default)]
    thresholds: Thresholds,
    hot_cpu: f32,
    hot_memory: f32,
    cold_cpu: f32,
    cold_memory: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            thresholds: Thresholds::Absolute,
            hot_cpu: 0.5,
            hot_memory: 0.5,
            cold_cpu: 0.2,
            cold_memory: 0.2,
        }
    }
}

pub struct Descheduler<'a> {
    view: ClusterView<'a>,
    settings: Settings,
}

impl<'a> Descheduler<'a> {
    pub fn new(world: &'a World, settings: Settings) -> Self {
        Self {
            view: ClusterView::new(world),
            settings,
        }
    }
}

impl Policy for Descheduler<'_> {
    fn pod_started(&mut self, pod: usize, node: usize) {
        self.view.add_pod(pod, node);
    }

    fn pod_stopped(&mut self, pod: usize) {
        self.view.remove_pod(pod);
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.view.observe(measurement);
    }

    fn moves(&mut self, may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        let Self { view, settings } = self;
        let hot = Usage {
            cpu: settings.hot_cpu,
            memory: settings.hot_memory,
        };
        let cold = Usage {
            cpu: settings.cold_cpu,
            memory: settings.cold_memory,
        };
        let (hot, cold) = view.resolve(settings.thresholds, hot, cold);
        let (sources, destinations) = view.classify(hot, cold);
        let mut headroom = Usage::default();
        destinations
            .iter()
            .for_each(|&node| headroom += view.headroom(node, hot));

        let mut evicted = Vec::new();
        for node in sources {
            let mut used = view.node_usage[node];
            let mut pods = view.node_pods[node].clone();
            pods.sort_by_key(|&pod| view.world.pods[pod].tier());
            for pod in pods.into_iter().filter(|&pod| may_move(pod)) {
                if headroom.cpu <= 0.0
                    || headroom.memory <= 0.0
                    || evicted.len() == view.world.scenario.moves_per_step
                {
                    return evicted;
                }
                if within(share(used, view.capacities[node]), hot) {
                    break;
                }
                used = used.saturating_sub(view.pod_usage[pod]);
                headroom = headroom.saturating_sub(view.pod_usage[pod]);
                evicted.push(pod);
            }
        }
        evicted
    }
}
