//! Puts together the `Gate` as it stands now, from the settings and the index.

use std::sync::Arc;
use std::time::Duration;

use super::settings::Settings;
use super::window::{self, Window};
use crate::decide::rebalance::gate::{Gate, HeldBack, InFlight, Strategy};
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::migration::Phase;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::rebalance::settings::Settings as Rules;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::runtime::clock::now;

#[derive(Clone)]
pub struct Gates {
    rules: Rules,
    windows: Vec<Window>,
    timeout: Duration,
    index: Index,
}

impl Gates {
    pub fn new(rules: Rules, settings: &Settings, index: Index) -> Self {
        Self {
            rules,
            windows: settings.windows.clone(),
            timeout: settings.timing().timeout,
            index,
        }
    }

    pub fn gate(&self, history: MoveHistory, migrations: &[Arc<PodMigration>]) -> Gate {
        let control = self.index.control.lock().clone();
        let in_flight = migrations.iter().filter_map(|migration| {
            let plan = migration.plan_in_flight()?;
            Some(InFlight {
                workload: migration.workload(plan),
                source: plan.source.as_str().into(),
                target: plan.target.as_str().into(),
                is_parked: matches!(
                    (plan.strategy, migration.phase()),
                    (Strategy::Surge, Phase::RollingBack) | (Strategy::Recreate, Phase::Replacing)
                ) && migration.time_in_phase(now()) > self.timeout,
            })
        });
        let steerable = self.index.steering.schedulers().iter().filter(|&name| {
            control.schedulers.contains_key(name) && !self.index.second_scheduler.is_down(name)
        });
        let is_open = window::is_open(&self.windows, jiff::Timestamp::now());
        Gate {
            settings: self.rules.clone(),
            history,
            in_flight: in_flight.collect(),
            steerable: steerable.cloned().collect(),
            closed: control
                .halt()
                .or((!is_open).then_some(Refusal::OutsideWindow))
                .or(self
                    .index
                    .readiness
                    .is_stale()
                    .then_some(Refusal::StaleCache)),
            tripped: control.namespace_breakers.into_keys().collect(),
            held_back: HeldBack::default(),
            now: now(),
        }
    }
}
