//! `trimtab advise`: sizes each workload's requests, and replays what the cluster would then need.
//!
//! `history` reduces the readings, `sizing` says what a pod needs, and `fit` shares that out among containers.
//! `guards`, `node_room` and `hpa` make it safe to apply. `proof` replays it, and the rest present it.

mod advice;
mod charts;
mod fit;
mod guards;
mod history;
mod hpa;
mod json;
mod node_room;
mod page;
pub mod patches;
mod proof;
mod report;
mod resource;
mod sizing;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use self::advice::WorkloadAdvice;
use self::fit::Fitting;
use self::history::Observed;
use self::proof::{Case, Replay, Requests};
pub use self::report::Report;
pub use self::text::NextStep;
use crate::cluster::{Timestamp, WorkloadKey};
use crate::sim::replay::Recording;
use crate::sim::scenario::DAY;
use crate::sim::world::World;
use crate::store::prices::Prices;
use crate::store::recording::Timeline;
use crate::store::recording::resources::ResourceCatalog;

/// Less than a day may lack the daily peak. An hour is spared for a recording that was meant to be one day.
const MIN_HISTORY: Duration = Duration::from_hours(23);
const MAX_SEEDS: u64 = 4;
/// A larger cluster gets fewer seeds, since its many nodes average the scheduler's luck out by themselves.
const POD_STEPS_FOR_ALL_SEEDS: f64 = 8e6;

pub const RUNS_PER_SEED: usize = Case::ALL.len();

/// A cluster to advise on.
pub struct Subject<'a> {
    /// All of its history.
    whole: World<'a>,
    /// The later part with a node autoscaler, after up to a day in which policies only watch.
    replayed: World<'a>,
    /// The step of `whole` at which the later part begins.
    split: usize,
    timeline: Option<&'a Timeline>,
    /// When each step of the later part began, if it was recorded.
    times: Vec<Timestamp>,
    recorded_node_hours: Option<f64>,
}

impl<'a> Subject<'a> {
    /// The later half is replayed.
    pub fn recorded(recording: &'a Recording) -> Result<Self> {
        let (timeline, steps) = (&recording.timeline, recording.steps());
        ensure!(
            steps >= 2,
            "the recording has only one step; advice takes a day of history"
        );
        let split = Self::split_of(recording);
        let whole = recording.world(0, 0..steps, 0);
        let later = &timeline.steps[split..];
        let nodes = 0..timeline.nodes.len();
        let node_steps =
            (later.iter()).flat_map(|it| nodes.clone().filter_map(|node| it.node(node)));
        Ok(Self {
            replayed: recording.autoscaled_world(whole.scenario.steps_in(DAY), split..steps),
            whole,
            split,
            timeline: Some(timeline),
            times: later.iter().map(|it| it.at).collect(),
            recorded_node_hours: Some(
                node_steps.count() as f64 * timeline.step.as_secs_f64() / 3600.0,
            ),
        })
    }

    pub fn split_of(recording: &Recording) -> usize {
        recording.steps() / 2
    }

    /// The scenario's scored time is replayed.
    pub fn sampled(mut world: World<'a>) -> Self {
        world.scenario.autoscaler = true;
        Self {
            split: world.scenario.history_steps(),
            replayed: world.clone(),
            whole: world,
            timeline: None,
            times: Vec::new(),
            recorded_node_hours: None,
        }
    }

    pub fn default_seeds(&self) -> u64 {
        let pod_steps = self.whole.mean_pods() * self.replayed.scenario.steps() as f64;
        ((POD_STEPS_FOR_ALL_SEEDS / pod_steps) as u64).clamp(1, MAX_SEEDS)
    }

    pub fn has_any_price(&self, prices: &Prices) -> bool {
        (self.replayed.nodes.iter()).any(|node| prices.hourly(node).is_some())
    }

