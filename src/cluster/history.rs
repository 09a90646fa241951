//! Use over time, in a form that adds up.
//!
//! A node is the sum of its pods' profiles, so a node with or without a pod is one addition. The
//! rings are aligned to the clock, so pods that rise together show as variance of the sum.
//! Everything is defined in time, not in samples: it means the same at 15 s and at 5 minutes.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use super::forecast::{Forecast, Forecaster, Past};
use super::{Timestamp, Usage};

/// The five-minute slots of an hour.
pub const SLOTS: usize = 12;
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const RECENT_SLOT: Duration = Duration::from_secs(300);
const JITTER_SPAN: Duration = Duration::from_secs(6 * 3600);
const MIN_JITTER_SPAN: Duration = Duration::from_secs(2 * 3600);
const PEAK_SPAN: Duration = Duration::from_secs(48 * 3600);

/// CPU figures are in cores of speed 1, memory in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Profile {
    pub latest: f32,
    pub mean_10m: f32,
    pub mean_1h: f32,
    pub mean_6h: f32,
    /// The change to expect within the next hour or two, as models of schema 2 read it. A pod that keeps
    /// switching returns to its mean, and one that seldom does stays as it is.
    pub rebound: f32,
    /// The square of the range that it has shown. A sum takes the pods for independent.
    pub swing: f32,
    /// The highest use, fading over two days. A sum of peaks is the case that all burst at once.
    pub peak: f32,
    /// Variance around `mean_10m`. A sum takes the pods for independent.
    pub jitter: f32,
    /// Five-minute means of the last hour, by minute of the hour.
    pub recent: [f32; SLOTS],
    /// Hourly means of the last day, by hour of the day.
    pub hourly: [f32; 24],
    pub memory: f32,
    pub memory_1h: f32,
    pub memory_peak: f32,
    pub forecast: Forecast,
    /// What the pods request, with CPU in their node's own cores. It is zero in a history.
    pub requested: Usage,
}

/// The sums over a profile's rings, for those who need them more than once.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub mean_1d: f32,
    /// Of CPU use, between hours and within them.
    pub variance: f32,
}

impl Profile {
    pub fn steady(usage: Usage) -> Self {
        let Usage { cpu, memory } = usage;
        Self {
            latest: cpu,
            mean_10m: cpu,
            mean_1h: cpu,
            mean_6h: cpu,
            rebound: 0.0,
            swing: 0.0,
            peak: cpu,
            jitter: 0.0,
            recent: [cpu; 12],
            hourly: [cpu; 24],
            memory,
            memory_1h: memory,
            memory_peak: memory,
            forecast: Forecast::steady(cpu),
            requested: Usage::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        Usage {
            cpu: self.latest,
            memory: self.memory,
        }
    }

    /// The same shape, lifted as far as needed for the latest use to reach `floor`.
    pub fn raised_to(self, floor: Usage) -> Self {
        self + &Self::steady(floor.saturating_sub(self.usage()))
    }

    pub fn mean_1d(&self) -> f32 {
        mean(&self.hourly)
    }

    /// The mean in the next hour of the clock, a day ago.
    pub fn next_hour_yesterday(&self, now: Timestamp) -> f32 {
        self.hourly[(hour_before(now) + 1) % 24]
    }

    pub fn moments(&self) -> Moments {
        Moments {
            mean_1d: self.mean_1d(),
            variance: self.daily_variance() + self.short_variance(),
        }
    }

    /// Variance of CPU use between the hours of a day.
    pub fn daily_variance(&self) -> f32 {
        variance(&self.hourly)
    }

    /// Variance of CPU use within an hour. The ring sees correlation, and `jitter` remembers longer.
    pub fn short_variance(&self) -> f32 {
        variance(&self.recent).max(self.jitter)
    }

    /// Every number in it. A new field does not compile until it is here.
    pub(super) fn figures(&self) -> impl Iterator<Item = f32> {
        let Self {
            latest,
            mean_10m,
            mean_1h,
            mean_6h,
            rebound,
            swing,
            peak,
            jitter,
            recent,
            hourly,
            memory,
            memory_1h,
            memory_peak,
            forecast,
            requested,
        } = *self;
        let cpu = [
            latest, mean_10m, mean_1h, mean_6h, rebound, swing, peak, jitter,
        ];
        let rings = recent.into_iter().chain(hourly);
        let rest = [
            memory,
            memory_1h,
            memory_peak,
            requested.cpu,
            requested.memory,
        ];
        rings.chain(cpu).chain(rest).chain(forecast.figures())
    }

    #[inline]
    pub fn add_scaled(&mut self, other: &Self, factor: f32) {
        self.latest += factor * other.latest;
        self.mean_10m += factor * other.mean_10m;
        self.mean_1h += factor * other.mean_1h;
        self.mean_6h += factor * other.mean_6h;
        self.rebound += factor * other.rebound;
        self.swing += factor * other.swing;
        self.peak += factor * other.peak;
        self.jitter += factor * other.jitter;
        self.memory += factor * other.memory;
        self.memory_1h += factor * other.memory_1h;
        self.memory_peak += factor * other.memory_peak;
        self.requested.cpu += factor * other.requested.cpu;
        self.requested.memory += factor * other.requested.memory;
        self.forecast.add_scaled(&other.forecast, factor);
        for (slot, added) in self.recent.iter_mut().zip(&other.recent) {
            *slot += factor * added;
        }
        for (slot, added) in self.hourly.iter_mut().zip(&other.hourly) {
            *slot += factor * added;
        }
    }
}

impl AddAssign<&Self> for Profile {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.add_scaled(other, 1.0);
    }
}

