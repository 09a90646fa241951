//! The three verbs that kube-scheduler calls.

mod bind;
mod decision;
mod http;
mod protocol;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};

pub use self::bind::DECISION;
use self::decision::Decision;
use self::http::Refusal;
use self::protocol::{HostPriority, Request};
use super::convert;
use super::state::{State, now};
use crate::cluster::{Cluster, NodeId, PodSpec, Timestamp, Uid};
use crate::decide::place::{self, Offer, Ranking};
use crate::decide::rebalance::steer;
use crate::decide::value::{Policy, Valuer};

/// Bind may never come: the scheduler can be set up without that verb.
const DECISIONS_LAST: Duration = Duration::from_secs(60);

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8888).into(),
        }
    }
}

pub struct Extender {
    state: Arc<State>,
    client: kube::Client,
    placement: place::Settings,
    valuer: Mutex<Valuer>,
    decisions: Mutex<FxHashMap<Uid, Decision>>,
}

/// The offered nodes that the watch knows. One that it does not know yet passes, and scores nothing.
struct Known {
    nodes: Vec<NodeId>,
    /// Where each stands in the request.
    positions: Vec<usize>,
    offered: usize,
    /// Whether the others are ruled out, because the pod is a moved one's replacement.
    steered: bool,
}

impl Known {
    fn new(cluster: &Cluster, request: &Request) -> Self {
        let (positions, nodes) = request
            .names()
            .enumerate()
            .filter_map(|(position, name)| Some((position, cluster.node_id(name)?)))
            .unzip();
        Self {
            nodes,
            positions,
            offered: request.names().count(),
            steered: false,
        }
    }

    fn keep(&mut self, allowed: &[bool]) {
        self.steered = allowed.contains(&false);
        let kept = self
            .positions
            .iter()
            .zip(&self.nodes)
            .zip(allowed)
            .filter(|(_, allowed)| **allowed);
        (self.positions, self.nodes) = kept.map(|((&position, &node), _)| (position, node)).unzip();
    }

    /// One answer for each offered node, from one for each known node.
    fn in_request_order<T: Clone>(
        &self,
        answers: impl IntoIterator<Item = T>,
        others: T,
    ) -> Vec<T> {
        let mut all = vec![others; self.offered];
        for (&position, answer) in self.positions.iter().zip(answers) {
            all[position] = answer;
        }
        all
    }
}

impl Extender {
    pub fn new(
        state: Arc<State>,
        client: kube::Client,
        valuer: Valuer,
        placement: place::Settings,
    ) -> Self {
        Self {
            state,
            client,
            placement,
            valuer: Mutex::new(valuer),
            decisions: Mutex::default(),
        }
    }

    pub fn forget_old_decisions(&self, now: Timestamp) {
        self.decisions
            .lock()
            .retain(|_, decision| now.since(decision.at) < DECISIONS_LAST);
    }

    fn filter(&self, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        let (request, pod) = parse(body)?;
        let reasons = self.consider(&request, &pod, |cluster, known, now| {
            let verdicts = self.offer(cluster, &pod, &known.nodes, now).filter();
            // With one node left the scheduler skips prioritize, so the pod has to be counted here.
            let mut kept = known
                .nodes
                .iter()
                .zip(&verdicts)
                .filter(|(_, verdict)| verdict.is_none());
            if let (Some((&only, _)), None) = (kept.next(), kept.next())
                && (known.steered || known.nodes.len() == known.offered)
            {
                self.decide(cluster, &pod, &[only], now);
            }
            let others = known
                .steered
                .then(|| "trimtab is moving this pod to another node".to_owned());
            known.in_request_order(
                verdicts
                    .iter()
                    .map(|verdict| verdict.map(|overload| overload.to_string())),
                others,
            )
        });
        to_json(&request.filtered(&reasons))
    }

