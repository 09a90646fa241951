//! What trimtab tells people about itself: gauges, explanations, a diagnosis and a status page.

mod clock;
pub mod dependants;
pub mod doctor;
mod explain;
pub mod finding;
mod gauges;
mod pace;
mod page;
mod rights;
mod schema;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;

pub use self::pace::Pace;
use super::config::Config;
use super::extender::Extender;
use super::models::InUse;
use super::rebalancer::Rebalancer;
use super::state::State;
use crate::cluster::{Node, Timestamp, Usage};
use crate::decide::rebalance::plan::Planner;
use crate::decide::valuer::Valuer;

pub struct Insight {
    pub state: Arc<State>,
    client: Client,
    config: Arc<Config>,
    pub model: Mutex<InUse>,
    /// Its own, so that an explanation never holds up the extender.
    valuer: Mutex<Valuer>,
    extender: Arc<Extender>,
    rebalancer: Arc<Rebalancer>,
}

impl Insight {
    pub fn new(
        state: Arc<State>,
        client: Client,
        config: Arc<Config>,
        model: InUse,
        extender: Arc<Extender>,
        rebalancer: Arc<Rebalancer>,
    ) -> Self {
        let valuer = Mutex::new(config.model.load().0);
        Self {
            state,
            client,
            config,
            model: Mutex::new(model),
            valuer,
            extender,
            rebalancer,
        }
    }

    pub async fn examine(&self) -> doctor::Report {
        let model = self.model.lock().clone();
        doctor::examine(&self.state, &self.client, &self.config, &model).await
    }

    /// Every holder of the placement model.
    pub fn valuers(&self) -> [&Mutex<Valuer>; 3] {
        [&self.extender.valuer, &self.rebalancer.valuer, &self.valuer]
    }

    pub fn planner(&self) -> &Mutex<Planner> {
        &self.rebalancer.planner
    }
}

/// CPU utilization an hour from now: the last ten minutes, changed as it changed at this time yesterday.
fn forecast(node: &Node, now: Timestamp) -> f32 {
    let load = node.load();
    let hour = now.millis().div_euclid(3_600_000).rem_euclid(24) as usize;
    // This hour's slot already holds today, so yesterday's rise is taken one hour on.
    let rise = load.hourly[(hour + 2) % 24] - load.hourly[(hour + 1) % 24];
    (load.mean_10m + rise).max(0.0) / node.capacity().cpu
}

fn percent(share: f32) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn amounts(usage: Usage) -> String {
    format!(
        "{:.0}m\t{:.0}Mi",
        1000.0 * usage.cpu,
        usage.memory / 1_048_576.0
    )
}

fn ago(then: Timestamp, now: Timestamp) -> String {
    let seconds = now.since(then).as_secs();
    let rounded = if seconds < 120 {
        seconds
    } else {
        seconds - seconds % 60
    };
    format!(
        "{} ago",
        humantime::format_duration(Duration::from_secs(rounded))
    )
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
