//! A small cluster under a planner.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{deploy, open_gate};
use crate::cluster::fixture::*;
use crate::cluster::*;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::plan::{Horizon, Planner, RebalancePlan};
use crate::decide::scorer::Scorer;
use crate::decide::{pack, place};
use crate::model::{Engine, MigrationNetwork, QNetwork};

/// Pods that use fixed cores, on nodes whose daemons do too.
pub struct Scene {
    pub f: Fixture,
    pub daemons: Vec<(&'static str, f32)>,
    pub cores: BTreeMap<PodId, f32>,
    pub placement: place::Settings,
    pub horizon: Horizon,
    planner: Planner,
    scorer: Scorer,
}

/// Analytic, DQN or PPO.
pub fn policy(index: usize) -> (Scorer, Planner) {
    let learned = || Scorer::learned(QNetwork::load(None, Engine::BuiltIn).unwrap());
    match index {
        0 => (Scorer::analytic(), Planner::default()),
        1 => (learned(), Planner::default()),
        _ => (
            learned(),
            Planner::with_policy(MigrationNetwork::load(None, Engine::BuiltIn).unwrap()),
        ),
    }
}

pub fn every_policy(test: impl Fn((Scorer, Planner))) {
    (0..3).map(policy).for_each(test);
}

impl Scene {
    pub fn new(daemons: &[(&'static str, f32)], (scorer, planner): (Scorer, Planner)) -> Self {
        let mut f = Fixture::measured(&[]);
        daemons.iter().for_each(|(name, _)| {
            _ = f.cluster.apply_node(NodeSpec {
                labels: [("host", *name)].into_iter().collect(),
                ..node(name)
            })
        });
        Self {
            f,
            daemons: daemons.to_vec(),
            cores: BTreeMap::new(),
            placement: place::Settings::default(),
            horizon: Horizon::Now,
            planner,
            scorer,
        }
    }

    pub fn deploy(&mut self, template: &Template, cores: f32, nodes: &[&str]) {
        self.cores.extend(
            deploy(&mut self.f, template, nodes)
                .into_iter()
                .map(|id| (id, cores)),
        );
    }

    pub fn sample(&mut self) {
        let cluster = &self.f.cluster;
        let on = |node| {
            cluster
                .node(self.f.id(node))
                .pods()
                .iter()
                .map(|id| self.cores[id])
                .sum::<f32>()
        };
        let names: Vec<_> = self
            .cores
            .keys()
            .map(|&id| cluster.pod(id).spec().name.name().to_owned())
            .collect();
        let pods = names
            .iter()
            .map(String::as_str)
            .zip(self.cores.values().copied());
        let readings: Vec<_> = self
            .daemons
            .iter()
            .map(|&(node, cores)| (node, cores + on(node)))
            .chain(pods)
            .collect();
        self.f.sample(&readings);
    }

    pub fn plan(&mut self, gate: &Gate) -> RebalancePlan {
        let cluster = &mut self.f.cluster;
        cluster.set_spare(&pack::spare_nodes(cluster, gate, &self.placement, true));
        (self.planner).plan(
            cluster,
            gate,
            &mut self.scorer,
            &self.placement,
            self.horizon,
        )
    }

    /// Takes a sample and plans on it, under the shipped rules but for `sustain` and what `change` does.
    pub fn plan_at_once(&mut self, change: impl FnOnce(&mut Gate)) -> RebalancePlan {
        self.sample();
        let mut gate = open_gate(&self.f);
        gate.settings.sustain = Duration::ZERO;
        change(&mut gate);
        self.plan(&gate)
    }

    pub fn edit_nodes(&mut self, names: &[&str], edit: impl Fn(&mut NodeSpec)) {
        for name in names {
            let mut spec = self.f.cluster.node(self.f.id(name)).spec().clone();
            edit(&mut spec);
            self.f.cluster.apply_node(spec);
        }
    }

    pub fn label(&mut self, names: &[&str], key: &str, value: &str) {
        self.edit_nodes(names, |spec| {
            let labels = spec.labels.iter().cloned();
            spec.labels = labels.chain([(key.into(), value.into())]).collect();
        });
    }

    /// Samples and plans every 15 s. Returns the first plan with a move, or else the last.
    pub fn watch(&mut self, seconds: u64) -> RebalancePlan {
        for _ in 1..seconds / 15 {
            self.sample();
            let plan = self.plan(&open_gate(&self.f));
            if !plan.moves.is_empty() {
                return plan;
            }
        }
        self.sample();
        self.plan(&open_gate(&self.f))
    }

    pub fn moved(&self, plan: &RebalancePlan) -> Vec<String> {
        let cluster = &self.f.cluster;
        let describe = |pod: PodId, target: NodeId| {
            format!(
                "{}>{}",
                cluster.pod(pod).spec().template.workload.name.name(),
                cluster.node(target).spec().name
            )
        };
        plan.moves
            .iter()
            .map(|each| describe(each.pod, each.target))
            .collect()
    }
}
