//! Scenarios: the built-in ones, and files that describe a cluster of one's own.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::STEP;
use crate::decide::objective::Objective;
use crate::flags::duration;

pub const DAY: Duration = Duration::from_secs(24 * 3600);
/// The limit on nodes × steps, which bounds a run's time and memory.
const MAX_NODE_STEPS: usize = 20_000_000;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Base {
    #[default]
    Bursty,
    Dense,
    Edge,
    Pack,
    Large,
    Autoscaled,
    Fleet,
}

/// docs/reference/simulation.md describes each key.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    /// Gives the keys that a file leaves out, and the baselines' tuned settings.
    pub base: Base,
    pub seeds: u64,
    pub objective: Objective,
    pub nodes: usize,
    /// Each node draws one of these.
    pub node_cores: Vec<f32>,
    /// Each node draws a speed this far either side of 1.
    pub speed_spread: f32,
    /// Pods are drawn until their mean use is this share of the cluster's CPU.
    pub cpu_use: f32,
    pub memory_use: f32,
    pub max_pod_cores: Option<f32>,
    /// The share of the cluster that requests fill.
    pub requested: f32,
    /// The sigma of the lognormal factor between a pod's mean use and its request.
    pub request_error: f32,
    pub traffic: bool,
    pub tiers: bool,
    pub autoscaler: bool,
    pub moves_per_step: usize,
    /// A cap for every policy. `None` leaves trimtab its shipped `limits.perHour`, and the others none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moves_per_hour: Option<usize>,
    /// trimtab's `placement.shortlist`. `None` is the shipped one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortlist: Option<usize>,
    /// The scheduler offers every node that fits, as with `percentageOfNodesToScore: 100`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub offer_all_nodes: bool,
    #[serde(with = "duration")]
    pub step: Duration,
    /// The time between rebalancing rounds. `None` is every step.
    #[serde(with = "duration::option")]
    pub interval: Option<Duration>,
    #[serde(with = "duration")]
    pub history: Duration,
    /// How much of the history's end the policies see. `None` is all of it.
    #[serde(with = "duration::option")]
    pub watched: Option<Duration>,
    #[serde(with = "duration")]
    pub scored: Duration,
    #[serde(with = "duration")]
    pub restart_every: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScenarioError(String);

impl Scenario {
    pub fn bursty() -> Self {
        Self {
            base: Base::Bursty,
            seeds: 8,
            objective: Objective::Balance,
            nodes: 40,
            node_cores: vec![16.0, 32.0, 32.0, 64.0],
            speed_spread: 0.0,
            cpu_use: 0.55,
            memory_use: 0.6,
            max_pod_cores: None,
            requested: 0.75,
            request_error: 0.7,
            traffic: false,
            tiers: false,
            autoscaler: false,
            moves_per_step: 4,
            moves_per_hour: None,
            shortlist: None,
            offer_all_nodes: false,
            step: STEP,
            interval: None,
            history: DAY,
            watched: None,
            scored: 2 * DAY,
            restart_every: 2 * DAY,
        }
    }

    pub fn built_in(base: Base) -> Self {
        let bursty = Self {
            base,
            ..Self::bursty()
        };
        let roomy = Self {
            node_cores: vec![32.0],
            cpu_use: 0.35,
            memory_use: 0.35,
            requested: 0.5,
            ..bursty.clone()
        };
        match base {
            Base::Bursty => bursty,
            Base::Dense => Self {
                cpu_use: 0.874,
                ..bursty
            },
            Base::Edge => Self {
                node_cores: (4..=16_u8).map(f32::from).collect(),
                speed_spread: 0.5,
                max_pod_cores: Some(2.0),
                traffic: true,
                tiers: true,
                ..bursty
            },
            Base::Pack => Self {
                objective: Objective::Pack,
                ..roomy
            },
            Base::Large => Self {
                nodes: 1000,
                moves_per_step: 100,
                seeds: 2,
                ..bursty
            },
            Base::Autoscaled => Self {
                autoscaler: true,
                ..roomy
            },
            Base::Fleet => Self {
                nodes: 60,
                node_cores: vec![8.0, 8.0, 16.0],
                cpu_use: 0.3,
                memory_use: 0.35,
                requested: 0.85,
                autoscaler: true,
                ..bursty
            },
        }
    }

