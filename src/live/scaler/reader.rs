//! Reads what the API server and Prometheus have on one ServiceScaler's service.

use kube::Client;

use super::signals::Signals;
use super::status::ConditionError;
use super::target::Target;
use super::{Settings, ownership};
use crate::live::api::service_scaler::{Mode, ServiceScaler};
use crate::live::sources::prometheus::Prometheus;

/// This is ample for one series. A query that lacks its `sum` must not use up the extender's memory.
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Inputs {
    pub target: Target,
    /// Why the ServiceScaler may not write, although it is Active.
    pub blocked: Option<ConditionError>,
    pub signals: Signals,
}

pub struct Reader {
    settings: Settings,
    client: Client,
    prometheus: Option<Prometheus>,
}

impl Reader {
    pub fn new(settings: Settings, client: Client, prometheus: Option<Prometheus>) -> Self {
        Self {
            settings,
            client,
            prometheus: prometheus.map(|client| client.with_reply_limit(MAX_REPLY_BYTES)),
        }
    }

    /// Fails only if the target cannot be read. `all` is sorted oldest first.
    pub async fn read(
        &self,
        scaler: &ServiceScaler,
        all: &[ServiceScaler],
    ) -> Result<Inputs, ConditionError> {
        let timeout = self.settings.timeout();
        let queries = scaler.spec.queries.clone().unwrap_or_default();
        let from_api = async {
            let target = Target::read(&self.client, scaler).await?;
            Ok((target, self.blocked(scaler, all).await))
        };
        let (from_api, signals) = tokio::join!(
            tokio::time::timeout(timeout, from_api),
            Signals::query(self.prometheus.as_ref(), &queries, timeout),
        );
        let (target, blocked) = from_api.unwrap_or_else(|_| {
            let message = format!("the API server gave no answer within {timeout:?}");
            Err(ConditionError::new("TargetUnreadable", message))
        })?;
        Ok(Inputs {
            target,
            blocked,
            signals,
        })
    }

    async fn blocked(
        &self,
        scaler: &ServiceScaler,
        all: &[ServiceScaler],
    ) -> Option<ConditionError> {
        if scaler.spec.mode != Mode::Active {
            return None;
        }
        if self.settings.mode != super::Mode::Active {
            let message = "trimtab's config has scaling.mode: recommend";
            return Some(ConditionError::new("NotAllowed", message.into()));
        }
        ownership::check(&self.client, scaler, all).await.err()
    }
}
