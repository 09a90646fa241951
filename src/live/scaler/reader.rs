//! Reads what the API server and Prometheus have on each ServiceScaler's service.

use futures::future::join_all;
use kube::Client;

use super::fair::{TURN_IS_OVER, Turns};
use super::queries::QueryRunner;
use super::signals::Signals;
use super::state::ScalerState;
use super::status::ConditionError;
use super::target::Target;
use super::{Settings, ownership};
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
    turns: Turns,
}

impl Reader {
    pub fn new(settings: Settings, client: Client, prometheus: Option<Prometheus>) -> Self {
        Self {
            queries: QueryRunner::new(settings.clone(), prometheus),
            turns: Turns::new(settings.timeout()),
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
        self.queries.begin_round(all);
        let mut queries = Vec::new();
        for (scaler, state) in all.iter().zip(states) {
            queries.push(self.queries.signals(scaler, &mut state.queries));
        }
        let (targets, signals) = tokio::join!(self.read_targets(all), join_all(queries));
        let with_signals = |(inputs, signals)| Ok(Inputs { signals, ..inputs? });
        let both = targets.into_iter().zip(signals);
        both.map(|it: (Result<Inputs, ConditionError>, _)| with_signals(it))
            .collect()
    }

    async fn read_targets(&self, all: &[ServiceScaler]) -> Vec<Result<Inputs, ConditionError>> {
        let timeout = self.settings.timeout();
        let mut reads = Vec::new();
        for scaler in all {
            let read =
                async move { tokio::time::timeout(timeout, self.read_target(scaler, all)).await };
            reads.push((scaler.name(), read));
        }
        let unreadable = |message| Err(ConditionError::new("TargetUnreadable", message));
        let inputs = |answer| match answer {
            Some(Ok(inputs)) => inputs,
            Some(Err(_)) => unreadable(format!("the API server gave no answer within {timeout:?}")),
            None => unreadable(TURN_IS_OVER.into()),
        };
        self.turns
            .run(reads)
            .await
            .into_iter()
            .map(inputs)
            .collect()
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
        // A list that fails must not end the score against the HPA.
        let compared_with = || {
            Some(
                scaler
                    .status
                    .as_ref()?
                    .comparison
                    .as_ref()?
                    .hpa_name
                    .clone(),
            )
        };
        Ok(Inputs {
            target,
            hpa: hpa.unwrap_or_else(|_| compared_with()),
            blocked,
            signals: Signals::default(),
        })
    }
}
