//! The ServiceScaler resource. `manifests/crds/` is generated from these types.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns repeat their types"
)]

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scaling_behavior::Behavior;
use crate::cluster::ObjectName;
use crate::decide::scale::{DEFAULT_SUCCESS_RATE, Limits};
use crate::live::runtime::object::{object_name, text};
use crate::live::runtime::window::{Day, Window};

/// What to scale, within which bounds, and by which signals.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "trimtab.dev",
    version = "v1alpha1",
    kind = "ServiceScaler",
    namespaced,
    status = "Status",
    shortname = "sscaler"
)]
#[kube(doc = "Gives one service an agent that recommends or sets its replicas.")]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Min", type_ = "integer", json_path = ".spec.minReplicas"))]
#[kube(printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxReplicas"))]
#[kube(printcolumn(
    name = "Replicas",
    type_ = "integer",
    json_path = ".status.currentReplicas"
))]
#[kube(printcolumn(
    name = "Recommended",
    type_ = "integer",
    json_path = ".status.recommendedReplicas"
))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas").message("minReplicas is above maxReplicas"))]
#[x_kube(validation = Rule::new("!has(self.latencyObjective) || (has(self.queries) && has(self.queries.latency))").message("latencyObjective needs queries.latency"))]
#[x_kube(validation = Rule::new("!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)").message("a schedule's minReplicas is above maxReplicas"))]
#[serde(rename_all = "camelCase")]
pub struct ServiceScalerSpec {
    pub target: Target,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 100_000))]
    pub min_replicas: i32,
    #[schemars(range(min = 1, max = 100_000))]
    pub max_replicas: i32,
    /// For the figure that `queries.latency` gives, such as 250ms.
    #[schemars(regex(pattern = r"^[1-9][0-9]{0,5}(ms|s)$"))]
    pub latency_objective: Option<String>,
    /// The share of requests that should arrive while the service meets its latency objective. The default is 99.5.
    #[schemars(range(min = 50, max = 99.99))]
    pub success_percent: Option<f64>,
    pub behavior: Option<Behavior>,
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub schedules: Vec<Schedule>,
    /// Keeps mean memory use under this percentage of the request, by adding replicas.
    #[schemars(range(min = 1, max = 10_000))]
    pub memory_target_percent: Option<i32>,
    /// The ServiceScalers of the services that this one calls, as `name` or `namespace/name`.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 317)))]
    pub dependencies: Vec<String>,
    /// Other namespaces whose ServiceScalers may name this one as a dependency, and so sway it.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub caller_namespaces: Vec<String>,
    pub queries: Option<Queries>,
}

fn one() -> i32 {
    1
}

/// A higher minimum for some hours of the day. The highest of those that apply holds.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// The days on which it begins; all if empty.
    #[serde(default)]
    #[schemars(length(max = 7))]
    days: Vec<Day>,
    /// Such as "08:00".
    #[schemars(regex(pattern = r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    from: String,
    /// On the next day, unless it is later than `from`.
    #[schemars(regex(pattern = r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    to: String,
    /// Such as Europe/Berlin. The default is UTC.
    #[schemars(length(max = 64))]
    time_zone: Option<String>,
    #[schemars(range(min = 1, max = 100_000))]
    min_replicas: i32,
}

/// An object in the same namespace that has a scale subresource.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(default = "apps")]
    #[schemars(
        length(max = 317),
        regex(pattern = r"^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$")
    )]
    pub api_version: String,
    #[serde(default = "deployment")]
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z][A-Za-z0-9]*$"))]
    pub kind: String,
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9][-a-z0-9.]*$"))]
    pub name: String,
}

fn apps() -> String {
    "apps/v1".into()
}

fn deployment() -> String {
    "Deployment".into()
}

/// Recommend only reports. Active also sets the target's replicas.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Mode {
    #[default]
    Recommend,
    Active,
}

/// PromQL that gives one series for the whole service.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct Queries {
    /// Requests that arrive in a second.
    #[schemars(length(min = 1, max = 4096))]
    pub rate: Option<String>,
    /// In seconds, the time spent in dependencies included.
    #[schemars(length(min = 1, max = 4096))]
    pub latency: Option<String>,
    /// Requests that wait.
    #[schemars(length(min = 1, max = 4096))]
    pub queue: Option<String>,
    /// The share of requests that fail, from 0 to 1.
    #[schemars(length(min = 1, max = 4096))]
    pub errors: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub current_replicas: Option<i32>,
    pub recommended_replicas: Option<i32>,
    /// Why that many, in one word.
    pub reason: Option<String>,
    pub message: Option<String>,
    /// When trimtab last set the target's replicas.
    pub last_scale_time: Option<Time>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
    pub comparison: Option<Comparison>,
    pub learned: Option<Learned>,
}

