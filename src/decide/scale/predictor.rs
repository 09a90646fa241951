//! Predicts a service's load for when a replica that is asked for now would be ready.
//!
//! Recent change is split into bands, from the last round to the last quarter of an hour. A regression
//! on the service's own past weighs each: 0 for noise that passes, 1 for a level that lasts, and more
//! for a trend that goes on.

use std::collections::VecDeque;

use super::demand::{Demand, MIN_LOAD};

pub const BANDS: usize = 4;
/// Until the service has shown otherwise, quick changes pass and slow ones last.
const FIRST_WEIGHTS: [f32; BANDS] = [0.3, 0.5, 0.8, 1.0];
/// How much those weigh, against all the evidence.
const PRIOR_WEIGHT: f32 = 0.01;
/// In rounds.
const REGRESSION_WINDOW: f32 = 8000.0;
const ERROR_WINDOW: f32 = 120.0;
/// Taken for the error, as a share of the load, until the service has shown its own.
const FIRST_ERROR: f32 = 0.15;
const MIN_ERROR: f32 = 0.01;
/// In standard errors. A step in the load is no reason to expect another as large.
const MAX_SURPRISE: f32 = 2.2;
/// A reading that is this many standard errors above the prediction is no noise.
const BELIEVED_FROM: f32 = 1.8;
/// Below this relative error, following the readings costs few scalings, so they are believed sooner.
const NOISY_FROM: f32 = 0.11;
/// The error grows with this power of the load. A count of arrivals would have 0.5.
const ERROR_POWER: f32 = 0.7;

/// The mean products of the bands with each other and, last in each row, with what followed.
type Products = [[f32; BANDS + 1]; BANDS];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prediction {
    pub load: f32,
    /// The standard error.
    pub error: f32,
}

/// A prediction whose time has yet to come.
#[derive(Clone, Copy, Debug)]
struct Pending {
    base: f32,
    bands: [f32; BANDS],
    scale: f32,
    prediction: Prediction,
}

#[derive(Clone, Debug)]
pub struct Predictor {
    pub(super) products: Products,
    weights: [f32; BANDS],
    /// Of the error over its scale.
    pub(super) variance: Option<f32>,
    judged: u32,
    pending: VecDeque<Pending>,
}

impl Default for Predictor {
    fn default() -> Self {
        Self {
            products: Default::default(),
            weights: FIRST_WEIGHTS,
            variance: None,
            judged: 0,
            pending: VecDeque::new(),
        }
    }
}

impl Predictor {
    /// Returns the prediction that was made for this round, if there was one.
    pub fn judge(&mut self, load: f32, lead: usize) -> Option<Prediction> {
        let due = (self.pending.len() + 1).checked_sub(lead)?;
        let earlier = self.pending.drain(..due).next_back()?;
        let Prediction { error, .. } = earlier.prediction;
        let bound = MAX_SURPRISE * error;
        // `clamp` would panic on a bound that has overflowed to NaN.
        let surprise = (load - earlier.prediction.load).max(-bound).min(bound);

        self.judged = self.judged.saturating_add(1);
        if let Some(variance) = &mut self.variance {
            let window = ERROR_WINDOW.min(self.judged as f32 + 4.0);
            *variance += ((surprise / earlier.scale).powi(2) - *variance) / window;
        }

        // A rare jump must not outweigh a day of ordinary rounds.
        let change: f32 = earlier.bands.iter().map(|band| band * band).sum();
        let weight = 1.0 / (error * error + change / MAX_SURPRISE.powi(2));
        let followed = earlier.prediction.load + surprise - earlier.base;
        for (row, band) in self.products.iter_mut().zip(earlier.bands) {
            let others = earlier.bands.into_iter().chain([followed]);
            for (product, other) in row.iter_mut().zip(others) {
                *product += (weight * band * other - *product) / REGRESSION_WINDOW;
            }
        }
        self.refine_weights();
        Some(earlier.prediction)
    }

    pub fn predict(&mut self, demand: &Demand) -> Prediction {
        let [minute, few_minutes, quarter, hour] = demand.means;
        let bands = [
            demand.latest - minute,
            minute - few_minutes,
            few_minutes - quarter,
            quarter - hour,
        ];
        // Following a change that mostly passes would cost two scalings and gain little.
        let followed = |(band, weight): (&f32, f32)| band * weight * weight.min(1.0).powi(3);
        let lasting: f32 = bands.iter().zip(self.weights).map(followed).sum();
        let load = (hour + lasting).max(MIN_LOAD);
        let scale = load.powf(ERROR_POWER);
        let first = (FIRST_ERROR * load / scale).powi(2);
        let variance = *self.variance.get_or_insert(first) * scale * scale;
        let error = (variance + (MIN_ERROR * load).powi(2)).sqrt();
        let believed_from = BELIEVED_FROM * (error / load / NOISY_FROM).min(1.0).powi(2);
        let prediction = Prediction {
            load: load.max(demand.latest - believed_from * error),
            error,
        };
        self.pending.push_back(Pending {
            base: hour,
            bands,
            scale,
            prediction,
        });
        prediction
    }

    pub fn restore(&mut self, products: Products, variance: Option<f32>, judged: u32) {
        (self.products, self.variance, self.judged) = (products, variance, judged);
        (0..100).for_each(|_| self.refine_weights());
    }

    /// For when the unit of load has changed.
    pub fn drop_pending(&mut self) {
        self.pending.clear();
    }

    /// One Gauss-Seidel sweep of the ridge regression. Its inputs change slowly, so that keeps up.
    fn refine_weights(&mut self) {
        for (band, row) in self.products.iter().enumerate() {
            let explained: f32 = row.iter().zip(self.weights).map(|(it, by)| it * by).sum();
            let pull = PRIOR_WEIGHT * (FIRST_WEIGHTS[band] - self.weights[band]);
            let step = (row[BANDS] - explained + pull) / (row[band].max(0.0) + PRIOR_WEIGHT);
            self.weights[band] = (self.weights[band] + step).clamp(0.0, 3.0);
        }
    }
}
