//! The forecast that the status page and `explain` show, which is the one that the model reads.

use crate::cluster::Node;

/// CPU utilization in the busiest five minutes of the coming hour.
pub fn forecast(node: &Node) -> f32 {
    let hour = node.load().forecast.hour();
    hour.into_iter().fold(0.0, f32::max) / node.capacity().cpu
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
                while_idle = super::forecast(f.cluster.node(f.id("a")));
            }
        }
        assert!((0.65..0.85).contains(&while_idle), "{while_idle}");
    }
}
