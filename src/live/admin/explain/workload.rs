//! Where a workload's pods may run, whether they may move, and what it would take.

use std::fmt::Write;

use anyhow::Result;

use super::Explainer;
use super::pod::one_line;
use crate::cluster::{ObjectName, PodId, WorkloadKey};
use crate::decide::rebalance::coverage::WhatIf;
use crate::live::admin::format::percent;
use crate::live::admin::pre_stop::REMEDY;

impl Explainer {
    /// Explains every workload of this name, whatever its kind. Returns whether there is one.
    pub(super) fn workloads(&mut self, name: &ObjectName) -> Result<bool> {
        let pods = self.cluster.pods_by_workload();
        let pods = pods.map(|(id, pod)| (pod.spec().template.workload.clone(), id));
        let pods = Vec::from_iter(pods.filter(|(workload, _)| workload.name == *name));
        for (index, replicas) in pods.chunk_by(|a, b| a.0 == b.0).enumerate() {
            self.text += if index == 0 { "" } else { "\n" };
            self.workload(&replicas[0].0, replicas.iter().map(|it| it.1).collect())?;
        }
        Ok(!pods.is_empty())
    }

    fn workload(&mut self, key: &WorkloadKey, pods: Vec<PodId>) -> Result<()> {
        let cluster = &self.cluster;
        let first = cluster.pod(pods[0]).spec();
        let pool = cluster.pool_of(&first.template);
        let mut text = format!(
            "{} has {} pods. Its constraints allow {} of {} nodes, whose CPU use is {}.\n",
            one_line(&key.to_string()),
            pods.len(),
            pool.nodes().len(),
            cluster.nodes().count(),
            percent(pool.totals.utilization())
        );

        let mut what_if = WhatIf::new(cluster, &self.gate);
        let mut obstacles = Vec::from_iter(
            pods.iter()
                .filter_map(|&id| what_if.obstacle(cluster.pod(id))),
        );
        writeln!(
            text,
            "Migration: {} of them can move.",
            pods.len() - obstacles.len()
        )?;
        obstacles.sort_by_key(|it| it.refusal);
        for alike in obstacles.chunk_by(|a, b| a == b) {
            let (count, refusal) = (alike.len(), alike[0].refusal);
            write!(
                text,
                "{count} cannot, because {refusal} ({}).",
                refusal.name()
            )?;
            match alike[0].remedy() {
                Some(remedy) => writeln!(text, " That takes {remedy}.")?,
                None => writeln!(text)?,
            }
        }
        if let Some(service) = self.services.at_risk_from(first) {
            writeln!(
                text,
                "Shutdown: it has no preStop, so it may lose requests of the Service {service} as a pod stops; {REMEDY}."
            )?;
        }
        writeln!(text)?;
        self.busiest_pods(pods, &mut text)?;
        self.text += &text;
        self.moves(|migration| {
            migration
                .plan()
                .is_some_and(|plan| migration.workload(plan) == *key)
        })
    }
}
