//! Why a pod is where it is, and where it would go now.

use std::fmt::Write;

use anyhow::Result;

use super::Explainer;
use crate::cluster::{Basis, PodId, PodSpec, Usage};
use crate::decide::place::{Candidate, Offer};
use crate::decide::price::{self, Company};
use crate::decide::rebalance::fit::{Fit, repellers};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::value::{Surroundings, Valuer};
use crate::live::insight::{amounts, percent};

const NODES_SHOWN: usize = 10;

impl Explainer {
    pub(super) fn pod(&mut self, spec: &PodSpec, decision: Option<&String>) -> Result<()> {
        let (template, id) = (&spec.template, self.cluster.pod_id(&spec.uid));
        let home = id.map_or("no node".to_owned(), |id| {
            self.name(self.cluster.pod(id).node()).to_owned()
        });
        let (workload, tier) = (
            one_line(&template.workload.to_string()),
            template.mobility.tier,
        );
        writeln!(
            self.text,
            "Pod {} of {workload}, tier {tier:?}, is on {home}.\n\n\tCPU\tmemory",
            spec.name
        )?;
        writeln!(self.text, "requests\t{}", amounts(template.requests.into()))?;
        if let Some(pod) = id
            .map(|id| self.cluster.pod(id))
            .filter(|pod| pod.is_measured())
        {
            let load = self.cluster.load_of(pod);
            writeln!(
                self.text,
                "uses\t{}\npeak\t{}",
                amounts(load.usage()),
                amounts(Usage {
                    cpu: load.peak,
                    memory: load.memory_peak
                })
            )?;
        }
        let expected = self.cluster.expected_use(template);
        let basis = match expected.basis {
            Basis::Workload => "from its workload's pods",
            Basis::Request => "from its requests",
            Basis::Default => "by default",
        };
        writeln!(
            self.text,
            "expected\t{}\t{basis}\n",
            amounts(expected.profile.usage())
        )?;

        let placed = match decision {
            _ if !self
                .insight
                .config
                .extender
                .scope()
                .covers(&self.cluster.catalog, spec) =>
            {
                "left to the scheduler: it or its namespace has opted out, or is not selected"
                    .into()
            }
            Some(decision) => one_line(decision),
            None if id.is_some() => "not bound by trimtab".into(),
            None => "none yet".into(),
        };
        writeln!(self.text, "Placement: {placed}")?;
        if let Some(id) = id {
            writeln!(self.text, "Migration: {}", self.prospect(id))?;
        }
        self.moves(|migration| {
            migration.plan().map_or(
                migration.spec.pod_name == spec.name.name()
                    && migration.namespace_name() == spec.name.namespace(),
                |plan| migration.workload(plan) == template.workload,
            )
        })?;
        self.ranking(spec, id)
    }

    /// The nodes as they would rank if the pod were placed anew.
    fn ranking(&mut self, spec: &PodSpec, id: Option<PodId>) -> Result<()> {
        let (now, template, settings) = (
            self.gate.now,
            &*spec.template,
            &self.insight.config.placement,
        );
        let home = id.map(|id| self.cluster.pod(id).node());
        let nodes: Vec<_> = {
            let cluster = &self.cluster;
            let fit = id.and_then(|id| {
                Fit::new(
                    cluster,
                    cluster.pod(id),
                    Strategy::Evict,
                    &repellers(cluster).collect::<Vec<_>>(),
                )
                .ok()
            });
            let open = cluster.nodes().filter(|&(id, node)| match &fit {
                _ if Some(id) == home => true,
                Some(fit) => fit.check(id).is_ok(),
                None => {
                    node.spec().schedulable
                        && (node.requested() + template.requests).fits_in(node.spec().allocatable)
                        && template.rules.selects(node.spec())
                        && template.rules.may_run_despite_taints(node.spec())
                }
            });
            open.map(|(id, _)| id).collect()
        };
        self.cluster.remove_pod(&spec.uid, now);
        let cluster = &self.cluster;
        let offer = Offer {
            cluster,
            settings,
            pod: template,
            nodes: &nodes,
            now,
        };
        let mut valuer = self.insight.valuer.lock();
        let (Some(ranking), Some(analytic), Some(surroundings)) = (
            offer.rank(&mut valuer),
            offer.rank(&mut Valuer::analytic()),
            Surroundings::of(cluster, now),
        ) else {
            return Ok(writeln!(
                self.text,
                "\nNo node with fresh metrics can take it, so trimtab has no opinion."
            )?);
        };

        let (peers, full_load) = (
            cluster.peers(template),
            price::cost_of_full_load(&ranking.expected.profile, &surroundings),
        );
        let company = Company::new(
            cluster,
            template,
            &peers,
            full_load,
            &valuer.weights(),
            settings,
        );
        let causes = |(learned, plain): (&Candidate, &Candidate)| {
            let (all, peers) = (company.cost(learned.node), company.remoteness(learned.node));
            (
                *learned,
                [-plain.q - all, plain.q - learned.q, peers, all - peers]
                    .map(|cost| 100.0 * cost / full_load),
            )
        };
        let mut rows: Vec<_> = ranking
            .candidates
            .iter()
            .zip(&analytic.candidates)
            .map(causes)
            .collect();
        rows.sort_by(|a, b| b.0.score.cmp(&a.0.score).then(b.0.q.total_cmp(&a.0.q)));

        writeln!(
            self.text,
            "\nIf it were placed now, on one of {} nodes that can take it. The last four columns say what puts a node",
            rows.len()
        )?;
        writeln!(
            self.text,
            "behind the first, in points of CPU use.\n\nnode\tscore\tCPU\tmemory\tload\tmodel\tpeers\treplicas"
        )?;
        for (_, (candidate, costs)) in rows
            .iter()
            .enumerate()
            .filter(|(rank, row)| *rank < NODES_SHOWN || Some(row.0.node) == home)
        {
            let name = &cluster.node(candidate.node).spec().name;
            write!(
                self.text,
                "{name}\t{}\t{}\t{}",
                candidate.score,
                percent(candidate.cpu),
                percent(candidate.memory)
            )?;
            costs
                .iter()
                .zip(rows[0].1)
                .try_for_each(|(cost, first)| write!(self.text, "\t{:+.1}", cost - first))?;
            let notes = [
                (Some(candidate.node) == home, "here now"),
                (!candidate.measured, "no metrics"),
                (candidate.overloaded, "past a ceiling"),
                (!candidate.favourite, "less preferred"),
            ];
            writeln!(
                self.text,
                "\t{}",
                notes
                    .iter()
                    .filter(|note| note.0)
                    .map(|note| note.1)
                    .collect::<Vec<_>>()
                    .join(", ")
            )?;
        }
        Ok(())
    }
}

/// For text that a pod's author wrote, which could otherwise fake rows or steer a terminal.
fn one_line(text: &str) -> String {
    text.chars()
        .take(300)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
