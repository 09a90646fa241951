//! The findings that the text, the JSON and the page all present.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::advice::{Scope, WorkloadAdvice};
use super::history::{ObservedPod, overlap, pool_label};
use super::patches::can_patch;
use super::proof::{Case, Outcome, Replay, Requests};
use super::resource::GIB;
use super::{Replays, Subject};
use crate::cluster::{Name, Resources, Timestamp, Usage, WorkloadKey};
use crate::sim::metrics;
use crate::store::prices::Prices;

const HOURS_PER_MONTH: f64 = 730.0;
const MAX_LISTED: usize = 10;
/// The simulated autoscaler is unlike the real one if their node-hours differ by more than this part.
const MAX_AUTOSCALER_ERROR: f64 = 0.1;

pub struct Report {
    /// What to call the cluster.
    pub name: String,
    pub(super) step: Duration,
    pub(super) fitted_hours: f64,
    pub(super) replayed_hours: f64,
    /// When each replayed step began. A generated cluster has no times.
    pub(super) times: Vec<Timestamp>,
    pub(super) seeds: usize,
    /// The CPU that the advice requests, over what the replayed requests do.
    pub(super) cpu_against_replayed: f64,
    pub(super) recorded_node_hours: Option<f64>,
    /// In the order of `Case::ALL`.
    pub(super) cases: Vec<CaseResult>,
    pub(super) workloads: Vec<WorkloadAdvice>,
    pub(super) pools: Vec<Group>,
    pub(super) namespaces: Vec<Group>,
    /// Under the stock scheduler, the most first.
    pub(super) hot_workloads: Vec<(WorkloadKey, f64)>,
    pub(super) node_names: Vec<Name>,
    pub(super) currency: Option<char>,
    /// The instance types that the prices leave out.
    unpriced: BTreeSet<String>,
    /// Those that have no row, in a file that has rows for others.
    priced_by_rates: BTreeSet<String>,
}

pub(super) struct CaseResult {
    pub case: Case,
    pub mean: Outcome,
    /// The half-widths of the 95% intervals, for several seeds.
    pub margin: Option<Outcome>,
    pub first: Replay,
}

/// The mean amounts of a pool's or a namespace's pods.
#[derive(Serialize)]
pub(super) struct Group {
    pub name: String,
    pub cpu: Amounts,
    pub memory: Amounts,
}

/// In cores or in bytes.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Amounts {
    pub requested: f64,
    pub used: f64,
    pub advised: f64,
}

/// What a change frees over all of a workload's replicas.
pub(super) struct Saving<'a> {
    pub advice: &'a WorkloadAdvice,
    pub cores: f64,
    pub gibibytes: f64,
    /// Its part of the replay's saving. Each pool's is shared out by the CPU and memory that the changes there free.
    pub share: f64,
}

impl Report {
    pub(super) fn new(
        name: String,
        subject: &Subject,
        replayed: &Requests,
        replays: Replays,
        prices: Option<&Prices>,
    ) -> Self {
        let (scenario, nodes) = (&subject.replayed.scenario, &subject.replayed.nodes);
        let hours = |steps: usize| steps as f64 * scenario.step.as_secs_f64() / 3600.0;
        let mut workloads = subject.advice();
        let (pools, namespaces) = groups(subject, &workloads);
        let current = subject.current_workloads();
        workloads.retain(|it| current.contains(&it.workload));
        workloads.sort_by(|a, b| a.workload.name.cmp(&b.workload.name));

        let cpu = |requests: &dyn Fn(&WorkloadAdvice) -> Resources| -> f64 {
            let each = workloads
                .iter()
                .map(|it| requests(it).millicores as f64 * it.mean_replicas);
            each.sum::<f64>().max(1.0)
        };
        let replayed_cpu = cpu(&|it| replayed.get(&it.workload).copied().unwrap_or(it.requested));
        let cpu_against_replayed = cpu(&|it| it.advised) / replayed_cpu;

        let seeds = replays[0].len();
        // Each seed of a scenario is another cluster, whose workloads only share their names with the first.
        let alike = &replays[0][..if subject.times.is_empty() { 1 } else { seeds }];
        let mut hot_hours = BTreeMap::<_, f64>::new();
        for (workload, hours) in alike.iter().flat_map(|it| &it.hot_hours_by_workload) {
            *hot_hours.entry(workload.clone()).or_default() += hours / alike.len() as f64;
        }
        let mut hot_workloads = Vec::from_iter(hot_hours);
        hot_workloads.sort_by(|a, b| b.1.total_cmp(&a.1));
        hot_workloads.truncate(MAX_LISTED);

        let unpriced = replays.iter().flatten().flat_map(|it| &it.unpriced);
        let unpriced = unpriced
            .filter(|_| prices.is_some())
            .filter_map(|&it| nodes.get(it));
        let unpriced = unpriced.map(|it| it.instance_type().unwrap_or("no known type").to_owned());
        Self {
            name,
            step: scenario.step,
            fitted_hours: hours(subject.split),
            replayed_hours: hours(scenario.steps_in(scenario.scored)),
            times: subject.times.clone(),
            seeds,
            cpu_against_replayed,
            recorded_node_hours: subject.recorded_node_hours,
            unpriced: unpriced.collect(),
            priced_by_rates: (nodes.iter())
                .filter(|node| prices.is_some_and(|it| it.falls_back_to_rates(node)))
                .filter_map(|node| Some(node.instance_type()?.to_owned()))
                .collect(),
            cases: (Case::ALL.into_iter().zip(replays).map(CaseResult::of)).collect(),
            workloads,
            pools,
            namespaces,
            hot_workloads,
            node_names: nodes.iter().map(|it| it.name.clone()).collect(),
            currency: prices.and_then(|it| it.currency),
        }
    }

