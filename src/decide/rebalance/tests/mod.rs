//! What the tests of the rebalancer share.

mod coverage;
mod fit;
mod gate;
mod migration;
mod plan;
mod pools;
mod relief;
mod scene;

use super::gate::Gate;
use super::settings::Settings;
use crate::cluster::fixture::{Fixture, pod, template};
use crate::cluster::{PodId, RolloutStatus, Template, Uid};

/// A template that the gate has nothing against.
fn movable(workload: &str, millicores: u64) -> Template {
    let mut template = template(workload, millicores);
    template.mobility.scheduler = "default-scheduler".into();
    template.mobility.controller = Some(Uid(workload.into()));
    template
}

fn open_gate(f: &Fixture) -> Gate {
    Gate::new(
        Settings::default(),
        ["default-scheduler".into()].into(),
        f.now,
    )
}

/// Runs a settled workload with one replica on each of `nodes`, named `web-0`, `web-1` and so on.
fn deploy(f: &mut Fixture, template: &Template, nodes: &[&str]) -> Vec<PodId> {
    let rollout = RolloutStatus {
        settled: true,
        pinned: false,
        may_overlap: true,
        ..RolloutStatus::default()
    };
    f.cluster
        .catalog
        .rollouts
        .insert(template.workload.clone(), rollout);
    let name = template.workload.name.name();
    nodes
        .iter()
        .enumerate()
        .map(|(index, node)| f.run(pod(&format!("{name}-{index}"), template), node))
        .collect()
}