    fn observed(&self, end: usize) -> Observed<'_> {
        let histories = self.timeline.map_or(&[][..], |it| &it.pod_histories);
        Observed::new(&self.whole, &self.replayed.nodes, histories, 0..end)
    }

    fn fit<T>(
        &self,
        end: usize,
        min_history: Duration,
        read: impl FnOnce(&Observed, &Fitting) -> T,
    ) -> T {
        let (observed, none) = (self.observed(end), ResourceCatalog::default());
        let movable = proof::movable_workloads(&self.replayed);
        let catalog = self.timeline.map_or(&none, |it| &it.resources);
        read(
            &observed,
            &Fitting::new(&observed, catalog, &movable, min_history),
        )
    }

    /// The advice to apply, which draws on all of the history.
    fn advice(&self) -> Vec<WorkloadAdvice> {
        let steps = self.whole.scenario.steps();
        self.fit(steps, MIN_HISTORY, |_, fitting| fitting.advice())
    }

    /// The advice and the VPA's requests, as the earlier part alone gives them.
    fn requests_to_replay(&self) -> (Requests, Requests) {
        let scenario = &self.whole.scenario;
        // A recording that is long enough for advice is also put to the test, on as much as precedes the split.
        let is_long_enough = scenario.step * scenario.steps() as u32 >= MIN_HISTORY;
        let earlier =
            (scenario.step * self.split as u32).mul_f64(MIN_HISTORY.div_duration_f64(DAY));
        let min_history = if is_long_enough {
            earlier.min(MIN_HISTORY)
        } else {
            MIN_HISTORY
        };
        self.fit(self.split, min_history, |observed, fitting| {
            let advice = fitting
                .advice()
                .into_iter()
                .filter(WorkloadAdvice::has_changes);
            let by_vpa = observed.map(|pods, history| {
                let requests = sizing::by_vpa(history, scenario.steps_in(DAY));
                (fitting.has_enough(history)).then(|| (pods.template.workload.clone(), requests))
            });
            (
                advice.map(|it| (it.workload, it.advised)).collect(),
                by_vpa.into_iter().flatten().collect(),
            )
        })
    }

    /// The workloads that still run, or will again.
    fn current_workloads(&self) -> BTreeSet<&WorkloadKey> {
        let (scenario, pods) = (&self.whole.scenario, self.whole.pods.iter());
        let is_current = |workload: &WorkloadKey, end: usize| match &*workload.kind {
            "CronJob" => true,
            "Pod" | "Job" => end == scenario.steps(),
            _ => end + scenario.steps_in(DAY) > scenario.steps(),
        };
        let current = pods.filter(|it| is_current(&it.template.workload, it.life.end));
        current.map(|it| &it.template.workload).collect()
    }
}

/// Each case's replays, in the order of `Case::ALL` and then of the seeds.
type Replays = Vec<Vec<Replay>>;

/// Each of `trials` is a subject with a seed for the scheduler's ties. The report describes the first subject,
/// and has the mean of all the replays. `done` is called after each run.
pub fn advise(
    name: String,
    trials: &[(&Subject, u64)],
    prices: Option<&Prices>,
    done: impl Fn() + Sync,
) -> Result<Report> {
    let mut requests = Vec::new();
    for same in trials.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        requests.extend(std::iter::repeat_n(
            same[0].0.requests_to_replay(),
            same.len(),
        ));
    }
    let under = |case: Case| {
        let replay =
            |(&(subject, seed), (advised, by_vpa)): (&(&Subject, u64), &(Requests, Requests))| {
                let requests = match case {
                    Case::Stock => &Requests::new(),
                    Case::Advised | Case::AdvisedWithoutTrimtab | Case::StockRolledOut => advised,
                    Case::Vpa => by_vpa,
                };
                let mut world = proof::rolled_out(&subject.replayed, requests, seed);
                if case != Case::StockRolledOut {
                    proof::set_requests(&mut world, requests);
                }
                proof::replay(&world, case, prices).inspect(|_| done())
            };
        trials.par_iter().zip(&requests).map(replay).collect()
    };
    let replays: Replays = Case::ALL
        .into_par_iter()
        .map(under)
        .collect::<Result<_>>()?;
    Ok(Report::new(
        name,
        trials[0].0,
        &requests[0].0,
        replays,
        prices,
    ))
}
