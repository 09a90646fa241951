//! What a round has to say about one ServiceScaler, and its status from that.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::decide::scale::Decision;
use crate::live::api::service_scaler::{Mode, ServiceScaler, Status};

const MAX_MESSAGE: usize = 1024;

/// Why a condition is false.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self { reason, message }
    }
}

#[derive(Default)]
pub struct Findings {
    pub target: Option<Problem>,
    pub metrics: Option<Problem>,
    pub dependencies: Option<Problem>,
    /// Why an Active scaler does not have the target to itself, or may not write.
    pub control: Option<Problem>,
    pub current_replicas: Option<u32>,
    pub decision: Option<Decision>,
    pub scaled: bool,
}

impl Findings {
    pub fn without_target(problem: Problem) -> Self {
        Self {
            target: Some(problem),
            ..Self::default()
        }
    }

    pub fn status(&self, scaler: &ServiceScaler) -> Status {
        let (before, now) = (
            scaler.status.clone().unwrap_or_default(),
            Time(jiff::Timestamp::now()),
        );
        let condition = |type_: &str, problem: Option<&Problem>| {
            let status = if problem.is_some() { "False" } else { "True" };
            let same = before
                .conditions
                .iter()
                .find(|old| old.type_ == type_ && old.status == status);
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason: problem.map_or(type_, |problem| problem.reason).into(),
                message: problem
                    .map(|problem| problem.message.clone())
                    .unwrap_or_default(),
                last_transition_time: same.map_or(&now, |same| &same.last_transition_time).clone(),
                observed_generation: scaler.metadata.generation,
            }
        };
        let mut conditions = vec![
            condition("Ready", self.first_problem()),
            condition("TargetValid", self.target.as_ref()),
        ];
        if self.target.is_none() {
            conditions.push(condition("MetricsAvailable", self.metrics.as_ref()));
            conditions.push(condition("DependenciesValid", self.dependencies.as_ref()));
            if scaler.spec.mode == Mode::Active {
                conditions.push(condition("InControl", self.control.as_ref()));
            }
        }
        let (reason, message) = match (&self.decision, &self.target) {
            (Some(decision), _) => Some((format!("{:?}", decision.reason), describe(decision))),
            (None, problem) => problem
                .as_ref()
                .map(|problem| (problem.reason.into(), problem.message.clone())),
        }
        .unzip();
        Status {
            current_replicas: self.current_replicas.map(|count| count as i32),
            recommended_replicas: self.decision.map(|decision| decision.replicas as i32),
            reason,
            message,
            last_scale_time: self
                .scaled
                .then(|| now.clone())
                .or(before.last_scale_time.clone()),
            conditions,
        }
    }

    pub fn first_problem(&self) -> Option<&Problem> {
        [
            &self.target,
            &self.control,
            &self.metrics,
            &self.dependencies,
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
