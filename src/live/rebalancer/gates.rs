//! Puts together the `Gate` as it stands now, from the settings and the index.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::settings::{Mode, Settings};
use crate::cluster::Name;
use crate::decide::rebalance::gate::{Gate, HeldBack, InFlight, Strategy};
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::migration::Phase;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::rebalance::settings::Settings as Rules;
use crate::live::api::names::DEFAULT_SCHEDULERS;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::runtime::clock::now;
use crate::live::runtime::window::{self, Window};

#[derive(Clone)]
pub struct Gates {
    mode: Mode,
    rules: Rules,
    windows: Vec<Window>,
    timeout: Duration,
    index: Index,
}

impl Gates {
    pub fn new(rules: Rules, settings: &Settings, index: Index) -> Self {
        Self {
            mode: settings.mode,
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
                    (Strategy::Surge, Phase::RollingBack)
                        | (Strategy::Recreate | Strategy::Checkpoint, Phase::Replacing)
                ) && migration.time_in_phase(now()) > self.timeout,
            })
        });
        let is_open = window::is_open(&self.windows, jiff::Timestamp::now());
        Gate {
            shown_as_they_are: Default::default(),
            settings: self.rules.clone(),
            history,
            in_flight: in_flight.collect(),
            steerable: steerable(&self.index, self.mode),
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

/// The schedulers whose pods can be steered. A dry run supposes that pods have been handed over, so that
/// it has something to show before any has been restarted.
pub fn steerable(index: &Index, mode: Mode) -> BTreeSet<Name> {
    let mut names = BTreeSet::from_iter(index.steering.schedulers().iter().cloned());
    if mode == Mode::Active {
        let control = index.control.lock();
        names.retain(|name| {
            control.schedulers.contains_key(name) && !index.second_scheduler.is_down(name)
        });
    } else if index.second_scheduler.settings().is_some() {
        names.extend(DEFAULT_SCHEDULERS.map(Name::from));
    }
    names
}
