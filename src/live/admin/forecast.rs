//! The peak that the status page and `explain` show.

use crate::cluster::{Node, Timestamp};

/// CPU utilization in the busiest five minutes of the coming hour. The forecast is a mean that trusts a pattern
/// only once it has recurred, so the present and the same hour yesterday count too.
pub fn forecast(node: &Node, now: Timestamp) -> f32 {
    let load = node.load();
    let seen = load.latest.max(load.next_hour_yesterday(now));
    load.forecast.hour().into_iter().fold(seen, f32::max) / node.capacity().cpu
}

#[cfg(test)]
mod tests {
    use crate::cluster::fixture::Fixture;

    #[test]
    fn a_node_that_is_idle_now_shows_its_hourly_spike() {
        let mut f = Fixture::measured(&[("a", 2.0)]);
        let mut while_idle = 0.0;
        for _ in 0..2 * 288 {
            f.wait(285);
            let is_spike = (3..6).contains(&f.now.slot_of_hour());
            f.sample(&[("a", if is_spike { 8.0 } else { 2.0 })]);
            if !is_spike {
                while_idle = super::forecast(f.cluster.node(f.id("a")), f.now);
            }
        }
        assert!((0.65..0.85).contains(&while_idle), "{while_idle}");
    }

    #[test]
    fn a_daily_rise_is_seen_on_its_second_day_and_shown_while_it_lasts() {
        let mut f = Fixture::measured(&[("a", 2.0)]);
        let mut by_hour = [0.0; 24];
        for _ in 0..2 * 288 {
            f.wait(285);
            let hour = (f.now.millis() / 3_600_000 % 24) as usize;
            f.sample(&[("a", if (10..17).contains(&hour) { 7.0 } else { 2.0 })]);
            by_hour[hour] = super::forecast(f.cluster.node(f.id("a")), f.now);
        }
        let is_high = |hour: usize| (0.65..0.8).contains(&by_hour[hour]);
        assert!(
            by_hour[7] < 0.35 && is_high(9) && is_high(16),
            "{by_hour:?}"
        );
    }
}
