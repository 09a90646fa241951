//! The worlds that a learner trains on, and the held-back ones that judge it.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use super::validation::Periods;
use crate::flags::within;
use crate::sim::STEP;
use crate::sim::generator::{Generator, Shape};
use crate::sim::network::NetworkData;
use crate::sim::scenario::{Base, DAY, Scenario};
use crate::sim::world::{DrawError, World};
use crate::store::trace::Trace;

/// One series in this many is held back.
const HOLD_BACK_EVERY: usize = 4;
/// The share of episodes that replay a recording, if there is one.
const RECORDING_SHARE: f64 = 0.8;
/// The share of the other episodes that replay the given traces.
const GIVEN_SHARE: f64 = 0.8;
/// The share of episodes on clusters like the benchmark's. The rest range widely.
const TYPICAL_SHARE: f64 = 0.8;
/// Caps a pod at this share of the smallest node, because one that overloads a node alone teaches nothing.
const MAX_POD_SHARE: f32 = 0.8;
const NODE_CORES: [&[f32]; 4] = [&[4.0], &[2.0, 4.0, 8.0], &[8.0, 16.0], &[32.0, 64.0, 96.0]];
/// Of a migration policy's worlds, one in this many has traffic, node speeds and SLA tiers.
const EDGE_EVERY: u64 = 3;
/// A placement model's worlds take turns in this order.
const PLACEMENT_BASES: [Base; 8] = [
    Base::Bursty,
    Base::Bursty,
    Base::Bursty,
    Base::Edge,
    Base::Bursty,
    Base::Bursty,
    Base::Bursty,
    Base::Fleet,
];

/// How checkpoints are scored during training.
#[derive(Clone, Copy, Debug, serde::Serialize, clap::Args)]
pub struct CheckpointSettings {
    /// How often to score the policy on held-back worlds; the best one is written
    #[arg(long, default_value_t = 4, value_parser = within(1..=1000_usize))]
    checkpoints: usize,
    /// Held-back worlds for each trace, and for generated load
    #[arg(long, default_value_t = 3, value_parser = within(1..=1000_u64))]
    held_back_worlds: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Placement,
    Migration,
}

pub struct Curriculum {
    checkpoint_settings: CheckpointSettings,
    generated: Vec<Trace>,
    given: Vec<Trace>,
    held_back: Vec<Trace>,
    sources: NetworkData,
    /// When fine-tuning on a recording, the other worlds only keep the model from forgetting.
    pub recording: Option<Periods>,
}

impl Curriculum {
    pub fn generated(seed: u64, checkpoint_settings: CheckpointSettings) -> Self {
        let mixed = Generator::default();
        let calm = Generator {
            shapes: &[Shape::Flat, Shape::Steady, Shape::Diurnal],
            ..Generator::default()
        };
        // Seed 0 is what `simulate` reports on.
        let seed = |part: u64| seed << 2 | part;
        Self {
            generated: vec![mixed.trace(seed(1)), calm.trace(seed(2))],
            checkpoint_settings,
            sources: NetworkData::generated(),
            given: Vec::new(),
            recording: None,
            held_back: vec![mixed.trace(seed(3))],
        }
    }

    pub fn add(&mut self, mut trace: Trace) -> Result<(), DrawError> {
        let scenario = typical(Task::Placement, 0);
        scenario.draw(&trace, 0)?;
        trace
            .series
            .retain(|series| series.usage.len() >= scenario.steps());
        let mut index = 0_usize;
        let held_back = trace.series.extract_if(.., |_| {
            index += 1;
            index.is_multiple_of(HOLD_BACK_EVERY)
        });
        self.held_back.push(Trace {
            series: held_back.collect(),
        });
        self.given.push(trace);
        Ok(())
    }

    pub fn training_world(&self, task: Task, rng: &mut Pcg64) -> World<'_> {
        if let Some(periods) = &self.recording
            && rng.random_bool(RECORDING_SHARE)
        {
            return periods.training_world(rng);
        }
        // A trace can be too idle for the cluster drawn; generated load never is.
        loop {
            let traces = if rng.random_bool(GIVEN_SHARE) {
                &self.given
            } else {
                &self.generated
            };
            let seed = rng.random();
            let typical = typical(task, seed);
            let mut scenario = if typical.base == Base::Fleet {
                typical
            } else if rng.random_bool(TYPICAL_SHARE) {
                Scenario {
                    cpu_use: rng.random_range(0.45..0.62),
                    ..typical
                }
            } else {
                Scenario {
                    nodes: rng.random_range(2..=16),
                    node_cores: NODE_CORES[rng.random_range(0..NODE_CORES.len())].to_vec(),
                    cpu_use: rng.random_range(0.05..0.9),
                    requested: rng.random_range(0.3..0.8),
                    history: [2 * STEP, 12 * STEP, DAY][rng.random_range(0..3)],
                    ..typical
                }
            };
            let min_cores = scenario
                .node_cores
                .iter()
                .copied()
                .fold(f32::INFINITY, f32::min);
            scenario
                .max_pod_cores
                .get_or_insert(MAX_POD_SHARE * min_cores);
            if let Some(Ok(world)) = traces.choose(rng).map(|trace| scenario.draw(trace, seed)) {
                return world.connected(&self.sources);
            }
        }
    }

    /// The same worlds on every call. A trace with too few series to hold any back gives none.
    pub fn held_back_worlds(&self, task: Task) -> Vec<World<'_>> {
        if let Some(periods) = &self.recording {
            return periods.selection_worlds(self.checkpoint_settings.held_back_worlds);
        }
        let seeds = 0..self.checkpoint_settings.held_back_worlds;
        let worlds = |trace| {
            seeds
                .clone()
                .flat_map(move |seed| typical(task, seed).draw(trace, seed))
        };
        self.held_back
            .iter()
            .flat_map(worlds)
            .map(|world| world.connected(&self.sources))
            .collect()
    }

    pub fn is_checkpoint(&self, step: usize, steps: usize) -> bool {
        step.is_multiple_of(steps.div_ceil(self.checkpoint_settings.checkpoints)) || step == steps
    }
}

/// Uses half the benchmark's nodes and moves, so that training sees more clusters in the same time.
fn typical(task: Task, seed: u64) -> Scenario {
    let base = match task {
        Task::Placement => PLACEMENT_BASES[seed as usize % PLACEMENT_BASES.len()],
        Task::Migration if seed % EDGE_EVERY == EDGE_EVERY - 1 => Base::Edge,
        Task::Migration => Base::Bursty,
    };
    Scenario {
        nodes: 20,
        moves_per_step: 2,
        ..Scenario::built_in(base)
    }
}
