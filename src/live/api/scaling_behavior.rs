//! A ServiceScaler's `behavior`, which has the fields and bounds of a HorizontalPodAutoscaler's.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::cluster::parse_quantity;
use crate::decide::scale::behavior::{self, Select, Step, StepPolicy};

const DEFAULT_SCALE_DOWN_WINDOW: Duration = Duration::from_secs(300);

/// Stabilization windows and step limits, as in a HorizontalPodAutoscaler.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Behavior {
    #[serde(skip_serializing_if = "Option::is_none")]
    scale_up: Option<ScalingRules>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale_down: Option<ScalingRules>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
struct ScalingRules {
    /// The replicas move only as far as every recommendation of this long agrees. The default is 0 up, and 300 down.
    #[schemars(range(min = 0, max = 3600))]
    #[serde(skip_serializing_if = "Option::is_none")]
    stabilization_window_seconds: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    select_policy: Option<SelectPolicy>,
    /// Without any, a round at most doubles the replicas or adds 4, and removes at most a quarter.
    #[schemars(length(max = 16))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    policies: Vec<ScalingPolicy>,
    /// A quantity, such as "0.05". A change by no more than this share of the replicas is not made.
    #[schemars(extend("pattern" = r"^([0-9]{1,9}(\.[0-9]{1,9})?|\.[0-9]{1,9})[mun]?$"))]
    #[serde(
        default,
        deserialize_with = "quantity",
        skip_serializing_if = "Option::is_none"
    )]
    tolerance: Option<IntOrString>,
}

/// Max takes the policy that allows the largest change, and Min the smallest. Disabled allows none.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

/// The most that the replicas may change within a period.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
struct ScalingPolicy {
    #[serde(rename = "type")]
    type_: PolicyType,
    #[schemars(range(min = 1))]
    value: i32,
    #[schemars(range(min = 1, max = 1800))]
    period_seconds: i32,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
enum PolicyType {
    Pods,
    Percent,
}

/// An HPA's manifest may hold a bare 0.05, or 5e-2, and the schema takes only a plain decimal in a string.
fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IntOrString>, D::Error> {
    let share = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(text) => parse_quantity(&text).ok(),
        other => other.as_f64(),
    };
    let share = share.ok_or_else(|| serde::de::Error::custom("expected a quantity"))?;
    Ok(Some(IntOrString::String((share as f32).to_string())))
}

impl Behavior {
    pub fn rules(&self) -> behavior::Behavior {
        let rules = |own: &Option<ScalingRules>, window| own.clone().unwrap_or_default().or(window);
        behavior::Behavior {
            up: rules(&self.scale_up, Duration::ZERO),
            down: rules(&self.scale_down, DEFAULT_SCALE_DOWN_WINDOW),
        }
    }
}

impl ScalingRules {
    fn or(self, window: Duration) -> behavior::ScalingRules {
        let seconds = |seconds: i32| Duration::from_secs(seconds.unsigned_abs().into());
        let policy = |policy: &ScalingPolicy| StepPolicy {
            step: match policy.type_ {
                PolicyType::Pods => Step::Pods(policy.value.unsigned_abs()),
                PolicyType::Percent => Step::Percent(policy.value.unsigned_abs()),
            },
            period: seconds(policy.period_seconds),
        };
        behavior::ScalingRules {
            window: self.stabilization_window_seconds.map_or(window, seconds),
            tolerance: match &self.tolerance {
                Some(IntOrString::String(text)) => parse_quantity(text).unwrap_or(0.0) as f32,
                _ => 0.0,
            },
            select: match self.select_policy {
                None | Some(SelectPolicy::Max) => Select::LargestChange,
                Some(SelectPolicy::Min) => Select::SmallestChange,
                Some(SelectPolicy::Disabled) => Select::Disabled,
            },
            policies: self.policies.iter().map(policy).collect(),
        }
    }
}
