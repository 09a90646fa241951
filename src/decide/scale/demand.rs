//! A service's load over time, in fully used replicas, so that it is the same at any replica count.

use super::Reading;

/// From this share of its requested CPU on, a service may be serving less than it is offered.
pub const SATURATED: f32 = 0.95;
/// The most that a load is believed to exceed what is served.
pub const MAX_OVERLOAD: f32 = 10.0;
/// In rounds: 1, 4, 15 and 60 minutes.
const MEAN_WINDOWS: [f32; 4] = [4.0, 16.0, 60.0, 240.0];
const SPREAD_WINDOWS: [f32; 2] = [20.0, 240.0];
const CALIBRATION_WINDOW: f32 = 40.0;
const CREST_DECAY: f32 = 1.0 / 60.0;
/// Taken for a service's spread, as a share of its load, until it has shown its own.
const FIRST_SPREAD: f32 = 0.15;
/// In standard deviations. A step in the load is no reason to expect another as large.
const MAX_SURPRISE: f32 = 4.0;
/// These two are from a search on the training traces.
const PEAK_OVER_MEAN: f32 = 1.1;
const PEAK_OVER_LATEST: f32 = 1.2;
/// Below this, much of a replica's use may be what it spends on being idle.
const MIN_TELLING_CPU: f32 = 0.2;
/// Keeps ratios finite for a service that is idle.
pub const MIN_LOAD: f32 = 0.05;
/// Too small to divide by.
const NEGLIGIBLE: f32 = 1e-6;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    rounds: u32,
    /// Rounds since the agent began, or since what it is shown has changed.
    pub rounds_watched: u32,
    pub latest: f32,
    /// Rounds in a row in which more load was meant for it than it served.
    pub rounds_behind: u32,
    pub means: [f32; 4],
    variances: [f32; 2],
    /// The highest of late, sinking towards the mean.
    pub crest: f32,
    /// Replicas that one request a second keeps busy.
    pub cost_of_request: Option<f32>,
}

impl Demand {
    /// The load that reached the service. Once it is saturated, only the rate can tell.
    pub fn offered(&mut self, reading: &Reading, is_late: bool) -> f32 {
        let busy = reading.busy();
        // A lock or a pool of threads can saturate a service before its CPU does.
        let is_saturated = reading.cpu >= SATURATED || is_late;
        match (reading.rate, self.cost_of_request) {
            (Some(rate), Some(cost)) if is_saturated => {
                return (rate * cost).clamp(busy, MAX_OVERLOAD * busy);
            }
            (Some(rate), _) if rate > NEGLIGIBLE && reading.is_telling() => {
                calibrate(&mut self.cost_of_request, busy / rate);
            }
            _ => {}
        }
        busy
    }

    pub fn rescale(&mut self, factor: f32) {
        let loads = [&mut self.latest, &mut self.crest].into_iter();
        let loads = loads
            .chain(&mut self.means)
            .chain(&mut self.cost_of_request);
        loads.for_each(|load| *load *= factor);
        self.variances = self.variances.map(|variance| variance * factor * factor);
    }

    pub fn restart_watch(&mut self) {
        self.rounds_watched = 0;
    }

    pub fn record(&mut self, load: f32) {
        if self.rounds == 0 {
            self.means = [load; 4];
            self.variances = [(FIRST_SPREAD * load).powi(2); 2];
        }
        self.rounds = self.rounds.saturating_add(1);
        self.rounds_watched = self.rounds_watched.saturating_add(1);
        // Until a window has filled, its average is that of all there is.
        let weight = |window: f32, prior: f32| 1.0 / window.min(self.rounds as f32 + prior);
        let bound = MAX_SURPRISE * self.spreads()[1] + 0.1 * self.means[1];
        // `clamp` would panic on a bound that has overflowed to NaN.
        let surprise = (load - self.means[1]).max(-bound).min(bound);
        for (variance, window) in self.variances.iter_mut().zip(SPREAD_WINDOWS) {
            *variance += weight(window, 4.0) * (surprise * surprise - *variance);
        }
        for (mean, window) in self.means.iter_mut().zip(MEAN_WINDOWS) {
            *mean += weight(window, 0.0) * (load - *mean);
        }
        self.crest = load.max(self.crest + CREST_DECAY * (self.means[2] - self.crest));
        self.latest = load;
    }

    /// Standard deviations over 5 and 60 minutes.
    pub fn spreads(&self) -> [f32; 2] {
        self.variances.map(f32::sqrt)
    }

    /// Some way above the mean, by its spread, and some way above the latest.
    pub fn peak(&self, deviations: f32) -> f32 {
        let [_, _, mean, hourly] = self.means;
        // As in any count of arrivals, the variance grows with the mean.
        let spread = self.spreads()[1] * (mean / hourly.max(NEGLIGIBLE)).sqrt();
        (PEAK_OVER_MEAN * mean + deviations * spread)
            .max(PEAK_OVER_LATEST * self.latest)
            .max(MIN_LOAD)
    }
}

impl Reading {
    pub(super) fn busy(&self) -> f32 {
        self.cpu * self.serving as f32
    }

    fn is_telling(&self) -> bool {
        (MIN_TELLING_CPU..SATURATED).contains(&self.cpu)
    }
}

/// Two signals sampled apart can give any ratio once, so one round moves the estimate only so far.
fn calibrate(estimate: &mut Option<f32>, seen: f32) {
    let old = estimate.unwrap_or(seen);
    *estimate = Some(old + (seen.min(4.0 * old) - old) / CALIBRATION_WINDOW);
}
