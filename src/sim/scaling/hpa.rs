//! A re-implementation of the HorizontalPodAutoscaler's rule for one metric.

use std::collections::VecDeque;
use std::time::Duration;

use super::STEP;
use super::plant::Plant;
use super::run::Scaler;

const TOLERANCE: f32 = 0.1;
const ROUNDING_ERROR: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub target_percent: u32,
    /// It scales down to the highest wish within this time.
    pub window: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            target_percent: 80,
            window: Duration::from_secs(300),
        }
    }
}

pub struct Hpa {
    settings: Settings,
    /// For each service, the step and size of each wish that no later one has reached.
    wishes: Vec<VecDeque<(usize, u32)>>,
}

impl Hpa {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            wishes: Vec::new(),
        }
    }

    pub(super) fn wish(&self, replicas: u32, (used, measured): (f32, u32)) -> u32 {
        let ratio = used / (self.settings.target_percent as f32 / 100.0);
        let wanted = (ratio * measured as f32 - ROUNDING_ERROR).ceil() as u32;
        let with_unready_idle = ratio * measured as f32 / replicas.max(measured) as f32;
        if with_unready_idle > 1.0 + TOLERANCE {
            wanted
        } else if ratio < 1.0 - TOLERANCE {
            wanted.min(replicas)
        } else {
            replicas
        }
    }
}

impl Scaler for Hpa {
    fn replicas(&mut self, plant: &Plant) -> anyhow::Result<Vec<u32>> {
        let services = plant.world.stations.len();
        self.wishes.resize_with(services, VecDeque::new);
        let window = (self.settings.window.as_secs() / STEP.as_secs()) as usize;
        let decide = |service: usize| {
            let replicas = plant.replicas(service);
            let measured = plant.offered_use(service);
            let wish = measured.map_or(replicas, |measured| self.wish(replicas, measured));
            let recent = &mut self.wishes[service];
            while recent.pop_back_if(|(_, old)| *old <= wish).is_some() {}
            recent.push_back((plant.step, wish));
            recent.pop_front_if(|(at, _)| *at + window <= plant.step);
            let highest = recent.front().map_or(wish, |&(_, highest)| highest);
            if wish > replicas {
                wish.min(replicas + replicas.max(4))
            } else {
                highest.min(replicas)
            }
        };
        Ok((0..services).map(decide).collect())
    }
}
