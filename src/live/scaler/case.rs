//! Gathers all that a round needs to know of one service.

use std::collections::BTreeSet;

use super::Scaler;
use super::memory::Memory;
use super::replicas::Replicas;
use super::signals::Signals;
use super::status::{Findings, Problem};
use super::target::Target;
use crate::cluster::{Cluster, WorkloadKey};
use crate::decide::scale::Service;
use crate::live::api::service_scaler::{Mode, ServiceScaler};
use crate::live::runtime::clock::{now, timestamp};

/// What the API server and Prometheus say of a service.
pub struct Look {
    target: Target,
    /// Why it may not write, though it is Active.
    refusal: Option<Problem>,
    signals: Signals,
}

/// A service whose target could be read.
pub struct Case<'a, 'm> {
    pub scaler: &'a ServiceScaler,
    pub target: Target,
    /// Those that the target's pods belong to.
    pub workloads: BTreeSet<WorkloadKey>,
    pub service: Service,
    /// It is Active, and nothing stands in its way.
    pub writes: bool,
    pub findings: Findings,
    pub memory: &'m mut Memory,
}

impl Scaler {
    pub(super) async fn look(
        &self,
        scaler: &ServiceScaler,
        all: &[ServiceScaler],
    ) -> Result<Look, Problem> {
        let (timeout, queries) = (
            self.settings.timeout(),
            scaler.spec.queries.clone().unwrap_or_default(),
        );
        let in_cluster = async {
            let target = Target::read(&self.client, scaler).await?;
            let refusal = match scaler.spec.mode {
                Mode::Active => self.refusal(scaler, all).await,
                Mode::Recommend => None,
            };
            Ok((target, refusal))
        };
        let (in_cluster, signals) = tokio::join!(
            tokio::time::timeout(timeout, in_cluster),
            Signals::query(self.prometheus.as_ref(), &queries, timeout),
        );
        let silent = || {
            Problem::new(
                "TargetUnreadable",
                format!("the API server gave no answer within {timeout:?}"),
            )
        };
        let (target, refusal) = in_cluster.unwrap_or_else(|_| Err(silent()))?;
        Ok(Look {
            target,
            refusal,
            signals,
        })
    }

    pub(super) fn case<'a, 'm>(
        &self,
        scaler: &'a ServiceScaler,
        look: Look,
        cluster: &Cluster,
        memory: &'m mut Memory,
        paused: bool,
    ) -> Case<'a, 'm> {
        let Look {
            target,
            refusal,
            signals,
        } = look;

        let replicas = Replicas::measure(cluster, cluster.settings(), &target.pods, now());
        self.shield_from_moves(scaler, &replicas);
        let writes = scaler.spec.mode == Mode::Active && refusal.is_none();
        memory.notice_other_writer(writes, target.replicas);
        // A recommendation that nobody follows must be free to go all the way.
        let standing = memory
            .recommended
            .filter(|_| !writes && !paused)
            .unwrap_or(target.replicas);
        let pause =
            paused.then(|| Problem::new("Paused", "`trimtab resume` lifts the pause".into()));
        let other_writer = memory.other_writer();
        // Such samples are of pods that shared the load with others.
        let outdated =
            replicas.oldest_sample < Some(memory.unchanged_since(target.replicas, now()));
        let metrics = signals.problem.clone().or(replicas.problem);
        Case {
            scaler,
            workloads: replicas.workloads,
            service: Service {
                replicas: standing,
                ready: standing.saturating_sub(replicas.starting),
                limits: scaler.limits(),
                start_up: replicas.start_up,
                reading: replicas.reading.map(|reading| signals.add_to(reading)),
                stale: metrics.is_some() || outdated,
                rolling_out: replicas.rolling_out,
                contested: other_writer.is_some(),
                paused,
            },
            writes,
            findings: Findings {
                metrics,
                control: refusal.or(pause).or(other_writer),
                current_replicas: Some(target.replicas),
                ..Findings::default()
            },
            target,
            memory,
        }
    }

    /// The time comes from the status, so that it outlives a leader.
    fn shield_from_moves(&self, scaler: &ServiceScaler, replicas: &Replicas) {
        if let Some(time) = scaler
            .status
            .as_ref()
            .and_then(|status| status.last_scale_time.as_ref())
        {
            self.note_scaling(&replicas.workloads, timestamp(time.0));
        }
    }
}
