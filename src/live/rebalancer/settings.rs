//! The config file's `rebalancer` section.

use std::time::Duration;

use serde::Deserialize;

use super::health::Health;
use crate::cluster::Name;
use crate::decide::rebalance::migration::Timing;
use crate::decide::rebalance::settings::{self as rules, Allow, Limits};
use crate::flags::duration;
use crate::live::checkpoint;
use crate::live::index::scope::LabelSelector;
use crate::live::models::MigrationPolicy;
use crate::live::runtime::setting::{period, section};
use crate::live::runtime::window::Window;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Off,
    DryRun,
    Active,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub mode: Mode,
    pub policy: MigrationPolicy,
    pub scheduler_names: Vec<Name>,
    #[serde(deserialize_with = "period")]
    pub interval: Duration,
    #[serde(with = "duration")]
    sustain: Duration,
    #[serde(deserialize_with = "period")]
    payback: Duration,
    #[serde(with = "duration")]
    min_pod_age: Duration,
    #[serde(with = "duration")]
    cooldown: Duration,
    only_overloaded: bool,
    #[serde(deserialize_with = "period")]
    notice: Duration,
    #[serde(deserialize_with = "period")]
    timeout: Duration,
    #[serde(deserialize_with = "period")]
    pub review_after: Duration,
    #[serde(with = "duration")]
    pub keep_for: Duration,
    #[serde(deserialize_with = "section")]
    limits: Limits,
    #[serde(deserialize_with = "section")]
    allow: Allow,
    excluded_namespaces: Vec<Name>,
    #[serde(deserialize_with = "section")]
    namespace_selector: LabelSelector,
    #[serde(deserialize_with = "section")]
    pod_selector: LabelSelector,
    pub windows: Vec<Window>,
    #[serde(deserialize_with = "section")]
    pub health: Health,
    /// The chart sets this when it installs the agents.
    pub checkpoint: Option<checkpoint::Settings>,
}

impl Default for Settings {
    fn default() -> Self {
        let rules = rules::Settings::default();
        Self {
            mode: Mode::DryRun,
            policy: MigrationPolicy::Dqn,
            scheduler_names: vec!["default-scheduler".into(), "trimtab".into()],
            interval: Duration::from_secs(10),
            sustain: rules.sustain,
            payback: rules.payback,
            min_pod_age: rules.min_pod_age,
            cooldown: rules.cooldown,
            only_overloaded: rules.only_overloaded,
            notice: Duration::from_secs(1),
            timeout: Duration::from_secs(300),
            review_after: Duration::from_secs(180),
            keep_for: Duration::from_secs(24 * 3600),
            limits: rules.limits,
            allow: rules.allow,
            excluded_namespaces: rules.excluded_namespaces,
            namespace_selector: LabelSelector::default(),
            pod_selector: LabelSelector::default(),
            windows: Vec::new(),
            health: Health::default(),
            checkpoint: None,
        }
    }
}

impl Settings {
    pub fn rules(&self) -> rules::Settings {
        rules::Settings {
            sustain: self.sustain,
            payback: self.payback,
            min_pod_age: self.min_pod_age,
            cooldown: self.cooldown,
            only_overloaded: self.only_overloaded,
            limits: self.limits.clone(),
            allow: Allow {
                checkpoint: self.checkpoint.is_some(),
                ..self.allow.clone()
            },
            excluded_namespaces: self.excluded_namespaces.clone(),
            namespace_selector: self.namespace_selector.selector(),
            pod_selector: self.pod_selector.selector(),
        }
    }

    pub fn timing(&self) -> Timing {
        Timing {
            notice: self.notice,
            timeout: self.timeout,
        }
    }
}
