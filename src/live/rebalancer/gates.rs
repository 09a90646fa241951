//! Puts together the `Gate` as it stands now, from the settings and the index.

use std::sync::Arc;

use super::window::{self, Window};
use crate::decide::rebalance::gate::{Gate, HeldBack, InFlight};
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::rebalance::settings::Settings as Rules;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::runtime::clock::now;

#[derive(Clone)]
pub struct Gates {
    rules: Rules,
    windows: Vec<Window>,
    index: Index,
}

impl Gates {
    pub fn new(rules: Rules, windows: Vec<Window>, index: Index) -> Self {
        Self {
            rules,
            windows,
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
                .or((!is_open).then_some(Refusal::OutsideWindow)),
            held_back: HeldBack::default(),
            now: now(),
        }
    }
}
