//! Reads what the API server and Prometheus have on each ServiceScaler's service.

use futures::future::join_all;
use kube::Client;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::queries::QueryRunner;
use super::signals::Signals;
use super::state::ScalerState;
use super::status::ConditionError;
use super::target::Target;
use super::{Settings, fair, ownership};
use crate::live::api::service_scaler::{Mode, ServiceScaler};
use crate::live::sources::prometheus::Prometheus;

pub struct Inputs {
    pub target: Target,
    /// The HorizontalPodAutoscaler that has the same target.
    pub hpa: Option<String>,
    /// Why the ServiceScaler may not write, although it is Active.
    pub blocked: Option<ConditionError>,
    pub signals: Signals,
}

pub struct Reader {
    settings: Settings,
    client: Client,
    queries: QueryRunner,
}

impl Reader {
    pub fn new(settings: Settings, client: Client, prometheus: Option<Prometheus>) -> Self {
        Self {
            queries: QueryRunner::new(settings.clone(), prometheus),
            settings,
            client,
        }
    }

    /// One fails only if its target cannot be read. `all` is sorted oldest first, and `states` likewise.
    pub async fn read_all(
        &self,
        all: &[ServiceScaler],
        states: &mut [ScalerState],
    ) -> Vec<Result<Inputs, ConditionError>> {
        self.queries.forget_idle_namespaces();
        let (mut queries, mut timeouts) = (Vec::new(), Vec::new());
        for (scaler, state) in all.iter().zip(states) {
            queries.push(self.queries.signals(scaler, &mut state.queries));
            timeouts.push(&mut state.target_timed_out);
        }
        let (targets, signals) = tokio::join!(self.read_targets(all, timeouts), join_all(queries));
        let with_signals = |(inputs, signals)| Ok(Inputs { signals, ..inputs? });
        let both = targets.into_iter().zip(signals);
        both.map(|it: (Result<Inputs, ConditionError>, _)| with_signals(it))
            .collect()
    }

    /// A namespace's turn ends with its first timeout, so it costs a round that long at most. Those that
    /// timed out before go last, and so hold up none that answer.
    async fn read_targets(
        &self,
        all: &[ServiceScaler],
        timeouts: Vec<&mut Option<Instant>>,
    ) -> Vec<Result<Inputs, ConditionError>> {
        let timeout = self.settings.timeout();
        let unreadable = |message| Err(ConditionError::new("TargetUnreadable", message));
        let out_of_time = &Mutex::new(FxHashSet::default());
        let mut turns: Vec<_> = all.iter().zip(timeouts).enumerate().collect();
        turns.sort_by_key(|(_, (_, timed_out))| **timed_out);
        let mut reads = Vec::new();
        for (index, (scaler, timed_out)) in turns {
            let namespace = scaler.namespace_name();
            let read = async move {
                if out_of_time.lock().contains(namespace) {
                    return unreadable("other targets have used up this namespace's turn".into());
                }
                let answer = tokio::time::timeout(timeout, self.read_target(scaler, all)).await;
                *timed_out = answer.is_err().then(Instant::now);
                answer.unwrap_or_else(|_| {
                    out_of_time.lock().insert(namespace);
                    unreadable(format!("the API server gave no answer within {timeout:?}"))
                })
            };
            reads.push((namespace, async move { (index, read.await) }));
        }
        fair::in_order(fair::by_namespace(reads).await)
    }

    async fn read_target(
        &self,
        scaler: &ServiceScaler,
        all: &[ServiceScaler],
    ) -> Result<Inputs, ConditionError> {
        let target = Target::read(&self.client, scaler).await?;
        let hpa = ownership::find_hpa(&self.client, scaler).await;
        let blocked = match (scaler.spec.mode, self.settings.mode) {
            (Mode::Recommend, _) => None,
            (Mode::Active, super::Mode::Active) => ownership::check(scaler, all, &hpa).err(),
            (Mode::Active, _) => {
                let message = "trimtab's config has scaling.mode: recommend";
                Some(ConditionError::new("NotAllowed", message.into()))
            }
        };
        Ok(Inputs {
            target,
            hpa: hpa.unwrap_or_default(),
            blocked,
            signals: Signals::default(),
        })
    }
}
