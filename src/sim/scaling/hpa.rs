//! A re-implementation of the HorizontalPodAutoscaler's rule for one metric.

use std::collections::VecDeque;
use std::time::Duration;

use super::STEP;
use super::environment::Environment;
use super::run::Scaler;

const ROUNDING_ERROR: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub target_percent: u32,
    /// The stabilization window: the HPA scales down to the highest recommendation within it.
    pub window: Duration,
    pub tolerance_percent: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            target_percent: 80,
            window: Duration::from_secs(300),
            tolerance_percent: 10,
        }
    }
}

pub struct Hpa {
    settings: Settings,
    /// For each service, the step and value of each recommendation that is higher than all later
    /// ones.
    recommendations: Vec<VecDeque<(usize, u32)>>,
}

impl Hpa {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            recommendations: Vec::new(),
        }
    }

    pub(super) fn recommendation(&self, replicas: u32, (used, measured): (f32, u32)) -> u32 {
        let ratio = used / (self.settings.target_percent as f32 / 100.0);
        let wanted = (ratio * measured as f32 - ROUNDING_ERROR).ceil() as u32;
        let with_unready_idle = ratio * measured as f32 / replicas.max(measured) as f32;
        let tolerance = self.settings.tolerance_percent as f32 / 100.0;
        if with_unready_idle > 1.0 + tolerance {
            wanted
        } else if ratio < 1.0 - tolerance {
            wanted.min(replicas)
        } else {
            replicas
        }
    }
}

impl Scaler for Hpa {
    fn replicas(&mut self, environment: &Environment) -> anyhow::Result<Vec<u32>> {
        let services = environment.world.service_models.len();
        self.recommendations.resize_with(services, VecDeque::new);
        let window = (self.settings.window.as_secs() / STEP.as_secs()) as usize;
        let decide = |service: usize| {
            let replicas = environment.replicas(service);
            let measured = environment.offered_utilization(service);
            let recommendation =
                measured.map_or(replicas, |measured| self.recommendation(replicas, measured));
            let recent = &mut self.recommendations[service];
            while recent
                .pop_back_if(|(_, old)| *old <= recommendation)
                .is_some()
            {}
            recent.push_back((environment.step, recommendation));
            recent.pop_front_if(|(at, _)| *at + window <= environment.step);
            let highest = recent
                .front()
                .map_or(recommendation, |&(_, highest)| highest);
            if recommendation > replicas {
                recommendation.min(replicas + replicas.max(4))
            } else {
                highest.min(replicas)
            }
        };
        Ok((0..services).map(decide).collect())
    }
}
