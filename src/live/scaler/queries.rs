//! Runs ServiceScalers' queries beside the rounds, so that a slow one delays no round.
//!
//! Each namespace has a share of the slots. Queries that timed out last time have a narrow lane of their own, so that
//! they fill neither those slots nor Prometheus's.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Settings;
use super::signals::{Requests, Signals};
use super::status::ConditionError;
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::sources::prometheus::Prometheus;

/// This is ample for one series. A query that lacks its `sum` must not use up the extender's memory.
const MAX_REPLY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Lane {
    #[default]
    Prompt,
    Slow,
}

/// In ServiceScalers, of up to four queries each. Prometheus runs 20 queries at once by default.
const PROMPT_SLOTS: usize = 32;
const MIN_SHARE: usize = 3;

#[derive(Default)]
struct Slots {
    /// The prompt slots of one namespace.
    share: usize,
    /// Of each lane, in each namespace and in all.
    lanes: FxHashMap<(Lane, Option<String>), Arc<Semaphore>>,
}

pub struct QueryRunner {
    settings: Settings,
    prometheus: Option<Prometheus>,
    slots: Mutex<Slots>,
}

/// One ServiceScaler's queries. Dropping it cancels them.
#[derive(Default)]
pub struct QueryState {
    requests: Option<Arc<Requests>>,
    in_flight: JoinSet<(Instant, Signals)>,
    last: Option<(Instant, Signals)>,
    lane: Lane,
}

impl QueryRunner {
    pub fn new(settings: Settings, prometheus: Option<Prometheus>) -> Self {
        Self {
            settings,
            prometheus: prometheus.map(|client| client.with_reply_limit(MAX_REPLY_BYTES)),
            slots: Mutex::default(),
        }
    }

    /// Shares half of the slots among the namespaces that have queries, so that none can fill them all.
    pub fn begin_round(&self, all: &[ServiceScaler]) {
        let querying = all.iter().filter(|it| it.spec.queries.is_some());
        let namespaces = FxHashSet::from_iter(querying.map(ServiceScaler::namespace_name));
        let share = (PROMPT_SLOTS / 2 / namespaces.len().max(1)).max(MIN_SHARE);
        let mut slots = self.slots.lock();
        let is_resized = std::mem::replace(&mut slots.share, share) != share;
        slots.lanes.retain(|(lane, namespace), slots| {
            let is_outdated = is_resized && *lane == Lane::Prompt && namespace.is_some();
            Arc::strong_count(slots) > 1 && !is_outdated
        });
    }

    /// Waits for a third of a round at most, and then makes do with the last answer while that is recent.
    pub async fn signals(&self, scaler: &ServiceScaler, state: &mut QueryState) -> Signals {
        let Some(queries) = &scaler.spec.queries else {
            return Signals::default();
        };
        let (interval, timeout) = (self.settings.interval, self.settings.timeout());
        let answer = state.in_flight.try_join_next();
        state.keep(answer.and_then(Result::ok));
        if state.in_flight.is_empty() {
            let namespace = scaler.namespace_name();
            let label = self.settings.namespace_label.as_ref();
            let new = || Arc::new(Requests::new(queries, label, namespace));
            let requests = state.requests.get_or_insert_with(new).clone();
            let slots = [Some(namespace), None].map(|it| self.slots_of(state.lane, it));
            let prometheus = self.prometheus.clone();
            state.in_flight.spawn(async move {
                let _slots = (slots[0].acquire().await, slots[1].acquire().await);
                let signals = requests.send(prometheus.as_ref(), timeout).await;
                (Instant::now(), signals)
            });
        }
        let wait = match state.lane {
            Lane::Prompt => interval / 3,
            Lane::Slow => Duration::ZERO,
        };
        let answer = timeout_at(Instant::now() + wait, state.in_flight.join_next()).await;
        state.keep(answer.ok().flatten().and_then(Result::ok));

        match &state.last {
            Some((at, signals)) if at.elapsed() < interval + timeout => signals.clone(),
            Some((_, signals)) if let Some(error) = &signals.error => {
                Signals::failed(error.clone())
            }
            _ => Signals::failed(ConditionError::new(
                "QueryPending",
                "its queries have yet to answer, or wait behind others of this namespace".into(),
            )),
        }
    }

    fn slots_of(&self, lane: Lane, namespace: Option<&str>) -> Arc<Semaphore> {
        let mut slots = self.slots.lock();
        let count = match (lane, namespace) {
            (Lane::Prompt, Some(_)) => slots.share,
            (Lane::Prompt, None) => PROMPT_SLOTS,
            (Lane::Slow, Some(_)) => 1,
            (Lane::Slow, None) => 2,
        };
        let entry = slots.lanes.entry((lane, namespace.map(String::from)));
        entry
            .or_insert_with(|| Arc::new(Semaphore::new(count)))
            .clone()
    }
}

impl QueryState {
    fn keep(&mut self, answer: Option<(Instant, Signals)>) {
        if let Some((_, signals)) = &answer {
            self.lane = if signals.timed_out {
                Lane::Slow
            } else {
                Lane::Prompt
            };
            self.last = answer;
        }
    }
}