/// The score against the HorizontalPodAutoscaler that has the same target.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    #[schemars(length(max = 253))]
    pub hpa_name: String,
    pub since: Time,
    pub trimtab: Score,
    pub hpa: Score,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// What it wanted.
    pub replica_hours: f64,
    /// How long the replicas that it would have had ready were too few for the load.
    pub short_seconds: f64,
}

/// What the agent has learned, for the next leader.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Learned {
    #[schemars(length(max = 317))]
    pub target: String,
    /// A digest of spec.queries.
    #[schemars(length(max = 128))]
    pub queries: String,
    /// The CPU request that its loads are counted in.
    pub replica_millicores: i64,
    #[schemars(with = "String", length(max = 16_384))]
    pub state: ByteString,
}

impl Comparison {
    pub fn rounded(&self) -> Self {
        let rounded = |score: &Score| Score {
            replica_hours: (score.replica_hours * 1000.0).round() / 1000.0,
            short_seconds: score.short_seconds.round(),
        };
        Self {
            trimtab: rounded(&self.trimtab),
            hpa: rounded(&self.hpa),
            ..self.clone()
        }
    }
}

impl ServiceScaler {
    pub fn name(&self) -> ObjectName {
        object_name(&self.metadata)
    }

    pub fn namespace_name(&self) -> &str {
        text(&self.metadata.namespace)
    }

    /// Also says why a schedule was left out, if one was.
    pub fn limits(&self, now: jiff::Timestamp) -> (Limits, Option<String>) {
        let spec = &self.spec;
        let (mut min, mut error) = (spec.min_replicas, None);
        for (index, it) in spec.schedules.iter().enumerate() {
            match Window::new(&it.days, &it.from, &it.to, it.time_zone.as_deref()) {
                Ok(window) if window.contains(now) => min = min.max(it.min_replicas),
                Ok(_) => {}
                Err(cause) => error = Some(format!("schedules[{index}] is ignored: {cause}")),
            }
        }
        let objective = spec.latency_objective.as_deref();
        let limits = Limits {
            min: min.unsigned_abs(),
            max: spec.max_replicas.unsigned_abs(),
            latency_objective: objective.and_then(|text| humantime::parse_duration(text).ok()),
            success_rate: (spec.success_percent)
                .map_or(DEFAULT_SUCCESS_RATE, |it| it as f32 / 100.0),
            memory_target: spec
                .memory_target_percent
                .map(|percent| percent as f32 / 100.0),
        };
        (limits, error)
    }

    pub fn dependencies(&self) -> impl Iterator<Item = ObjectName> {
        self.spec.dependencies.iter().map(|written| {
            let parts = written.split_once('/');
            let (namespace, name) = parts.unwrap_or((self.namespace_name(), written));
            ObjectName::new(namespace, name)
        })
    }

    pub fn accepts(&self, caller: &Self) -> bool {
        let theirs = caller.namespace_name();
        theirs == self.namespace_name()
            || self
                .spec
                .caller_namespaces
                .iter()
                .any(|listed| listed == theirs)
    }

    /// Versions differ between writers, and do not tell objects apart.
    pub fn aims_at(
        &self,
        namespace: &str,
        api_version: Option<&str>,
        kind: &str,
        name: &str,
    ) -> bool {
        let group = |api_version: &'_ str| {
            api_version
                .rsplit_once('/')
                .map(|(group, _)| group.to_owned())
        };
        let own = &self.spec.target;
        (namespace, kind, name) == (self.namespace_name(), &own.kind, &own.name)
            && api_version.is_none_or(|theirs| group(theirs) == group(&own.api_version))
    }
}

#[cfg(test)]
mod tests {
    use super::ServiceScaler;
    use crate::live::api::assert_crd_is_shipped;

    #[test]
    fn the_highest_minimum_that_applies_holds_and_a_bad_schedule_spoils_no_other() {
        let spec = "{target: {name: web}, minReplicas: 2, maxReplicas: 20, schedules: [
            {from: '08:00', to: '18:00', minReplicas: 5, days: [Fri], timeZone: Asia/Tokyo},
            {from: '00:00', to: '00:00', minReplicas: 20, timeZone: Mars/Olympus},
            {from: '03:00', to: '04:00', minReplicas: 9}]}";
        let scaler = ServiceScaler::new("web", serde_saphyr::from_str(spec).unwrap());
        let at = |time: &str| scaler.limits(format!("2026-01-{time}:00+09:00").parse().unwrap());
        // The 2nd is a Friday.
        let times = ["02T07:59", "02T08:00", "02T12:30", "02T18:00", "03T08:00"];
        assert_eq!(times.map(|time| at(time).0.min), [2, 5, 9, 2, 2]);
        assert!(at(times[0]).1.unwrap().contains("schedules[1]"));
    }

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_generate() {
        assert_crd_is_shipped::<ServiceScaler>("src/live/api/service_scaler.rs");
    }
}
