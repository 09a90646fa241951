//! Notices a service that stalls when its replicas change, as a consumer group does while it rebalances.
//!
//! The work that a stall leaves undone is done afterwards, at full CPU. Taken for new load, that would
//! bring more replicas, and so another stall. So it is counted where it arose.

use super::predictor::Prediction;

/// A dip in this many rounds after a change may be a stall. They cover the metrics' lag.
const SETTLING_ROUNDS: u32 = 8;
/// A stall loses at least this share of the load, and this many standard errors.
const MIN_DIP: f32 = 0.2;
const MIN_DIP_ERRORS: f32 = 2.5;
/// The stall's edges are blurred in the metrics, so somewhat more is owed than was seen.
const OWED_PER_MISSED: f32 = 1.25;
/// In changes.
const WINDOW: f32 = 4.0;

#[derive(Clone, Debug, Default)]
pub struct Stalls {
    /// The replicas that were asked for, and those that served.
    last_counts: Option<(u32, u32)>,
    settling_rounds: u32,
    /// In rounds of a fully used replica.
    owed: f32,
    has_caught_up: bool,
    /// The share of recent changes that stalled the service.
    pub(super) share: f32,
}

impl Stalls {
    pub fn is_recovering(&self) -> bool {
        self.owed > 0.0
    }

    /// The load as it would have been without a stall.
    pub fn undo(&mut self, load: f32, usual: Prediction, counts: (u32, u32)) -> f32 {
        let has_changed = (self.last_counts.replace(counts)).is_some_and(|last| last != counts);
        if has_changed {
            self.settling_rounds = SETTLING_ROUNDS;
        }
        let is_settling = self.settling_rounds > 0;
        let missed = usual.load - load;
        let is_dip = missed > (MIN_DIP * usual.load).max(MIN_DIP_ERRORS * usual.error);
        let undone = if is_settling && is_dip {
            self.owed += OWED_PER_MISSED * missed;
            usual.load
        } else if missed < -usual.error && self.is_recovering() {
            let repaid = self.owed.min(-missed);
            self.owed -= repaid;
            self.has_caught_up = true;
            load - repaid
        } else {
            // A dip that nothing makes up for was a fall in the load.
            if !is_settling {
                self.owed = 0.0;
            }
            load
        };
        if self.settling_rounds == 1 {
            let stalled = std::mem::take(&mut self.has_caught_up);
            self.share += (f32::from(stalled) - self.share) / WINDOW;
        }
        self.settling_rounds = self.settling_rounds.saturating_sub(1);
        undone
    }
}
