//! Why a pod is where it is, and what makes a node as it is, as text with tab-separated columns.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::{Api, ResourceExt};

use super::{Insight, ago, amounts, forecast, percent};
use crate::cluster::{Basis, Cluster, NodeId, Pod, PodId, PodSpec, Usage};
use crate::decide::place::{Candidate, Offer};
use crate::decide::price::{self, Company};
use crate::decide::rebalance::fit::{Fit, repellers};
use crate::decide::rebalance::gate::{Gate, Strategy};
use crate::decide::rebalance::quote::Appraiser;
use crate::decide::value::{NodeState, Surroundings, Valuer};
use crate::live::extender::DECISION;
use crate::live::migration::{Plan, PodMigration};
use crate::live::rebalancer::Mode;
use crate::live::{convert, within_deadline};

const NODES_SHOWN: usize = 10;
const PODS_SHOWN: usize = 25;
const MOVES_SHOWN: usize = 5;

/// Works on a copy of the cluster, which it may change to ask "what if".
struct Explainer {
    insight: Arc<Insight>,
    cluster: Cluster,
    gate: Gate,
    text: String,
}

impl Insight {
    /// `None` if there is no such pod.
    pub async fn explain_pod(
        self: Arc<Self>,
        namespace: String,
        name: String,
    ) -> Result<Option<String>> {
        if !convert::is_object_name(&namespace) || !convert::is_object_name(&name) {
            return Ok(None);
        }
        // Pods that wait for a node are not kept, and neither are annotations.
        let pods = Api::<ApiPod>::namespaced(self.client.clone(), &namespace);
        let Some(pod) = within_deadline(async { Ok(pods.get_opt(&name).await?) }).await? else {
            return Ok(None);
        };
        if pod
            .status
            .as_ref()
            .is_some_and(|status| matches!(convert::text(&status.phase), "Succeeded" | "Failed"))
        {
            return Ok(None);
        }
        let spec = convert::pod(&pod)?;
        self.explain(move |explainer| {
            explainer
                .pod(&spec, pod.annotations().get(DECISION))
                .map(|()| true)
        })
        .await
    }

    pub async fn explain_node(self: Arc<Self>, name: String) -> Result<Option<String>> {
        if self.state.cluster().node_id(&name).is_none() {
            return Ok(None);
        }
        self.explain(move |explainer| {
            explainer
                .cluster
                .node_id(&name)
                .map_or(Ok(false), |id| explainer.node(id).map(|()| true))
        })
        .await
    }

    async fn explain(
        self: Arc<Self>,
        write: impl FnOnce(&mut Explainer) -> Result<bool> + Send + 'static,
    ) -> Result<Option<String>> {
        let gate = within_deadline(self.rebalancer.current_gate()).await?;
        let cluster = self.state.snapshot();
        let mut explainer = Explainer {
            insight: self,
            cluster,
            gate,
            text: String::new(),
        };
        tokio::task::spawn_blocking(move || Ok(write(&mut explainer)?.then_some(explainer.text)))
            .await?
    }
}

impl Explainer {
    fn name(&self, node: NodeId) -> &str {
        &self.cluster.node(node).spec().name
    }

    fn pod(&mut self, spec: &PodSpec, decision: Option<&String>) -> Result<()> {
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
        self.moves(|migration, plan| {
            plan.map_or(
                migration.spec.pod_name == spec.name.name()
                    && migration.namespace_name() == spec.name.namespace(),
                |plan| migration.workload(plan) == template.workload,
            )
        })?;
        self.ranking(spec, id)
    }

    /// Whether a pod would move now, and why.
    fn prospect(&self, id: PodId) -> String {
        let config = &self.insight.config;
        if config.rebalancer.mode == Mode::Off {
            return "stays, because the rebalancer is off".into();
        }
        let mut valuer = self.insight.valuer.lock();
        let quoted =
            self.gate
                .admit(&self.cluster, self.cluster.pod(id), None)
                .and_then(|strategy| {
                    Appraiser::new(&self.cluster, &mut valuer, &config.placement, self.gate.now)?
                        .quote(&self.cluster, &self.gate, id, strategy, None)
                });
        match quoted {
            Err(refusal) => format!("stays, because {refusal} ({})", refusal.name()),
            Ok(best) => {
                let figures = format!(
                    "{} would gain {:.2} against a cost of {:.2}",
                    self.name(best.target),
                    best.gain,
                    best.cost
                );
                match (best.profit() > 0.0, config.rebalancer.mode) {
                    (false, _) => format!("stays, because a move to {figures}"),
                    (true, Mode::Active) => format!("moves if this lasts: {figures}"),
                    (true, _) => format!("would move, but this is a dry run: {figures}"),
                }
            }
        }
    }

