//! Plans moves at each interval. In active mode it creates PodMigrations, and in dry run only Events.

mod backoff;
mod demand;
mod report;
mod round;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, timeout};

use self::backoff::CreateBackoff;
pub use self::demand::Demand;
use self::report::Reporter;
pub use self::round::PlannedMove;
use self::round::Round;
use super::gates::{self, Gates};
use super::history::StoredHistory;
use super::in_flight::{InFlightMoves, Proposal};
use super::migrations::Migrations;
use super::settings::Mode;
use crate::cluster::ObjectName;
use crate::decide::place;
use crate::decide::rebalance::gate::{Gate, HeldBack};
use crate::decide::rebalance::migration::Phase;
use crate::decide::rebalance::plan::Horizon;
use crate::live::api::names::{MAKES_ROOM, PLANNED};
use crate::live::api::pod_migration::{PodMigration, PodMigrationSpec};
use crate::live::index::Index;
use crate::live::models::{SharedPlanner, SharedScorer};
use crate::live::runtime::events::Events;
use crate::live::runtime::object::uid;
use crate::live::runtime::retry::Errors;
use crate::live::runtime::within_deadline;

/// The reconciler normally needs a few requests' time to admit a move.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);

/// A dry run lists an hour's moves, and at most this many.
const MAX_DRY_RUN_MOVES: usize = 100;

pub struct Planner {
    pub mode: Mode,
    pub interval: Duration,
    pub placement: place::Settings,
    pub scorer: SharedScorer,
    pub model: SharedPlanner,
    pub index: Index,
    pub gates: Gates,
    pub history: StoredHistory,
    pub in_flight: InFlightMoves,
    pub proposal: Proposal,
    pub migrations: Migrations,
    pub status: PlannerStatus,
}

/// The last round, for the status page and `explain`.
#[derive(Clone, Default)]
pub struct PlannerStatus(Arc<Mutex<LastRound>>);

#[derive(Default)]
struct LastRound {
    moves: Vec<PlannedMove>,
    held_back: HeldBack,
    demand: Demand,
}

impl PlannerStatus {
    pub fn demand(&self) -> Demand {
        self.0.lock().demand.clone()
    }

    pub fn last_plan(&self) -> Vec<PlannedMove> {
        self.0.lock().moves.clone()
    }

    pub fn held_back(&self) -> HeldBack {
        self.0.lock().held_back.clone()
    }

    pub fn clear(&self) {
        *self.0.lock() = LastRound::default();
    }
}

impl Planner {
    pub async fn run(self, events: Events, errors: Errors) {
        if self.mode == Mode::Off {
            return;
        }
        let mut reporter = Reporter::new(events);
        let error = errors.slot("plan moves".into());
        let mut backoff = CreateBackoff::new(self.interval, errors);
        let mut rounds = tokio::time::interval(self.interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let round = match self.plan(backoff.held_back(Instant::now())).await {
                Ok(round) => round,
                Err(cause) => {
                    error.set(&cause);
                    continue;
                }
            };
            error.clear();
            reporter.round(&round);
            for planned in &round.moves {
                if self.mode == Mode::Active {
                    self.propose(planned, &mut backoff, &mut reporter).await;
                } else {
                    reporter.would_move(planned);
                }
            }
        }
    }

    async fn plan(&self, held_back: HeldBack) -> Result<Round> {
        let _long_work = self.index.cluster.long_work.lock().await;
        let in_flight = self.in_flight.all();
        let gate = Gate {
            held_back: held_back.clone(),
            ..self.gates.gate(self.history.get(), &in_flight)
        };
        let cluster = self.index.cluster.snapshot();
        let model = self.model.clone();
        let scorer = self.scorer.clone();
        let placement = self.placement.clone();
        let (made, now) = (gate.history.in_last_hour(gate.now).count(), gate.now);
        // In a dry run nothing lands, so the moves that would follow the first few have to be foreseen.
        let horizon = match self.mode {
            Mode::Active => Horizon::Now,
            _ => Horizon::InTurn(MAX_DRY_RUN_MOVES),
        };
        let calling = gates::steerable(&self.index, Mode::Active);
        let plan = move || {
            Round::plan(
                cluster,
                &gate,
                &in_flight,
                &mut model.lock(),
                &mut scorer.lock(),
                &placement,
                horizon,
            )
        };
        let mut round = tokio::task::spawn_blocking(plan).await?;
        for planned in &mut round.moves {
            planned.needs_hand_over = !calling.contains(&planned.scheduler);
        }
        let mut status = self.status.0.lock();
        (status.moves, status.held_back) = (round.moves.clone(), held_back);
        status.demand.note(&round, made, now);
        Ok(round)
    }

    /// From here on, a planned move goes the same way as a hand-written one.
    async fn propose(
        &self,
        planned: &PlannedMove,
        backoff: &mut CreateBackoff,
        reporter: &mut Reporter,
    ) {
        let namespace = planned.pod.namespace();
        if backoff
            .held_back(Instant::now())
            .namespaces
            .contains(namespace)
        {
            return;
        }
        self.proposal.set(Some(planned.uid.clone()));
        let created = self.create(planned).await;
        self.proposal.set(None);
        match created {
            Ok(()) => backoff.succeeded(namespace),
            Err(cause) => {
                backoff.failed(&planned.workload, &cause, Instant::now());
                reporter.cannot_create(planned, &cause);
            }
        }
    }

    /// Waits for the reconciler's decision, since the next move was priced as if this one had happened.
    async fn create(&self, planned: &PlannedMove) -> Result<()> {
        let created = within_deadline(self.migrations.create(&migration_for(planned))).await?;
        let name = created.name();
        let decided = timeout(ADMISSION_TIMEOUT, self.until_decided(&name)).await;
        if decided.is_err() && !self.in_flight.contains(&uid(&created.metadata)) {
            within_deadline(self.migrations.delete(&created)).await?;
            bail!("{name} was created but stayed Pending; may trimtab update PodMigrations there?");
        }
        Ok(())
    }

    /// Returns once the reconciler has admitted or blocked a new move.
    async fn until_decided(&self, name: &ObjectName) {
        let mut changes = self.index.changes.subscribe();
        let is_pending = |migration: Arc<PodMigration>| migration.phase() == Phase::Pending;
        while self.index.steering.migration(name).is_none_or(is_pending) {
            _ = changes.recv().await;
        }
    }
}

fn migration_for(planned: &PlannedMove) -> PodMigration {
    let pod = &planned.pod;
    let spec = PodMigrationSpec {
        pod_name: pod.name().to_owned(),
        pod_uid: Some(planned.uid.0.to_string()),
        target_node: Some(planned.target.to_string()),
        strategy: Some(planned.strategy),
    };
    let prefix = format!("{:.50}", pod.name());
    let labels = [PLANNED]
        .into_iter()
        .chain(planned.makes_room.then_some(MAKES_ROOM));
    PodMigration {
        metadata: ObjectMeta {
            namespace: Some(pod.namespace().to_owned()),
            generate_name: Some(format!("{}-", prefix.trim_end_matches(['.', '-']))),
            labels: Some(labels.map(|key| (key.into(), "true".into())).collect()),
            ..ObjectMeta::default()
        },
        spec,
        status: None,
    }
}
