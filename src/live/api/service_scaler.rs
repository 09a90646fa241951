//! The ServiceScaler resource. `manifests/crds/` is generated from these types.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns repeat their types"
)]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::ObjectName;
use crate::decide::scale::Limits;
use crate::live::runtime::object::{object_name, text};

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
}

impl ServiceScaler {
    pub fn name(&self) -> ObjectName {
        object_name(&self.metadata)
    }

    pub fn namespace_name(&self) -> &str {
        text(&self.metadata.namespace)
    }

    pub fn limits(&self) -> Limits {
        let spec = &self.spec;
        let objective = spec.latency_objective.as_deref();
        Limits {
            min: spec.min_replicas.unsigned_abs(),
            max: spec.max_replicas.unsigned_abs(),
            latency_objective: objective.and_then(|text| humantime::parse_duration(text).ok()),
            memory_target: spec
                .memory_target_percent
                .map(|percent| percent as f32 / 100.0),
        }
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
    fn the_shipped_crd_is_the_one_that_the_types_generate() {
        assert_crd_is_shipped::<ServiceScaler>("src/live/api/service_scaler.rs");
    }
}
