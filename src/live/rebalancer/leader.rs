//! One term as the leader: plan moves, carry them out, and clean up after them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::Api;
use kube::api::ListParams;
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::warn;

use super::stopwatch::Stopwatches;
use super::{Mode, Rebalancer, planning};
use crate::cluster::ObjectName;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::record::Record;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::control::Control;
use crate::live::migration::{FINISHED, PodMigration};
use crate::live::steering::MIGRATIONS;
use crate::live::telemetry::Complaint;
use crate::live::{second_scheduler, within_deadline};

/// How often each move in flight is looked at.
const TICK: Duration = Duration::from_millis(250);
/// For a move that queues, or whose request was refused.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The rebalancer for one term as the leader.
pub struct Leader {
    pub app: Arc<Rebalancer>,
    pub record: Record,
    /// The PodMigrations that still need work, as last read from or written to the API server.
    pub open: Vec<PodMigration>,
    pub planning: planning::Memory,
    /// The UIDs of pods for which this leader knows that no eviction can be under way.
    pub not_evicted: FxHashSet<String>,
    /// Moves that are not worth another try just yet.
    put_off: FxHashMap<ObjectName, Instant>,
    pub stopwatches: Stopwatches,
}

pub async fn lead(app: Arc<Rebalancer>) {
    let mut complaint = Complaint::default();
    let record = loop {
        // Dry run works without the CRD.
        let informed = app.state.waiting_for().is_empty()
            && app
                .state
                .unlisted
                .lock()
                .iter()
                .all(|&what| what == MIGRATIONS || what == second_scheduler::LEASE);
        if informed {
            match within_deadline(app.switchboard.record()).await {
                Ok(record) => break record,
                Err(cause) => complaint.warn(format!("cannot start the rebalancer: {cause:#}")),
            }
        }
        tokio::time::sleep(TICK).await;
    };
    let mut leader = Leader {
        app,
        record,
        open: Vec::new(),
        planning: planning::Memory::default(),
        not_evicted: FxHashSet::default(),
        put_off: FxHashMap::default(),
        stopwatches: Stopwatches::default(),
    };
    let mut next_round = Instant::now();
    loop {
        let round_is_due = Instant::now() >= next_round;
        if round_is_due {
            next_round = Instant::now() + leader.app.config.rebalancer.interval;
        }
        if let Err(cause) = leader.tick(round_is_due).await {
            complaint.warn(format!("the rebalancer will try again: {cause:#}"));
        }
        tokio::time::sleep(TICK).await;
    }
}

impl Leader {
    /// One step's failure does not keep the others from running; the first is returned.
    async fn tick(&mut self, round_is_due: bool) -> Result<()> {
        let unfinished = |migration: &Arc<PodMigration>| !migration.is_finished();
        let busy =
            !self.open.is_empty() || self.app.state.steering.lock().migrations().any(unfinished);
        if busy || round_is_due {
            within_deadline(self.list_open()).await?;
        }
        self.put_off.retain(|_, until| Instant::now() < *until);
        self.stopwatches.keep_only(&self.open);
        self.not_evicted.retain(|uid| {
            self.open.iter().any(|open| {
                open.plan_in_flight()
                    .is_some_and(|plan| plan.pod_uid == *uid)
            })
        });
        let mut outcome = Ok(());
        for index in 0..self.open.len() {
            let name = self.open[index].name();
            if self.put_off.contains_key(&name) {
                continue;
            }
            let stepped = within_deadline(self.advance(index)).await;
            outcome =
                outcome.and(stepped.map_err(|cause| cause.context(format!("PodMigration {name}"))));
        }
        if round_is_due {
            outcome = outcome.and(within_deadline(self.sweep()).await);
            outcome = outcome.and(self.review().await);
            outcome = outcome.and(self.plan().await);
        }
        outcome
    }

    pub fn put_off(&mut self, index: usize) {
        self.put_off
            .insert(self.open[index].name(), Instant::now() + RETRY_AFTER);
    }

    /// Reads them afresh: acting on a phase that the watch has not caught up with could evict late.
    async fn list_open(&mut self) -> Result<()> {
        let unfinished = ListParams::default().labels(&format!("!{FINISHED}"));
        self.open = match Api::<PodMigration>::all(self.app.client.clone())
            .list(&unfinished)
            .await
        {
            Err(kube::Error::Api(status))
                if self.app.config.rebalancer.mode != Mode::Active
                    && (status.is_not_found() || status.is_forbidden()) =>
            {
                Vec::new()
            }
            listed => {
                listed
                    .map_err(|cause| {
                        anyhow::anyhow!(
                            "cannot list PodMigrations; is manifests/crds applied? {cause}"
                        )
                    })?
                    .items
            }
        };
        self.open
            .sort_by_key(|migration| migration.metadata.creation_timestamp.clone());
        Ok(())
    }

    /// The gate as it stands for a new move, or for `own` to be checked again without counting itself.
    pub fn gate(&self, own: Option<&PodMigration>) -> Gate {
        let mut record = self.record.clone();
        if let Some(own) = own {
            record.withdraw(&own.name());
        }
        self.app.gate(
            record,
            self.open
                .iter()
                .filter(|other| own.is_none_or(|own| own.metadata.uid != other.metadata.uid)),
        )
    }

    /// Why a move has to stop wherever it is.
    pub fn halt(&self, migration: &PodMigration, control: &Control) -> Option<Refusal> {
        let deleted = migration
            .metadata
            .deletion_timestamp
            .as_ref()
            .map(|_| Refusal::Cancelled);
        let inactive =
            (self.app.config.rebalancer.mode != Mode::Active).then_some(Refusal::NotActive);
        deleted.or(control.halt()).or(inactive)
    }

    /// Keeps a changed record only once it is stored, and trips the breaker with it if there is a reason.
    pub async fn store(&mut self, record: Record, breaker: Option<String>) -> Result<()> {
        if record == self.record && breaker.is_none() {
            return Ok(());
        }
        self.app.election.still_leading()?;
        self.app
            .switchboard
            .store(&record, breaker.as_deref())
            .await?;
        self.record = record;
        if let Some(reason) = breaker {
            warn!(
                reason,
                "the breaker has tripped; `trimtab resume` resets it"
            );
            self.app.state.control.lock().breaker = Some(reason);
        }
        Ok(())
    }
}
