//! Learns from a pod's own past how long its present load will last, and when it comes again.
//!
//! Use is taken as a level plus a pattern that repeats every hour. Each prediction is weighted by how well
//! it has done for this pod, so one without a rhythm gets no pattern.

use super::history::SLOTS;

/// How fast the pattern follows, at each hour's visit to a slot.
const PATTERN_RATE: f32 = 0.15;
/// The evidence for each weight fades over about a day.
const SLOT_RATE: f32 = 1.0 / 288.0;
const HOUR_RATE: f32 = 1.0 / 48.0;
const ERROR_RATE: f32 = 1.0 / 144.0;
/// The coming hour is predicted, and the last prediction judged, at the end of this slot.
const MID_HOUR: usize = SLOTS / 2 - 1;
/// Without evidence, this much of a departure from the daily mean is left in the coming hour.
const PRIOR_PERSISTENCE: f32 = 0.6;
/// The least and the most that the priors weigh, against all the evidence.
const PRIOR_WEIGHT: (f32, f32) = (0.001, 0.3);
/// Between those, they weigh this much of the variance that the predictions have left unexplained.
const PRIOR_PER_MISS: f32 = 0.5;

/// What is expected of the coming hour, in cores. Forecasts add up over pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// The level in the next five minutes, and its mean over the hour.
    pub next_level: f32,
    pub hour_level: f32,
    /// What comes on top of the level in each five minutes, by minute of the hour.
    pub pattern: [f32; SLOTS],
    /// The variance of use around the forecast. A sum takes the pods' errors for independent.
    pub error: f32,
}

impl Forecast {
    pub fn steady(cores: f32) -> Self {
        Self {
            next_level: cores,
            hour_level: cores,
            ..Self::default()
        }
    }

    #[inline]
    pub fn add_scaled(&mut self, other: &Self, factor: f32) {
        self.next_level += factor * other.next_level;
        self.hour_level += factor * other.hour_level;
        self.error += factor * other.error;
        for (slot, added) in self.pattern.iter_mut().zip(&other.pattern) {
            *slot += factor * added;
        }
    }

    /// Use in the slot that is about to begin.
    pub fn next(&self, slot: usize) -> f32 {
        self.next_level + self.pattern[slot]
    }

    /// Use in each slot of the hour, by minute of the hour.
    pub fn hour(&self) -> [f32; SLOTS] {
        self.pattern.map(|added| self.hour_level + added)
    }

    pub(super) fn figures(self) -> impl Iterator<Item = f32> {
        let Self {
            next_level,
            hour_level,
            pattern,
            error,
        } = self;
        pattern.into_iter().chain([next_level, hour_level, error])
    }
}

/// A pod's use as a slot ends, or so far in the slot.
pub(super) struct Past {
    pub slot: usize,
    pub in_slot: f32,
    pub last_hour: f32,
    pub last_day: f32,
    /// In the coming hour, a day ago.
    pub yesterday: f32,
}

/// A least-squares slope through the origin, in which older evidence fades.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Slope {
    xx: f32,
    xy: f32,
}

impl Slope {
    fn add(&mut self, x: f32, y: f32, rate: f32) {
        self.xx += rate * (x * x - self.xx);
        self.xy += rate * (x * y - self.xy);
    }

    /// From 0 to 1, and `prior` without evidence.
    fn or(self, prior: f32) -> f32 {
        if self.xx > 0.0 {
            (self.xy / self.xx).clamp(0.0, 1.0)
        } else {
            prior
        }
    }
}

/// What was known when the coming hour was last predicted. The departures are from `last_day`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct HourAhead {
    last_day: f32,
    departure: f32,
    departure_yesterday: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Forecaster {
    pattern: [f32; SLOTS],
    pattern_weight: Slope,
    /// How much of a departure from the last hour's mean is left after five minutes.
    persistence: Slope,
    last_departure: f32,
    /// How the coming hour follows from the present level, and from the same hour a day ago.
    hour_by_level: Slope,
    hour_by_yesterday: Slope,
    /// The mean product of those two predictors.
    overlap: f32,
    hour_ahead: Option<HourAhead>,
    /// The mean square by which the hours have missed their predictions.
    hour_miss: f32,
    error: f32,
}

impl Forecaster {
    /// To be called once for each slot, when it has ended.
    pub fn learn(&mut self, past: &Past) {
        let (deviation, level) = (past.in_slot - past.last_hour, self.level(past));
        self.pattern_weight
            .add(self.pattern[past.slot], deviation, SLOT_RATE);
        self.pattern[past.slot] += PATTERN_RATE * (deviation - self.pattern[past.slot]);

        // The hour's mean has moved since the last slot, but by only a twelfth of a change.
        let departure = level - past.last_hour;
        self.persistence
            .add(self.last_departure, departure, SLOT_RATE);
        self.last_departure = departure;

        if let Some(earlier) = self.hour_ahead {
            self.error += ERROR_RATE * ((level - self.hour_level(earlier)).powi(2) - self.error);
        }
        if past.slot == MID_HOUR
            && let Some(earlier) = self.hour_ahead.replace(self.look_ahead(past))
        {
            let miss = past.last_hour - self.hour_level(earlier);
            self.hour_miss += HOUR_RATE * (miss * miss - self.hour_miss);
            let outcome = past.last_hour - earlier.last_day;
            self.hour_by_level
                .add(earlier.departure, outcome, HOUR_RATE);
            self.hour_by_yesterday
                .add(earlier.departure_yesterday, outcome, HOUR_RATE);
            self.overlap +=
                HOUR_RATE * (earlier.departure * earlier.departure_yesterday - self.overlap);
        }
    }