    /// A built-in scenario, or else the YAML file at that path.
    pub fn named(name: &str) -> Result<Self, ScenarioError> {
        if let Ok(base) = clap::ValueEnum::from_str(name, false) {
            return Ok(Self::built_in(base));
        }
        let file = fs::File::open(Path::new(name)).map_err(|cause| {
            ScenarioError(format!(
                "{name} is not bursty, dense, edge, pack, large, autoscaled or fleet, nor a file: {cause}"
            ))
        })?;
        let keys: Result<Option<_>, _> = serde_saphyr::from_reader(file);
        keys.map_err(|error| error.to_string())
            .and_then(|keys| Self::from_keys(keys.unwrap_or_default()))
            .map_err(|cause| ScenarioError(format!("{name}: {cause}")))
    }

    fn from_keys(keys: Map<String, Value>) -> Result<Self, String> {
        let base = keys
            .get("base")
            .map(Base::deserialize)
            .transpose()
            .map_err(|error| format!("base: {error}"))?;
        let mut merged = serde_json::json!(Self::built_in(base.unwrap_or_default()));
        for (key, value) in keys {
            merged[key] = value;
        }
        let scenario: Self =
            serde_path_to_error::deserialize(merged).map_err(|error| error.to_string())?;
        scenario.check().map_err(|error| error.0)?;
        Ok(scenario)
    }

    pub fn check(&self) -> Result<(), ScenarioError> {
        let require = |holds: bool, rule: &str| {
            holds
                .then_some(())
                .ok_or_else(|| ScenarioError(rule.into()))
        };
        let share = |value: f32| (0.01..=1.0).contains(&value);
        let cores = |cores: &f32| (0.1..=4096.0).contains(cores);
        require(
            (1..=10_000).contains(&self.seeds),
            "seeds must be from 1 to 10000",
        )?;
        require(
            (1..=10_000).contains(&self.nodes),
            "nodes must be from 1 to 10000",
        )?;
        require(
            !self.node_cores.is_empty() && self.node_cores.iter().all(cores),
            "nodeCores must list sizes from 0.1 to 4096",
        )?;
        require(
            self.max_pod_cores.iter().all(cores),
            "maxPodCores must be from 0.1 to 4096",
        )?;
        require(
            (0.0..=0.9).contains(&self.speed_spread),
            "speedSpread must be from 0 to 0.9",
        )?;
        require(
            [self.cpu_use, self.memory_use, self.requested]
                .into_iter()
                .all(share),
            "cpuUse, memoryUse and requested must be from 0.01 to 1; write 55% as 0.55",
        )?;
        require(
            (0.0..=3.0).contains(&self.request_error),
            "requestError must be from 0 to 3",
        )?;
        let fleet = Self::built_in(Base::Fleet);
        require(
            self.base != Base::Fleet || self.shape() == fleet.shape(),
            "fleet has nodes and pods of its own, so nodeCores, speedSpread, maxPodCores, requestError, traffic and tiers cannot be set",
        )?;
        require(
            self.moves_per_step <= 10_000,
            "movesPerStep must be at most 10000",
        )?;
        require(
            (1..=3600).contains(&self.step.as_secs()) && self.step.subsec_nanos() == 0,
            "step must be whole seconds, from 1s to 1h",
        )?;
        let spans = [self.history, self.scored, self.restart_every]
            .into_iter()
            .chain(self.interval)
            .chain(self.watched);
        require(
            spans
                .into_iter()
                .all(|span| (self.step..=3650 * DAY).contains(&span)),
            "history, watched, scored, interval and restartEvery must each be from one step to ten years",
        )?;
        require(
            self.steps() * self.nodes.max(100) <= MAX_NODE_STEPS,
            "the run is too long: at most 200000 steps, and 20 million steps times nodes",
        )
    }

    fn shape(&self) -> impl PartialEq + '_ {
        let nodes = (&self.node_cores, self.speed_spread);
        (
            nodes,
            self.max_pod_cores,
            self.request_error,
            self.traffic,
            self.tiers,
        )
    }

    /// Where each pod is a workload of its own, nothing could move without `allow.surge`.
    pub fn lone_pods_move(&self) -> bool {
        self.base != Base::Fleet
    }

    pub fn steps_in(&self, span: Duration) -> usize {
        (span.as_secs() / self.step.as_secs()) as usize
    }

    pub fn history_steps(&self) -> usize {
        self.steps_in(self.history)
    }

    pub fn steps(&self) -> usize {
        self.history_steps() + self.steps_in(self.scored)
    }
}
