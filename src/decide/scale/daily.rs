//! The times of day at which a service's load rises faster than replicas can start.
//!
//! Slower daily waves need no memory, since the predictor follows them.

use std::time::Duration;

use crate::cluster::Timestamp;

const SLOT: Duration = Duration::from_secs(300);
const SLOTS_PER_DAY: i64 = 288;
/// A rise is taken to reach its top within this many further slots.
const SLOTS_TO_TOP: i64 = 1;
const DAYS: u32 = 8;
/// A rise is expected if it came on this many days, or on every day so far.
const MIN_DAYS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    /// When it last came, in slots since 1970.
    pub slot: i64,
    /// A bit for that day and each of the seven before it, set if it came.
    pub days: u8,
    /// The load that it last reached.
    pub load: f32,
}

#[derive(Clone, Debug, Default)]
pub struct DailyRises {
    /// At most one for each time of day.
    pub(super) rises: Vec<Rise>,
    pub(super) watched_since: Option<Timestamp>,
    /// The slot in which the latest rise began.
    latest: Option<i64>,
}

impl DailyRises {
    /// Call this every round. `is_surprise` says that the load is far above what was planned for.
    pub fn record(&mut self, now: Timestamp, load: f32, is_surprise: bool) {
        self.watched_since.get_or_insert(now);
        // A saturated service shows its whole load only once it has grown.
        let under_way =
            (self.latest).filter(|began| (0..=SLOTS_TO_TOP).contains(&(slot_of(now) - began)));
        let Some(slot) = under_way.or(is_surprise.then(|| slot_of(now))) else {
            return;
        };
        self.latest = Some(slot);
        self.rises.retain(|rise| rise.days_before(slot) != 0);
        let same_time = |rise: &&mut Rise| (slot - rise.slot) % SLOTS_PER_DAY == 0;
        match self.rises.iter_mut().find(same_time) {
            Some(rise) if rise.slot == slot => rise.load = rise.load.max(load),
            Some(rise) => {
                let days = rise.days_before(slot) | 1;
                *rise = Rise { slot, days, load };
            }
            None => self.rises.push(Rise {
                slot,
                days: 1,
                load,
            }),
        }
    }

    /// The highest load that a rise is expected to reach from now until `lead` has passed.
    pub fn expected(&self, now: Timestamp, lead: Duration) -> f32 {
        let watched = now.since(self.watched_since.unwrap_or(now));
        let days_watched = (watched + lead).as_secs() / (SLOT.as_secs() * SLOTS_PER_DAY as u64);
        let enough = MIN_DAYS.min(days_watched.max(1) as u32);
        let (first, last) = (slot_of(now), slot_of(now + lead));
        let is_due = |rise: &&Rise| {
            let next = first + (rise.slot - first).rem_euclid(SLOTS_PER_DAY);
            next <= last && (rise.days_before(next) >> 1).count_ones() >= enough
        };
        let due = self.rises.iter().filter(is_due);
        due.fold(0.0, |most, rise| rise.load.max(most))
    }
}

impl Rise {
    /// `days`, as seen from the day of `slot`.
    fn days_before(&self, slot: i64) -> u8 {
        let days = u32::try_from((slot - self.slot).div_euclid(SLOTS_PER_DAY));
        days.ok()
            .filter(|&days| days < DAYS)
            .map_or(0, |days| self.days << days)
    }
}

fn slot_of(time: Timestamp) -> i64 {
    time.millis().div_euclid(SLOT.as_millis() as i64)
}