    pub fn forecast(&self, past: &Past) -> Forecast {
        let (ahead, weight) = (self.look_ahead(past), self.pattern_weight.or(0.0));
        let mean = self.pattern.iter().sum::<f32>() / SLOTS as f32;
        Forecast {
            next_level: (ahead.last_day + ahead.departure).max(0.0),
            hour_level: self.hour_level(ahead).max(0.0),
            pattern: self.pattern.map(|it| weight * (it - mean)),
            error: self.error,
        }
    }

    fn level(&self, past: &Past) -> f32 {
        past.in_slot - self.pattern_weight.or(0.0) * self.pattern[past.slot]
    }

    fn look_ahead(&self, past: &Past) -> HourAhead {
        let lasting = self.persistence.or(1.0) * (self.level(past) - past.last_hour);
        HourAhead {
            last_day: past.last_day,
            departure: past.last_hour + lasting - past.last_day,
            departure_yesterday: past.yesterday - past.last_day,
        }
    }

    /// A ridge regression on the two departures, drawn toward the prior unless it has been right.
    fn hour_level(&self, ahead: HourAhead) -> f32 {
        let (level, yesterday) = (self.hour_by_level, self.hour_by_yesterday);
        // Scaling the sums keeps the determinant within range for a pod of a few millicores.
        let scale = 1.0 / (level.xx + yesterday.xx).max(f32::MIN_POSITIVE);
        let prior = (PRIOR_PER_MISS * self.hour_miss * scale).clamp(PRIOR_WEIGHT.0, PRIOR_WEIGHT.1);
        let (a, b, overlap) = (
            scale * level.xx + prior,
            scale * yesterday.xx + prior,
            scale * self.overlap,
        );
        let (ay, by) = (
            scale * level.xy + prior * PRIOR_PERSISTENCE,
            scale * yesterday.xy,
        );
        let weight = |numerator: f32| (numerator / (a * b - overlap * overlap)).clamp(0.0, 1.0);
        ahead.last_day
            + weight(b * ay - overlap * by) * ahead.departure
            + weight(a * by - overlap * ay) * ahead.departure_yesterday
    }
}

#[cfg(test)]
mod tests {
    use super::super::{History, Profile, Reading, Timestamp, Usage};

    const HOUR: i64 = 3600;

    /// `cores` is given the start of each stretch of `every` seconds.
    fn profile(every: i64, seconds: i64, cores: impl Fn(i64) -> f32) -> Profile {
        let reading = |end: i64| Reading {
            at: Timestamp::from_secs(end),
            usage: Usage {
                cpu: cores((end - every).max(0)),
                memory: 1e9,
            },
        };
        let mut history = History::starting_with(reading(0));
        (1..=seconds / every).for_each(|it| history.record(reading(it * every)));
        *history.profile()
    }

    fn spike_at(minute: i64) -> impl Fn(i64) -> f32 {
        move |at| {
            if (minute..minute + 5).contains(&(at / 60 % 60)) {
                4.0
            } else {
                1.0
            }
        }
    }

    fn peak(profile: Profile) -> f32 {
        profile.forecast.hour().into_iter().fold(0.0, f32::max)
    }

    #[test]
    fn an_hourly_spike_is_expected_at_its_minute_however_often_it_is_sampled() {
        for every in [15, 300] {
            let hour = profile(every, 24 * HOUR, spike_at(20)).forecast.hour();
            for (slot, cores) in hour.into_iter().enumerate() {
                let exact = if slot == 4 { 4.0 } else { 1.0 };
                assert!((cores - exact).abs() < 0.25, "{every} s: {hour:?}");
            }
        }
    }

    #[test]
    fn spikes_that_coincide_add_up_and_others_do_not() {
        let [early, late] = [0, 30].map(|it| profile(300, 24 * HOUR, spike_at(it)));
        assert!(peak(early + &early) > 7.5 && peak(early + &late) < 5.5);
    }

    #[test]
    fn a_load_that_lasts_is_expected_to_and_a_brief_one_is_not() {
        // Both have just risen, as they do every seven hours.
        let end = 70 * HOUR + 300;
        let lasting_for = |length| {
            profile(
                300,
                end,
                |at| if at % (7 * HOUR) < length { 4.0 } else { 1.0 },
            )
        };
        let [brief, long] = [300, 4 * HOUR].map(|it| lasting_for(it).forecast);
        assert!(
            brief.hour_level < 1.6 && long.hour_level > 3.0,
            "{brief:?} {long:?}"
        );
    }

    #[test]
    fn a_daily_rise_is_seen_before_it_comes() {
        let office_hours = |at| {
            if (9..17).contains(&(at / HOUR % 24)) {
                4.0
            } else {
                1.0
            }
        };
        // It is five to the hour, after a week.
        let level_before = |hour: i64| {
            let profile = profile(300, (7 * 24 + hour) * HOUR - 300, office_hours);
            profile.forecast.hour_level
        };
        let levels = [8, 9, 16, 17].map(level_before);
        assert!(
            levels[0] < 1.3 && levels[1] > 2.8 && levels[2] > 3.6 && levels[3] < 2.2,
            "{levels:?}"
        );
    }

    #[test]
    fn steady_or_idle_use_is_forecast_as_it_is_and_noise_has_an_error() {
        for cores in [0.0, 1e-4, 2.0] {
            let forecast = profile(300, 30 * HOUR, |_| cores).forecast;
            assert!(
                forecast.hour().iter().all(|it| (it - cores).abs() < 1e-5),
                "{forecast:?}"
            );
            assert!(forecast.error < 1e-9);
        }
        let noisy = profile(300, 48 * HOUR, |at| ((at * at / 90_000) % 101 % 2) as f32).forecast;
        assert!((0.15..0.35).contains(&noisy.error), "{noisy:?}");
    }
}