impl Add<&Self> for Profile {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self += other;
        self
    }
}

impl Sub<&Self> for Profile {
    type Output = Self;

    fn sub(mut self, other: &Self) -> Self {
        self.add_scaled(other, -1.0);
        self
    }
}

/// The part of the way back to the mean that is likely: most of it, if jitter is large beside both
/// that way and the peak. The constants fit the Bitbrains training trace.
fn rebound(to_mean: f32, jitter: f32, peak: f32) -> f32 {
    let beside = |variance: f32| jitter / (jitter + variance + f32::MIN_POSITIVE);
    to_mean * beside(0.15 * to_mean.powi(2)).midpoint(beside(0.03 * peak.powi(2)))
}

fn mean<const N: usize>(values: &[f32; N]) -> f32 {
    values.iter().sum::<f32>() / N as f32
}

fn variance<const N: usize>(values: &[f32; N]) -> f32 {
    let centre = mean(values);
    mean(&values.map(|value| (value - centre).powi(2)))
}

impl Timestamp {
    /// Its index in the rings that go by minute of the hour.
    pub fn slot_of_hour(self) -> usize {
        let number = self.millis().div_euclid(RECENT_SLOT.as_millis() as i64);
        number.rem_euclid(SLOTS as i64) as usize
    }
}

/// One measurement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub at: Timestamp,
    pub usage: Usage,
}

/// A profile and the period that it was measured over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct History {
    profile: Profile,
    forecaster: Forecaster,
    /// What the present hour's slot held before today began to replace it.
    this_hour_yesterday: f32,
    first: Timestamp,
    last: Timestamp,
}

impl History {
    pub fn starting_with(reading: Reading) -> Self {
        Self::known(Profile::steady(reading.usage), reading.at)
    }

    pub fn known(profile: Profile, at: Timestamp) -> Self {
        Self {
            profile,
            forecaster: Forecaster::default(),
            this_hour_yesterday: profile.latest,
            first: at,
            last: at,
        }
    }

    /// The typical member of a group; `None` for an empty one.
    pub fn average<'a>(members: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut members = members.into_iter();
        let mut average = *members.next()?;
        for (seen, member) in members.enumerate() {
            let step = member.profile - &average.profile;
            average.profile.add_scaled(&step, 1.0 / (seen + 2) as f32);
            average.first = average.first.min(member.first);
            average.last = average.last.max(member.last);
        }
        Some(average)
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Takes the reading to hold since the one before it.
    pub fn record(&mut self, reading: Reading) {
        let Usage { cpu, memory } = reading.usage;
        let step = reading.at.since(self.last).as_secs_f32();
        let age = reading.at.since(self.first).as_secs_f32().max(1.0);
        // A young average is the plain mean so far, so that its first reading does not linger.
        let weight = |span: Duration| step / (step + span.as_secs_f32().min(age));
        let fade = step / (step + PEAK_SPAN.as_secs_f32());

        let profile = &mut self.profile;
        let jitter_before = profile.jitter;
        // One change in its first minutes does not make a pod restless.
        let jitter_weight = weight(JITTER_SPAN).min(step / (step + MIN_JITTER_SPAN.as_secs_f32()));
        profile.jitter += jitter_weight * ((cpu - profile.mean_10m).powi(2) - profile.jitter);
        profile.mean_10m += weight(10 * MINUTE) * (cpu - profile.mean_10m);
        profile.mean_1h += weight(HOUR) * (cpu - profile.mean_1h);
        profile.peak = cpu.max(profile.peak + fade * (cpu - profile.peak));
        profile.memory_peak =
            memory.max(profile.memory_peak + fade * (memory - profile.memory_peak));
        profile.mean_6h += weight(JITTER_SPAN) * (cpu - profile.mean_6h);
        profile.rebound = rebound(
            profile.mean_6h - cpu,
            jitter_before.min(profile.jitter),
            profile.peak,
        );
        profile.swing = (profile.peak - cpu.min(profile.mean_6h)).powi(2);
        profile.memory_1h += weight(HOUR) * (memory - profile.memory_1h);
        profile.latest = cpu;
        profile.memory = memory;

        if reading.at > self.last {
            let period = Period {
                first: self.first.millis(),
                from: self.last.millis(),
                to: reading.at.millis(),
            };
            let hour = hour_before(reading.at);
            if hour != hour_before(self.last) {
                self.this_hour_yesterday = profile.hourly[hour];
            }
            period.spread(cpu, &mut profile.recent, RECENT_SLOT);
            period.spread(cpu, &mut profile.hourly, HOUR);
            let slot_start = reading.at.aligned_to(RECENT_SLOT);
            if slot_start > self.last {
                self.forecaster.learn(&self.past(slot_start));
            }
            self.profile.forecast = self.forecaster.forecast(&self.past(reading.at));
            self.last = reading.at;
        }
    }

