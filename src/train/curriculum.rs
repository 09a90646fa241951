//! The worlds that a learner trains on, and the held-back ones that judge it.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use crate::sim::STEPS_PER_DAY;
use crate::sim::generator::{Generator, Shape};
use crate::sim::scenario::Scenario;
use crate::sim::world::{DrawError, World};
use crate::store::trace::Trace;

/// One series in this many is held back.
const HOLD_BACK_EVERY: usize = 4;
const HELD_BACK_WORLDS_PER_TRACE: u64 = 4;
/// The share of episodes that replay the given traces, if there are any.
const RECORDED_SHARE: f64 = 0.8;
/// The share of episodes on clusters like the benchmark's. The rest range widely.
const TYPICAL_SHARE: f64 = 0.7;
/// As a share of the smallest node. A pod that overloads a node alone teaches nothing.
const LARGEST_POD: f32 = 0.8;
const NODE_CORES: [&[f32]; 4] = [&[4.0], &[2.0, 4.0, 8.0], &[8.0, 16.0], &[32.0, 64.0, 96.0]];
const HISTORY_STEPS: [usize; 3] = [1, 12, STEPS_PER_DAY];

pub struct Curriculum {
    generated: Vec<Trace>,
    recorded: Vec<Trace>,
    held_back: Vec<Trace>,
}

impl Curriculum {
    pub fn generated(seed: u64) -> Self {
        let mixed = Generator::default();
        let calm = Generator {
            shapes: &[Shape::Flat, Shape::Steady, Shape::Diurnal],
            ..Generator::default()
        };
        // Seed 0 is what `simulate` reports on.
        let seed = |part: u64| seed << 2 | part;
        Self {
            generated: vec![mixed.trace(seed(1)), calm.trace(seed(2))],
            recorded: Vec::new(),
            held_back: vec![mixed.trace(seed(3))],
        }
    }

    pub fn add(&mut self, mut trace: Trace) -> Result<(), DrawError> {
        let scenario = typical();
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
            step: trace.step,
        });
        self.recorded.push(trace);
        Ok(())
    }

    pub fn training_world(&self, rng: &mut Pcg64) -> World<'_> {
        // A trace can be too idle for the cluster drawn; generated load never is.
        loop {
            let traces = if rng.random_bool(RECORDED_SHARE) {
                &self.recorded
            } else {
                &self.generated
            };
            let mut scenario = if rng.random_bool(TYPICAL_SHARE) {
                Scenario {
                    cpu_use: rng.random_range(0.4..0.65),
                    ..typical()
                }
            } else {
                Scenario {
                    nodes: rng.random_range(2..=16),
                    node_cores: NODE_CORES[rng.random_range(0..NODE_CORES.len())].to_vec(),
                    cpu_use: rng.random_range(0.05..0.9),
                    requested: rng.random_range(0.3..0.8),
                    history: crate::sim::STEP
                        * HISTORY_STEPS[rng.random_range(0..HISTORY_STEPS.len())] as u32,
                    ..typical()
                }
            };
            let fewest_cores = scenario
                .node_cores
                .iter()
                .copied()
                .fold(f32::INFINITY, f32::min);
            scenario.max_pod_cores = Some(LARGEST_POD * fewest_cores);
            if let Some(Ok(world)) = traces
                .choose(rng)
                .map(|trace| scenario.draw(trace, rng.random()))
            {
                return world;
            }
        }
    }

    /// The same worlds on every call. A trace with too few series to hold any back gives none.
    pub fn held_back_worlds(&self) -> Vec<World<'_>> {
        let worlds = |trace| {
            (0..HELD_BACK_WORLDS_PER_TRACE).flat_map(move |seed| typical().draw(trace, seed))
        };
        self.held_back.iter().flat_map(worlds).collect()
    }
}

/// Fewer nodes than the benchmark, for more varied clusters in the same time.
fn typical() -> Scenario {
    Scenario {
        nodes: 16,
        ..Scenario::bursty()
    }
}