    pub(super) fn outcome(&self, case: Case) -> &Outcome {
        &self.cases[case as usize].mean
    }

    pub(super) fn mean_nodes(&self, case: Case) -> f64 {
        self.outcome(case).node_hours / self.replayed_hours
    }

    pub(super) fn monthly_cost(&self, outcome: &Outcome) -> Option<f64> {
        Some(outcome.cost? / self.replayed_hours * HOURS_PER_MONTH)
    }

    pub(super) fn monthly_saving(&self) -> Option<f64> {
        let cost = |case| self.monthly_cost(self.outcome(case));
        Some(cost(Case::Stock)? - cost(Case::Advised)?)
    }

    /// Whether the recording says too little for patches, as those of earlier releases do.
    pub fn lacks_containers(&self) -> bool {
        self.workloads.iter().all(|it| it.scope == Scope::WholePod)
    }

    pub fn changes_hpas(&self) -> bool {
        self.workloads.iter().any(|it| !it.hpas.is_empty())
    }

    pub fn is_too_short(&self) -> bool {
        self.workloads.iter().all(WorkloadAdvice::lacks_history)
    }

    pub(super) fn advice_for(&self, workload: &WorkloadKey) -> Option<&WorkloadAdvice> {
        self.workloads.iter().find(|it| it.workload == *workload)
    }

    pub(super) fn largest_savings(&self) -> Vec<Saving<'_>> {
        let mut savings = Vec::new();
        for pool in &self.pools {
            let spend = |case: Case| {
                let by_pool = &self.cases[case as usize].first.spend_by_pool;
                by_pool.get(&pool.name).copied().unwrap_or(0.0)
            };
            let own = self.workloads.iter().filter(|it| it.pool == pool.name);
            let mut own = Vec::from_iter(
                own.map(|it| Saving::of(it, pool))
                    .filter(|it| it.share > 0.0),
            );
            share_out(&mut own, spend(Case::Stock) - spend(Case::Advised));
            savings.extend(own.into_iter().filter(|it| it.share > 0.0));
        }
        share_out(&mut savings, 1.0);
        savings.sort_by(|a, b| b.share.total_cmp(&a.share));
        savings.truncate(MAX_LISTED);
        savings
    }

    /// What a reader should know before trusting the figures.
    pub(super) fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let count =
            |is: fn(&WorkloadAdvice) -> bool| self.workloads.iter().filter(|it| is(it)).count();
        let [stock, advised] = [Case::Stock, Case::Advised].map(|it| self.outcome(it));
        if let short @ 1.. = count(WorkloadAdvice::lacks_history) {
            caveats.push(format!(
                "{short} of {} workloads have too little history, and get no advice.",
                self.workloads.len()
            ));
        }
        if let whole @ 1.. = count(|it| it.scope == Scope::WholePod && it.has_changes()) {
            caveats.push(format!(
                "{whole} workloads get advice for whole pods and no patch, because their containers were not \
                 recorded throughout. Check their limits, HPAs, VPAs and OOM kills before you change them."
            ));
        }
        let by_hand = self
            .workloads
            .iter()
            .filter(|it| it.scope == Scope::Containers);
        let by_hand = by_hand.filter(|it| it.has_changes() && !can_patch(it));
        let by_hand =
            Vec::from_iter(by_hand.map(|it| format!("{} {}", it.workload.kind, it.workload.name)));
        if !by_hand.is_empty() {
            caveats.push(format!(
                "The saving counts on {} workloads whose kind gets no patch, so change them by hand: {}.",
                by_hand.len(),
                listed(&by_hand)
            ));
        }
        if let Some(recorded) = self.recorded_node_hours
            && (stock.node_hours - recorded).abs() > MAX_AUTOSCALER_ERROR * recorded
        {
            caveats.push(format!(
                "The cluster really ran {recorded:.0} node-hours where the simulated autoscaler needs {:.0} for the \
                 same requests. The saving is counted from the simulated figure.",
                stock.node_hours
            ));
        }
        if advised.unfit_pods.max(stock.unfit_pods) >= 0.5 {
            caveats.push(format!(
                "Pods fitted on no node {:.0} times as it is, and {:.0} times as advised. They ran all the same.",
                stock.unfit_pods, advised.unfit_pods
            ));
        }
        if !self.unpriced.is_empty() {
            caveats.push(format!(
                "Costs leave out the nodes that have no price: {}. Add their rows, or rates for `core` and `GiB`.",
                listed(&self.unpriced)
            ));
        }
        if !self.priced_by_rates.is_empty() {
            caveats.push(format!(
                "These instance types have no row of their own, and are priced by the rates: {}.",
                listed(&self.priced_by_rates)
            ));
        }
        caveats
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let first = names.into_iter().take(MAX_LISTED);
    Vec::from_iter(first.map(String::as_str)).join(", ")
}

