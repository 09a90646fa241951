//! One ServiceScaler as it passes through a round, from its inputs to its status.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::comparison::Scorekeeper;
use super::reader::Inputs;
use super::replicas::Replicas;
use super::state::ScalerState;
use super::status::{ConditionError, StatusUpdate};
use super::target::Target;
use crate::cluster::{Cluster, WorkloadKey};
use crate::decide::scale::{Clock, Decision, Service};
use crate::live::api::service_scaler::{Mode, ServiceScaler};
use crate::live::runtime::clock::now;

/// A ServiceScaler whose target could be read.
pub struct ScaledService<'a, 's> {
    pub scaler: &'a ServiceScaler,
    pub target: Target,
    /// The workloads that the target's pods belong to.
    pub workloads: BTreeSet<WorkloadKey>,
    /// What the agent is shown of the service.
    pub observed: Service,
    /// Whether the ServiceScaler is Active and owns its target.
    pub writes: bool,
    pub status: StatusUpdate,
    pub state: &'s mut ScalerState,
}

impl<'a, 's> ScaledService<'a, 's> {
    pub fn new(
        scaler: &'a ServiceScaler,
        inputs: Inputs,
        cluster: &Cluster,
        state: &'s mut ScalerState,
        paused: bool,
    ) -> Self {
        let Inputs {
            target,
            hpa,
            blocked,
            signals,
        } = inputs;
        let replicas = Replicas::measure(cluster, cluster.settings(), &target.pods, now());
        if let Some(millicores) = replicas.millicores {
            state.note_request(millicores);
        }
        if state.scorekeeper.as_ref().map(|it| &it.totals.hpa_name) != hpa.as_ref() {
            let saved = scaler.status.as_ref().and_then(|it| it.comparison.as_ref());
            state.scorekeeper = hpa.map(|name| Scorekeeper::new(&name, saved));
        }
        let (limits, schedules) = scaler.limits(jiff::Timestamp::now());
        let schedules = schedules.map(|cause| ConditionError::new("InvalidSchedule", cause));
        let writes = scaler.spec.mode == Mode::Active && blocked.is_none();
        state.note_control(writes, target.replicas);
        // A recommendation that is not applied builds on the last one, so that the limit on each
        // step does not keep it near the actual replicas.
        let current = match state.recommended {
            Some(recommended) if !writes && !paused => recommended,
            _ => target.replicas,
        };
        let pause = paused
            .then(|| ConditionError::new("Paused", "`trimtab resume` lifts the pause".into()));
        let other_writer = state.other_writer();
        // A sample from before the last change shows the load spread over another number of pods.
        let outdated = replicas.oldest_sample < Some(state.unchanged_since(target.replicas, now()));
        let no_memory_request = (limits.memory_target.is_some() && !replicas.requests_memory).then(|| {
            let message = "a container of its pods requests no memory, so memoryTargetPercent cannot be kept";
            ConditionError::new("NoMemoryRequest", message.into())
        });
        let metrics = signals
            .error
            .clone()
            .or(replicas.error)
            .or(no_memory_request);
        Self {
            scaler,
            workloads: replicas.workloads,
            observed: Service {
                replicas: current,
                ready: current.saturating_sub(replicas.starting),
                limits,
                behavior: (scaler.spec.behavior.as_ref()).map(|it| Arc::new(it.rules())),
                start_up: replicas.start_up,
                reading: replicas.reading.map(|reading| signals.add_to(reading)),
                stale: metrics.is_some() || outdated,
                rolling_out: replicas.rolling_out,
                contested: other_writer.is_some(),
                paused,
            },
            writes,
            status: StatusUpdate {
                metrics,
                schedules,
                control: blocked.or(pause).or(other_writer),
                current_replicas: Some(target.replicas),
                ..StatusUpdate::default()
            },
            target,
            state,
        }
    }

    /// A write that timed out may still have been applied.
    pub fn note_failed_write(&mut self, cause: String) {
        self.state.expected = None;
        self.status.control = Some(ConditionError::new("WriteFailed", cause));
    }

    /// Puts the decision in the state and the status, whether or not it will be applied.
    pub fn record(&mut self, decision: Decision, clock: Clock) {
        self.state.recommended = Some(decision.replicas);
        self.status.decision = Some(decision);
        self.status.is_disturbed = self.state.agent.is_disturbed_by_changes();
        self.status.learned = self.state.learned();
        if let Some(keeper) = &mut self.state.scorekeeper {
            keeper.record(&self.observed, decision, self.target.replicas, clock);
            self.status.comparison = Some(keeper.totals.clone());
        }
    }
}
