//! How long this leader has seen a move as it is. Stored stamps may be by another replica's clock.

use std::time::Duration;

use crate::cluster::Timestamp;
use crate::decide::rebalance::migration::STALE_AFTER;

/// Restarts whenever the value that it is shown changes.
#[derive(Default)]
pub struct Stopwatch<T>(Option<(T, Duration)>);

impl<T: PartialEq> Stopwatch<T> {
    pub fn unchanged_for(&mut self, value: T, uptime: Duration) -> Duration {
        self.0.take_if(|(seen, _)| *seen != value);
        let (_, since) = self.0.get_or_insert((value, uptime));
        uptime - *since
    }
}

/// A stored stamp can make a plan too old to begin, but cannot end a wait that protects a pod.
pub fn age_of_plan(
    watched: Duration,
    stamp: Timestamp,
    now: Timestamp,
    notice: Duration,
) -> Duration {
    let stamped = now.since(stamp).max(stamp.since(now));
    if stamped > notice + STALE_AFTER {
        stamped
    } else {
        watched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_can_expire_a_plan_but_not_shorten_its_notice() {
        let at = Timestamp::from_secs;
        let notice = Duration::from_secs(5);
        let age = |stamp| age_of_plan(Duration::from_secs(1), at(stamp), at(1000), notice);
        assert_eq!(
            [400, 970, 1030, 1600].map(|stamp| age(stamp).as_secs()),
            [600, 1, 1, 600]
        );
    }
}
