//! The descheduler's evictions with Trimaran's placement, which keeps evicted pods from coming back.

use serde::{Deserialize, Serialize};

use super::descheduler::{self, Descheduler};
use super::trimaran::{self, Trimaran};
use crate::sim::policy::{Measurement, Policy, ResourceScoring};
use crate::sim::world::World;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    descheduler: descheduler::Settings,
    trimaran: trimaran::Settings,
}

pub struct DeschedulerTrimaran<'a> {
    descheduler: Descheduler<'a>,
    trimaran: Trimaran<'a>,
}

impl<'a> DeschedulerTrimaran<'a> {
    pub fn new(world: &'a World, settings: Settings) -> Self {
        Self {
            descheduler: Descheduler::new(world, settings.descheduler),
            trimaran: Trimaran::new(world, settings.trimaran),
        }
    }
}

impl Policy for DeschedulerTrimaran<'_> {
    fn pod_started(&mut self, pod: usize, node: usize) {
        self.descheduler.pod_started(pod, node);
    }

    fn pod_stopped(&mut self, pod: usize) {
        self.descheduler.pod_stopped(pod);
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.descheduler.observe(measurement);
        self.trimaran.observe(measurement);
    }

    fn moves(&mut self, may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        self.descheduler.moves(may_move)
    }

    fn scores(&mut self, pod: usize, nodes: &[usize]) -> Vec<f32> {
        self.trimaran.scores(pod, nodes)
    }

    fn resource_scoring(&self) -> ResourceScoring {
        self.trimaran.resource_scoring()
    }
}