    fn moves(&mut self, concerns: impl Fn(&PodMigration, Option<&Plan>) -> bool) -> Result<()> {
        let mut moves: Vec<_> = self
            .insight
            .state
            .steering
            .lock()
            .migrations()
            .filter(|each| concerns(each, each.plan()))
            .cloned()
            .collect();
        moves.sort_by_key(|migration| std::cmp::Reverse(migration.phase_since()));
        if !moves.is_empty() {
            writeln!(self.text, "\nPodMigration\twhen\tfrom\tto\tphase\treason")?;
        }
        for migration in moves.iter().take(MOVES_SHOWN) {
            let (from, to) = migration
                .plan()
                .map_or(("-", "-"), |plan| (&plan.source, &plan.target));
            let when = ago(
                migration.phase_since().unwrap_or(self.gate.now),
                self.gate.now,
            );
            writeln!(
                self.text,
                "{}\t{when}\t{from}\t{to}\t{:?}\t{}",
                migration.name(),
                migration.phase(),
                migration.reason()
            )?;
        }
        Ok(())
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

    fn node(&mut self, id: NodeId) -> Result<()> {
        let (cluster, now) = (&self.cluster, self.gate.now);
        let (node, state) = (
            cluster.node(id),
            NodeState::of(cluster, cluster.node(id), now),
        );
        let (name, allocatable, requested) = (
            node.spec().name.clone(),
            Usage::from(node.spec().allocatable),
            Usage::from(node.requested()),
        );
        let hotter = cluster
            .nodes()
            .filter(|(_, other)| NodeState::of(cluster, other, now).cpu() > state.cpu())
            .count();
        let mut text = match node.sampled_at().filter(|_| cluster.is_measured(node, now)) {
            Some(at) => format!("Node {name} was measured {}.", ago(at, now)),
            None => format!("Node {name} has no fresh metrics, so its use is assumed."),
        };
        writeln!(
            text,
            " By CPU use it is number {} of {}; the mean is {}.",
            hotter + 1,
            cluster.nodes().count(),
            percent(cluster.totals().utilization())
        )?;
        if let Some(overload) = self.insight.config.placement.overload(&state) {
            writeln!(text, "New pods avoid it: {overload}.")?;
        }
        writeln!(
            text,
            "\n\tCPU\tmemory\nrequested\t{}\t{}",
            percent(requested.cpu / allocatable.cpu),
            percent(requested.memory / allocatable.memory)
        )?;
        writeln!(
            text,
            "used\t{}\t{}",
            percent(state.cpu()),
            percent(state.memory())
        )?;
        let means = [
            ("last hour", state.load.mean_1h),
            ("last day", state.load.mean_1d()),
        ]
        .map(|(label, cores)| (label, cores / state.capacity.cpu));
        for (label, share) in means
            .into_iter()
            .chain([("in an hour", forecast(node, now))])
        {
            writeln!(text, "{label}\t{}\t-", percent(share))?;
        }

        let cores = |pod: &Pod| cluster.load_of(pod).latest;
        let mut pods = node.pods().to_vec();
        pods.sort_by(|&a, &b| cores(cluster.pod(b)).total_cmp(&cores(cluster.pod(a))));
        writeln!(
            text,
            "\nThe busiest of its {} pods:\n\npod\tuses\t\trequests\t\tmigration",
            pods.len()
        )?;
        for &id in pods.iter().take(PODS_SHOWN) {
            let pod = cluster.pod(id);
            let (uses, requests) = (
                amounts(cluster.load_of(pod).usage()),
                amounts(pod.spec().template.requests.into()),
            );
            writeln!(
                text,
                "{}\t{uses}\t{requests}\t{}",
                pod.spec().name,
                self.prospect(id)
            )?;
        }
        self.text = text;
        self.moves(|_, plan| {
            plan.is_some_and(|plan| *plan.source == *name || *plan.target == *name)
        })
    }
}

/// For text that a pod's author wrote, which could otherwise fake rows or steer a terminal.
fn one_line(text: &str) -> String {
    text.chars()
        .take(300)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
