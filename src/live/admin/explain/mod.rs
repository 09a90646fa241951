//! Explanations of pods, workloads and nodes, as text with tab-separated columns.

mod backoff;
mod node;
mod pod;
mod ranking;
mod workload;

use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::{Api, ResourceExt};

use self::pod::one_line;
use super::diagnostics::Diagnostics;
use super::format::{ago, amounts};
use super::pre_stop::Services;
use crate::cluster::is_object_name;
use crate::cluster::{Cluster, NodeId, ObjectName, PodId, PodSpec};
use crate::decide::rebalance::coverage::WhatIf;
use crate::decide::rebalance::evaluator::{Evaluator, Move};
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::migration::Phase;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::names::DECISION;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::convert;
use crate::live::rebalancer::Mode;
use crate::live::runtime::object::text;
use crate::live::runtime::within_deadline;

const MOVES_SHOWN: usize = 5;
const PODS_SHOWN: usize = 25;

/// Works on a copy of the cluster, which it may change to ask "what if".
struct Explainer {
    diagnostics: Arc<Diagnostics>,
    cluster: Cluster,
    gate: Gate,
    services: Services,
    text: String,
}

impl Diagnostics {
    /// `None` if there is no such pod.
    pub async fn explain_pod(
        self: Arc<Self>,
        namespace: String,
        name: String,
    ) -> Result<Option<String>> {
        if !is_object_name(&namespace) || !is_object_name(&name) {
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
            .is_some_and(|status| matches!(text(&status.phase), "Succeeded" | "Failed"))
        {
            return Ok(None);
        }
        let spec = convert::pod(&pod)?;
        self.explain(Some(&namespace), move |explainer| {
            explainer
                .pod(&spec, pod.annotations().get(DECISION))
                .map(|()| true)
        })
        .await
    }

    pub async fn explain_workload(
        self: Arc<Self>,
        namespace: String,
        name: String,
    ) -> Result<Option<String>> {
        if !is_object_name(&namespace) {
            return Ok(None);
        }
        let name = ObjectName::new(&namespace, &name);
        self.explain(Some(&namespace), move |explainer| {
            explainer.workloads(&name)
        })
        .await
    }

    pub async fn explain_node(self: Arc<Self>, name: String) -> Result<Option<String>> {
        if self.index.cluster.lock().node_id(&name).is_none() {
            return Ok(None);
        }
        self.explain(None, move |explainer| {
            explainer
                .cluster
                .node_id(&name)
                .map_or(Ok(false), |id| explainer.node(id).map(|()| true))
        })
        .await
    }

    async fn explain(
        self: Arc<Self>,
        namespace: Option<&str>,
        write: impl FnOnce(&mut Explainer) -> Result<bool> + Send + 'static,
    ) -> Result<Option<String>> {
        let gate = within_deadline(self.rebalancer.current_gate()).await?;
        // The rest is worth reading without them, and `doctor` says why they cannot be listed.
        let services = match self.setup.rebalancer {
            Mode::Off => None,
            _ => Services::list(&self.client, namespace).await.ok(),
        };
        let cluster = self.index.cluster.snapshot();
        let mut explainer = Explainer {
            diagnostics: self,
            cluster,
            gate,
            services: services.unwrap_or_default(),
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

    /// Whether a pod would move now, and why.
    fn move_outlook(&self, id: PodId) -> String {
        let setup = &self.diagnostics.setup;
        if setup.rebalancer == Mode::Off {
            return "stays, because the rebalancer is off".into();
        }
        if let Some(part) = self.part_in_a_move(self.cluster.pod(id).spec()) {
            return part;
        }
        match self.best_move(id) {
            Err(refusal) => {
                let obstacle = WhatIf::new(&self.cluster, &self.gate).obstacle(self.cluster.pod(id));
                let remedy = obstacle.and_then(|it| it.remedy());
                let remedy = remedy.map(|it| format!("; a move takes {it}")).unwrap_or_default();
                format!("stays, because {refusal}{remedy} ({})", refusal.name())
            }
            Ok(best) if setup.rules.only_overloaded && !best.purpose.is_urgent() => {
                "stays, because its node is not near a ceiling, and rebalancer.onlyOverloaded is set".into()
            }
            Ok(best) => {
                let mut figures = format!(
                    "{} would gain {:.2} against a cost of {:.2}",
                    self.name(best.target),
                    best.gain,
                    best.cost
                );
                for step in &best.clearing {
                    figures += &format!(", once {} has made room", self.cluster.pod(step.pod).spec().name);
                }
                match (best.profit() > 0.0, setup.rebalancer) {
                    (false, _) => format!("stays, because a move to {figures}"),
                    (true, Mode::Active) => format!("moves if this lasts: {figures}"),
                    (true, _) => format!("would move, but this is a dry run: {figures}"),
                }
            }
        }
    }

    fn best_move(&self, id: PodId) -> Result<Move, Refusal> {
        let (cluster, gate, diagnostics) = (&self.cluster, &self.gate, &self.diagnostics);
        let strategy = gate.admit(cluster, cluster.pod(id), None)?;
        let mut scorer = diagnostics.models.for_explain.lock();
        let mut evaluator =
            Evaluator::new(cluster, &mut scorer, &diagnostics.setup.placement, gate.now);
        let direct = evaluator.best_move(cluster, gate, id, strategy, None);
        if direct.as_ref().is_ok_and(|it| it.profit() > 0.0) {
            return direct;
        }
        let unhindered = gate.without_caps();
        let chain = evaluator
            .full_targets(cluster, &unhindered, id, strategy)
            .and_then(|targets| {
                evaluator.best_chain(&mut cluster.clone(), &unhindered, id, strategy, targets)
            });
        chain.filter(|it| it.profit() > 0.0).map_or(direct, Ok)
    }

    fn busiest_pods(&self, mut pods: Vec<PodId>, text: &mut String) -> Result<()> {
        let cluster = &self.cluster;
        let load = |id| cluster.load_of(cluster.pod(id));
        pods.sort_by(|&a, &b| load(b).latest.total_cmp(&load(a).latest));
        let count = pods.len();
        writeln!(
            text,
            "The busiest of its {count} pods:\n\npod\tuses\t\trequests\t\tmigration"
        )?;
        for id in pods.into_iter().take(PODS_SHOWN) {
            let pod = cluster.pod(id).spec();
            let (uses, requests) = (
                amounts(load(id).usage()),
                amounts(pod.template.requests.into()),
            );
            writeln!(
                text,
                "{}\t{uses}\t{requests}\t{}",
                pod.name,
                self.move_outlook(id)
            )?;
        }
        Ok(())
    }

    fn part_in_a_move(&self, pod: &PodSpec) -> Option<String> {
        let in_flight = self.diagnostics.index.steering.migrations(|migration| {
            migration.phase().is_in_flight() && migration.namespace_name() == pod.name.namespace()
        });
        in_flight.iter().find_map(|migration| {
            let (plan, phase) = (migration.plan()?, migration.phase());
            let new = migration.replacement();
            if plan.pod() == pod.uid {
                Some(match phase {
                    Phase::RollingBack => "stays, because its move is being undone".to_owned(),
                    _ => format!("is moving to {} ({phase:?})", one_line(&plan.target)),
                })
            } else if new.is_some_and(|new| new.name == pod.name.name()) {
                let old = one_line(&migration.spec.pod_name);
                Some(format!("replaces {old} ({phase:?})"))
            } else {
                None
            }
        })
    }

    fn moves(&mut self, concerns: impl Fn(&PodMigration) -> bool) -> Result<()> {
        let moves = self.diagnostics.index.steering.migrations(concerns);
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
}
