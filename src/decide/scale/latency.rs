//! A service's own latency against its CPU utilization, as measured.
//!
//! The curve is `unloaded × (1 − utilization)^−steepness`, which for a single queue has a steepness of 1.
//! It passes through the last minutes' mean, so a new release or a slow database moves it at once, and
//! leaves no trace. The steepness comes from how the two vary together around that mean.

use std::ops::Add;

use super::demand::SATURATED;

/// In rounds.
const LEVEL_WINDOW: f32 = 40.0;
const STEEPNESS_WINDOW: f32 = 1440.0;
/// How much a steepness of 1 weighs, as a variance of the logarithm of idle CPU.
const PRIOR_WEIGHT: f32 = 2e-4;
const STEEPNESS: (f32, f32) = (0.25, 8.0);
/// Two signals sampled apart can give any pair once, so one round counts for at most this logarithm.
const MAX_DEPARTURE: f32 = 2.0;
/// The objective of a service that has none, as a multiple of its unloaded latency.
pub const DEFAULT_SLOWDOWN: f32 = 4.0;

/// A latency at some load. It adds along a path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delay {
    pub seconds: f32,
    /// The seconds that it gains for each unit of the logarithm of load.
    pub growth: f32,
}

impl Add for Delay {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            growth: self.growth + other.growth,
        }
    }
}

impl Delay {
    pub fn slower(self, other: Self) -> Self {
        if self.seconds < other.seconds {
            other
        } else {
            self
        }
    }

    /// The multiple of the load at which it reaches `objective`. For a queue, 1 / latency falls in a straight line.
    pub fn room(self, objective: f32) -> f32 {
        let excess = (self.seconds / objective).min(5.0) - 1.0;
        1.0 - excess * self.seconds / self.growth.max(f32::MIN_POSITIVE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatencyCurve {
    /// The means of −ln(1 − utilization), and of the logarithm of latency.
    pub(super) mean_congestion: f32,
    pub(super) mean_log_seconds: f32,
    /// Around those means.
    pub(super) variance: f32,
    pub(super) covariance: f32,
}

impl LatencyCurve {
    pub fn through(utilization: f32, seconds: f32) -> Self {
        Self {
            mean_congestion: congestion(utilization),
            mean_log_seconds: seconds.ln(),
            variance: 0.0,
            covariance: 0.0,
        }
    }

    pub fn record(&mut self, utilization: f32, seconds: f32) {
        let across = congestion(utilization) - self.mean_congestion;
        let expected = self.steepness() * across;
        let residual = seconds.ln() - self.mean_log_seconds - expected;
        let up = expected + residual.clamp(-MAX_DEPARTURE, MAX_DEPARTURE);
        self.variance += (across * across - self.variance) / STEEPNESS_WINDOW;
        self.covariance += (across * up - self.covariance) / STEEPNESS_WINDOW;
        self.mean_congestion += across / LEVEL_WINDOW;
        self.mean_log_seconds += up / LEVEL_WINDOW;
    }

    pub fn times(self, factor: f32) -> Self {
        Self {
            mean_log_seconds: self.mean_log_seconds + factor.ln(),
            ..self
        }
    }

    pub fn steepness(&self) -> f32 {
        let slope = (self.covariance + PRIOR_WEIGHT) / (self.variance + PRIOR_WEIGHT);
        slope.clamp(STEEPNESS.0, STEEPNESS.1)
    }

    pub fn unloaded(&self) -> f32 {
        (self.mean_log_seconds - self.steepness() * self.mean_congestion).exp()
    }

    /// A flat curve does not let a service run fuller than a queue would, unless its owner says so.
    pub fn default_objective(&self) -> f32 {
        self.unloaded() * DEFAULT_SLOWDOWN.powf(self.steepness().min(1.0))
    }

    pub fn at(&self, utilization: f32) -> Delay {
        let (utilization, steepness) = (utilization.min(SATURATED), self.steepness());
        let across = congestion(utilization) - self.mean_congestion;
        let seconds = (self.mean_log_seconds + steepness * across).exp();
        Delay {
            seconds,
            growth: seconds * steepness * utilization / (1.0 - utilization),
        }
    }

    /// It is negative for a latency below the unloaded one.
    pub fn utilization_at(&self, seconds: f32) -> f32 {
        let up = seconds.max(f32::MIN_POSITIVE).ln() - self.mean_log_seconds;
        1.0 - (-self.mean_congestion - up / self.steepness()).exp()
    }
}

fn congestion(utilization: f32) -> f32 {
    -(1.0 - utilization.min(SATURATED)).ln()
}