    fn prioritize(&self, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        let (request, pod) = parse(body)?;
        let scores = self.consider(&request, &pod, |cluster, known, now| {
            // Without metrics there are no scores, but the way for a moved pod is still known.
            let unranked = std::iter::repeat(if known.steered { place::TOP_SCORE } else { 0 });
            known.in_request_order(
                self.decide(cluster, &pod, &known.nodes, now)
                    .into_iter()
                    .chain(unranked),
                0,
            )
        });
        let hosts = request.names().zip(scores);
        to_json(
            &hosts
                .map(|(host, score)| HostPriority { host, score })
                .collect::<Vec<_>>(),
        )
    }

    /// Has `answer` judge the nodes that are in the running. While paused, every node gets the neutral answer.
    fn consider<T: Clone + Default>(
        &self,
        request: &Request,
        pod: &PodSpec,
        answer: impl FnOnce(&mut Cluster, &Known, Timestamp) -> Vec<T>,
    ) -> Vec<T> {
        let migration = self.state.asked_about(pod);
        if self.state.control.lock().paused {
            return vec![T::default(); request.names().count()];
        }
        let now = now();
        let mut cluster = self.state.cluster();
        // A pod on its second attempt must not be counted against itself.
        cluster.release(&pod.uid, now);
        let mut known = Known::new(&cluster, request);
        if let Some(plan) = migration.as_ref().and_then(|migration| migration.plan()) {
            let [source, target] = [&plan.source, &plan.target].map(|name| cluster.node_id(name));
            let allowed = steer::narrow(
                &self.offer(&cluster, pod, &known.nodes, now),
                pod,
                source,
                target,
            );
            known.keep(&allowed);
        }
        answer(&mut cluster, &known, now)
    }

    /// Scores the nodes, and counts the pod on the likely winner. No scores means no opinion.
    fn decide(
        &self,
        cluster: &mut Cluster,
        pod: &PodSpec,
        nodes: &[NodeId],
        now: Timestamp,
    ) -> Vec<u8> {
        let ranking = self
            .offer(cluster, pod, nodes, now)
            .rank(&mut self.valuer.lock());
        count(ranking.as_ref());
        let Some(ranking) = ranking else {
            return Vec::new();
        };
        debug!(pod = %pod.name, best = &*cluster.node(ranking.best).spec().name, offered = nodes.len(), "ranked");
        cluster.guess(pod, ranking.best, now);
        let scores = ranking
            .candidates
            .iter()
            .map(|candidate| candidate.score)
            .collect();
        self.decisions
            .lock()
            .insert(pod.uid.clone(), Decision::new(ranking, now));
        scores
    }

    fn offer<'a>(
        &'a self,
        cluster: &'a Cluster,
        pod: &'a PodSpec,
        nodes: &'a [NodeId],
        now: Timestamp,
    ) -> Offer<'a> {
        Offer {
            cluster,
            settings: &self.placement,
            pod: &pod.template,
            nodes,
            now,
        }
    }
}

fn count(ranking: Option<&Ranking>) {
    let policy = ranking.map(|ranking| &ranking.policy);
    counter!("trimtab_decisions_total", "policy" => policy.map_or("none", decision::policy_name))
        .increment(1);
    let reason = match policy {
        Some(Policy::Learned) => return,
        Some(Policy::Analytic) => "no_model",
        Some(Policy::Fallback(cause)) => {
            warn!(cause, "the model failed; ranked by the analytic policy");
            "model_error"
        }
        None => "no_metrics",
    };
    counter!("trimtab_fallbacks_total", "reason" => reason).increment(1);
}

fn parse(body: &[u8]) -> Result<(Request<'_>, PodSpec), Refusal> {
    let request = Request::parse(body).map_err(Refusal::Malformed)?;
    let pod = convert::pod(&request.pod).map_err(Refusal::Failed)?;
    Ok((request, pod))
}

fn to_json(reply: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(reply).map_err(|cause| Refusal::Failed(cause.into()))
}
