//! The forecast that the status page and `explain` show. No decision rests on it.

use crate::cluster::{Node, Timestamp};

/// CPU utilization an hour from now: the last ten minutes, changed as it changed at this time yesterday.
pub fn forecast(node: &Node, now: Timestamp) -> f32 {
    let load = node.load();
    let hour = now.millis().div_euclid(3_600_000).rem_euclid(24) as usize;
    // This hour's slot already holds today, so yesterday's rise is taken one hour on.
    let rise = load.hourly[(hour + 2) % 24] - load.hourly[(hour + 1) % 24];
    (load.mean_10m + rise).max(0.0) / node.capacity().cpu
}

#[cfg(test)]
mod tests {
    use crate::cluster::fixture::Fixture;

    #[test]
    fn the_forecast_sees_a_daily_rise_coming() {
        let mut f = Fixture::measured(&[("a", 2.0)]);
        let hour = |f: &Fixture| f.now.millis() / 3_600_000 % 24;
        let mut at_eight = Vec::new();
        for _ in 0..2 * 288 {
            f.wait(285);
            f.sample(&[(
                "a",
                if (10..17).contains(&hour(&f)) {
                    7.0
                } else {
                    2.0
                },
            )]);
            at_eight
                .extend((hour(&f) == 8).then(|| super::forecast(f.cluster.node(f.id("a")), f.now)));
        }
        assert!(
            (at_eight[0] - 0.2).abs() < 0.01 && (at_eight[at_eight.len() - 1] - 0.7).abs() < 0.05,
            "{at_eight:?}"
        );
    }
}
