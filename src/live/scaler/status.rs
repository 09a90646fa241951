//! Builds a ServiceScaler's status and conditions from the outcome of a round.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::cluster::ObjectName;
use crate::decide::scale::Decision;
use crate::live::api::service_scaler::{Comparison, Learned, Mode, ServiceScaler, Status};

const MAX_MESSAGE_BYTES: usize = 1024;

/// The reason and the message of a condition that is False.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionError {
    pub reason: &'static str,
    pub message: String,
}

impl ConditionError {
    pub fn new(reason: &'static str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { reason, message }
    }
}

#[derive(Default)]
pub struct StatusUpdate {
    pub target: Option<ConditionError>,
    pub metrics: Option<ConditionError>,
    pub dependencies: Option<ConditionError>,
    pub schedules: Option<ConditionError>,
    /// Why an Active scaler does not have the target to itself, or may not write.
    pub control: Option<ConditionError>,
    pub current_replicas: Option<u32>,
    pub decision: Option<Decision>,
    pub scaled: bool,
    pub is_disturbed: bool,
    pub comparison: Option<Comparison>,
    /// `None` in most rounds, in which the status keeps what it has, and its comparison too.
    pub learned: Option<Learned>,
}

/// A ServiceScaler as the status page shows it.
#[derive(Clone)]
pub struct Summary {
    pub name: ObjectName,
    pub target: String,
    pub mode: Mode,
    pub current_replicas: Option<u32>,
    pub recommended_replicas: Option<u32>,
    /// Only the reason, since a message may quote a query.
    pub error: Option<String>,
}

impl StatusUpdate {
    pub fn summary(&self, scaler: &ServiceScaler) -> Summary {
        let target = &scaler.spec.target;
        Summary {
            name: scaler.name(),
            target: format!("{} {}", target.kind, target.name),
            mode: scaler.spec.mode,
            current_replicas: self.current_replicas,
            recommended_replicas: self.decision.map(|decision| decision.replicas),
            error: self.first_error().map(|error| error.reason.into()),
        }
    }

    pub fn without_target(error: ConditionError) -> Self {
        Self {
            target: Some(error),
            ..Self::default()
        }
    }

    pub fn status(&self, scaler: &ServiceScaler) -> Status {
        let before = scaler.status.clone().unwrap_or_default();
        let now = Time(jiff::Timestamp::now());
        let condition = |type_: &str, error: Option<&ConditionError>| {
            let status = if error.is_some() { "False" } else { "True" };
            let same = before
                .conditions
                .iter()
                .find(|old| old.type_ == type_ && old.status == status);
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason: error.map_or(type_, |error| error.reason).into(),
                message: error.map(|error| error.message.clone()).unwrap_or_default(),
                last_transition_time: same.map_or(&now, |same| &same.last_transition_time).clone(),
                observed_generation: scaler.metadata.generation,
            }
        };
        let mut conditions = vec![
            condition("Ready", self.first_error()),
            condition("TargetValid", self.target.as_ref()),
        ];
        if self.target.is_none() {
            conditions.push(condition("MetricsAvailable", self.metrics.as_ref()));
            conditions.push(condition("DependenciesValid", self.dependencies.as_ref()));
            if !scaler.spec.schedules.is_empty() {
                conditions.push(condition("SchedulesValid", self.schedules.as_ref()));
            }
            if scaler.spec.mode == Mode::Active {
                conditions.push(condition("InControl", self.control.as_ref()));
            }
        }
        let (reason, message) = match (&self.decision, &self.target) {
            (Some(decision), _) => {
                let mut message = describe(decision);
                if self.is_disturbed {
                    message += "; changes of replicas stall it, so it makes fewer";
                }
                Some((format!("{:?}", decision.reason), message))
            }
            (None, error) => error
                .as_ref()
                .map(|error| (error.reason.into(), error.message.clone())),
        }
        .unzip();
        Status {
            current_replicas: self.current_replicas.map(|count| count as i32),
            recommended_replicas: self.decision.map(|decision| decision.replicas as i32),
            reason,
            message,
            last_scale_time: if self.scaled {
                Some(now)
            } else {
                before.last_scale_time
            },
            conditions,
            comparison: match &self.learned {
                Some(_) => self.comparison.as_ref().map(Comparison::rounded),
                None => before.comparison,
            },
            learned: self.learned.clone().or(before.learned),
        }
    }

    pub fn first_error(&self) -> Option<&ConditionError> {
        [
            &self.target,
            &self.control,
            &self.metrics,
            &self.dependencies,
            &self.schedules,
        ]
        .into_iter()
        .find_map(Option::as_ref)
    }
}

pub fn describe(decision: &Decision) -> String {
    let why = decision.reason.explanation();
    match decision.plan {
        Some(plan) => format!(
            "{why}; its load is expected to peak at {:.1} replicas' worth, planned at {:.0}% of their CPU",
            plan.expected_peak,
            100.0 * plan.allowed_utilization
        ),
        None => why.into(),
    }
}