impl<'a> Saving<'a> {
    fn of(advice: &'a WorkloadAdvice, pool: &Group) -> Self {
        let freed = |part: fn(Resources) -> u64| {
            (part(advice.requested) as f64 - part(advice.advised) as f64) * advice.mean_replicas
        };
        let (cores, bytes) = (freed(|it| it.millicores) / 1000.0, freed(|it| it.bytes));
        Self {
            advice,
            cores,
            gibibytes: bytes / GIB,
            share: cores / pool.cpu.requested.max(1.0) + bytes / pool.memory.requested.max(1.0),
        }
    }
}

/// Scales the shares so that they add up to `total`.
fn share_out(savings: &mut [Saving], total: f64) {
    let sum: f64 = savings.iter().map(|it| it.share).sum();
    savings.iter_mut().for_each(|it| it.share *= total / sum);
}

impl CaseResult {
    fn of((case, mut replays): (Case, Vec<Replay>)) -> Self {
        let outcomes = Vec::from_iter(replays.iter().map(|it| it.outcome));
        Self {
            case,
            mean: Outcome::reduce(&outcomes, metrics::mean),
            margin: (outcomes.len() > 1).then(|| Outcome::reduce(&outcomes, metrics::margin)),
            first: replays.swap_remove(0),
        }
    }
}

/// By pool, and by namespace. Each is sorted with the most requested CPU first.
fn groups(subject: &Subject, advice: &[WorkloadAdvice]) -> (Vec<Group>, Vec<Group>) {
    let observed = subject.observed(subject.whole.scenario.steps());
    let steps = observed.steps.len() as f64;
    let (mut pools, mut namespaces) = (BTreeMap::new(), BTreeMap::new());
    for (workload, advice) in observed.workloads.iter().zip(advice) {
        for own @ ObservedPod { pod, node, .. } in &workload.pods {
            let life = overlap(&pod.life, &observed.steps).len() as f64 / steps;
            let advised = if advice.has_changes() {
                advice.advised
            } else {
                pod.requests()
            };
            let amounts = |part: fn(Usage) -> f32| Amounts {
                requested: life * f64::from(part(pod.requests().into())),
                advised: life * f64::from(part(advised.into())),
                used: (own
                    .readings(&observed.steps)
                    .map(|it| f64::from(part(it.usage))))
                .sum::<f64>()
                    / steps,
            };
            let (cpu, memory) = (amounts(|it| it.cpu), amounts(|it| it.memory));
            for (groups, name) in [
                (&mut pools, pool_label(node)),
                (&mut namespaces, pod.name.namespace()),
            ] {
                let group = groups.entry(name).or_insert_with(|| Group {
                    name: name.to_owned(),
                    cpu: Amounts::default(),
                    memory: Amounts::default(),
                });
                group.cpu += cpu;
                group.memory += memory;
            }
        }
    }
    let sorted = |groups: BTreeMap<&str, Group>| {
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by(|a, b| b.cpu.requested.total_cmp(&a.cpu.requested));
        groups
    };
    (sorted(pools), sorted(namespaces))
}

impl std::ops::AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        self.requested += other.requested;
        self.used += other.used;
        self.advised += other.advised;
    }
}