    /// As of the slot that `until` is in, or ends.
    fn past(&self, until: Timestamp) -> Past {
        let (profile, at) = (&self.profile, until - Duration::from_millis(1));
        let next_hour = profile.next_hour_yesterday(until);
        let gone = until.since(at.aligned_to(HOUR)).div_duration_f32(HOUR);
        Past {
            slot: at.slot_of_hour(),
            in_slot: profile.recent[at.slot_of_hour()],
            last_hour: mean(&profile.recent),
            last_day: profile.mean_1d(),
            yesterday: self.this_hour_yesterday + gone * (next_hour - self.this_hour_yesterday),
        }
    }
}

/// The hour of the day that `until` is in, or ends.
fn hour_before(until: Timestamp) -> usize {
    let number = (until.millis() - 1).div_euclid(HOUR.as_millis() as i64);
    number.rem_euclid(24) as usize
}

/// The stretch `from..to` of a history that began at `first`, in milliseconds.
struct Period {
    first: i64,
    from: i64,
    to: i64,
}

impl Period {
    /// Folds `value` into the time-weighted mean of every slot that the stretch touches.
    fn spread<const N: usize>(&self, value: f32, ring: &mut [f32; N], slot: Duration) {
        let (width, slots) = (slot.as_millis() as i64, N as i64);
        let index = |number: i64| number.rem_euclid(slots) as usize;
        let newest = (self.to - 1).div_euclid(width);
        let oldest = newest - slots + 1;
        for number in self.from.div_euclid(width).max(oldest)..=newest {
            let (start, end) = (
                (number * width).max(self.first),
                ((number + 1) * width).min(self.to),
            );
            let share = (end - self.from.max(start)) as f32 / (end - start) as f32;
            ring[index(number)] += share * (value - ring[index(number)]);
        }

        // Slots from before the history began stand at its mean.
        let first = self.first.div_euclid(width);
        if first > oldest {
            let seen: f32 = (first..=newest).map(|number| ring[index(number)]).sum();
            for number in oldest..first {
                ring[index(number)] = seen / (newest - first + 1) as f32;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampled(every: i64, seconds: i64, cpu_at: impl Fn(i64) -> f32) -> Profile {
        let reading = |t| Reading {
            at: Timestamp::from_secs(t),
            usage: Usage {
                cpu: cpu_at(t),
                memory: 1e9,
            },
        };
        let mut history = History::starting_with(reading(0));
        (1..=seconds / every).for_each(|n| history.record(reading(n * every)));
        history.profile
    }

    fn busy_in_even_hours(t: i64) -> f32 {
        if (t - 1).div_euclid(3600) % 2 == 0 {
            2.0
        } else {
            0.0
        }
    }

    #[test]
    fn pods_that_rise_together_add_variance_and_opposite_ones_cancel() {
        let even = sampled(300, 86_400, busy_in_even_hours);
        let odd = sampled(300, 86_400, |t| 2.0 - busy_in_even_hours(t));
        assert_eq!(even.daily_variance(), 1.0);
        assert_eq!((even + &even).daily_variance(), 4.0);
        assert_eq!((even + &odd).daily_variance(), 0.0);
    }

    #[test]
    fn the_sampling_interval_hardly_matters() {
        let fast = sampled(15, 88_200, busy_in_even_hours);
        let slow = sampled(300, 88_200, busy_in_even_hours);
        assert!(
            (fast.mean_1h - slow.mean_1h).abs() < 0.05,
            "{fast:?} {slow:?}"
        );
        assert!((fast.mean_1d() - slow.mean_1d()).abs() < 1e-3);
        assert!((fast.daily_variance() - slow.daily_variance()).abs() < 1e-3);
    }

    #[test]
    fn hours_not_yet_seen_stand_at_the_mean_so_far() {
        let young = sampled(300, 7200, busy_in_even_hours);
        assert_eq!(young.hourly[..3], [2.0, 0.0, 1.0]);
        assert_eq!(young.mean_1d(), 1.0);
    }
}
