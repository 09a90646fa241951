//! The policy without a model: replicas from a moving average of the load and its variance.

use super::demand::Demand;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    /// How far above its mean the load is expected to peak, in standard deviations.
    pub deviations: f32,
    /// The CPU use to have at that peak.
    pub utilization: f32,
    /// How much more than it needs a service may have before it shrinks.
    pub slack: f32,
}

impl Default for Forecast {
    /// From a grid search on the training traces.
    fn default() -> Self {
        Self {
            deviations: 2.7,
            utilization: 0.75,
            slack: 0.1,
        }
    }
}

impl Forecast {
    pub(super) fn replicas(&self, demand: &Demand, replicas: u32) -> u32 {
        let needed = demand.peak(self.deviations) / self.utilization;
        let (least, most) = (needed.ceil(), (needed * (1.0 + self.slack)).ceil());
        (replicas as f32).max(least).min(most) as u32
    }
}
