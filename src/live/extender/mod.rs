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

use self::decision::Decision;
use self::http::Refusal;
use self::protocol::{HostPriority, Request};
use super::convert;
use super::state::{State, now};
use crate::cluster::{Cluster, NodeId, PodSpec, Timestamp, Uid};
use crate::decide::place::{self, Offer, Ranking};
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
        }
    }

    /// One answer for each offered node, from one for each known node.
    fn in_request_order<T: Clone + Default>(&self, answers: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut all = vec![T::default(); self.offered];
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
        let now = now();
        let mut cluster = self.state.cluster();
        // A pod on its second attempt must not be counted against itself.
        cluster.release(&pod.uid, now);
        let known = Known::new(&cluster, &request);
        let verdicts = self.offer(&cluster, &pod, &known.nodes, now).filter();

        // With one node left the scheduler skips prioritize, so the pod has to be counted here.
        let mut kept = known
            .nodes
            .iter()
            .zip(&verdicts)
            .filter(|(_, verdict)| verdict.is_none());
        if let (Some((&only, _)), None) = (kept.next(), kept.next())
            && known.nodes.len() == known.offered
        {
            self.decide(&mut cluster, &pod, &[only], now);
        }
        drop(cluster);
        let reasons = known.in_request_order(
            verdicts
                .iter()
                .map(|verdict| verdict.map(|overload| overload.to_string())),
        );
        to_json(&request.filtered(&reasons))
    }

    fn prioritize(&self, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        let (request, pod) = parse(body)?;
        let now = now();
        let mut cluster = self.state.cluster();
        cluster.release(&pod.uid, now);
        let known = Known::new(&cluster, &request);
        let scores = known.in_request_order(self.decide(&mut cluster, &pod, &known.nodes, now));
        drop(cluster);
        to_json(
            &request
                .names()
                .zip(scores)
                .map(|(host, score)| HostPriority { host, score })
                .collect::<Vec<_>>(),
        )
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
