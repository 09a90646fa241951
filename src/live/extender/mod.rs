//! The three verbs that kube-scheduler calls.

mod bind;
mod decision;
mod http;
mod known;
mod protocol;
mod settings;
mod threads;

use std::collections::VecDeque;

use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use tracing::{debug, warn};

pub use self::decision::Choice;
use self::decision::{Decision, Placement};
use self::http::RequestError;
use self::known::Known;
use self::protocol::Request;
pub use self::settings::{Mode, Settings};
pub use self::threads::Threads;
use crate::cluster::{Cluster, NodeId, PodSpec, Timestamp, Uid};
use crate::decide::place::{self, Ranking, SchedulingRequest};
use crate::decide::rebalance::steer;
use crate::decide::scorer::ScoredBy;
use crate::decide::shortlist::FilterStatus;
use crate::live::index::Index;
use crate::live::index::convert;
use crate::live::index::scope::Scope;
use crate::live::models::SharedScorer;
use crate::live::runtime::clock::now;

/// A ranked pod may never be bound.
const DECISIONS_LAST: Duration = Duration::from_secs(60);

/// The scheduler tries a pod that fitted nowhere again within five minutes.
const RETRIED_WITHIN: Duration = Duration::from_secs(600);
const PLACEMENTS_KEPT: usize = 200;

pub struct Extender {
    index: Index,
    client: kube::Client,
    placement: place::Settings,
    mode: Mode,
    scope: Scope,
    scorer: SharedScorer,
    decisions: Mutex<FxHashMap<Uid, Decision>>,
    /// Unbound pods that filter has given a shortlist, and when it last heard of each.
    shortlisted: Mutex<FxHashMap<Uid, Timestamp>>,
    /// Newest first.
    placements: Mutex<VecDeque<Placement>>,
}

impl Extender {
    pub fn new(
        settings: &Settings,
        mut placement: place::Settings,
        scorer: SharedScorer,
        index: Index,
        client: kube::Client,
    ) -> Self {
        // Shadow mode needs the score of whichever node the scheduler picks.
        if settings.mode == Mode::Shadow {
            placement.shortlist = 0;
        }
        Self {
            index,
            client,
            placement,
            mode: settings.mode,
            scope: settings.scope(),
            scorer,
            decisions: Mutex::default(),
            shortlisted: Mutex::default(),
            placements: Mutex::default(),
        }
    }

    /// Sets each decision against where the watch shows that its pod went.
    pub fn follow_up(&self, now: Timestamp) {
        let (cluster, mut placed) = (self.index.cluster.lock(), Vec::new());
        self.decisions.lock().retain(|uid, decision| {
            let placement = cluster
                .pod_id(uid)
                .map(|id| decision.compare(&cluster, cluster.pod(id)));
            let waiting = placement.is_none() && now.since(decision.at) < DECISIONS_LAST;
            placed.extend(placement);
            waiting
        });
        self.shortlisted
            .lock()
            .retain(|uid, at| cluster.pod_id(uid).is_none() && now.since(*at) < RETRIED_WITHIN);
        drop(cluster);
        placed.sort_by_key(|placement| placement.at);
        let mut placements = self.placements.lock();
        for placement in placed {
            if self.mode == Mode::Shadow {
                counter!("trimtab_shadow_choices_total", "choice" => placement.choice.name())
                    .increment(1);
            }
            placements.push_front(placement);
        }
        placements.truncate(PLACEMENTS_KEPT);
    }

    pub fn recent_placements(&self) -> VecDeque<Placement> {
        self.placements.lock().clone()
    }

    fn filter(&self, body: &[u8]) -> Result<Vec<u8>, RequestError> {
        let (request, pod) = parse(body)?;
        let statuses = self.consider(&request, &pod, |cluster, known, now| {
            let offer = self.offer(cluster, &pod, &known.nodes, now);
            let statuses = self.filter_nodes(offer, &pod.uid);
            // With one node left the scheduler skips prioritize, so the pod has to be counted here.
            let mut kept = known
                .nodes
                .iter()
                .zip(&statuses)
                .filter(|(_, status)| status.passes());
            if let (Some((&only, _)), None) = (kept.next(), kept.next())
                && (known.steered || known.nodes.len() == known.offered)
                && (self.mode == Mode::Active || known.offered == 1)
            {
                self.decide(cluster, &pod, &[only], now);
            }
            let others = if known.steered {
                FilterStatus::SteeredAway
            } else {
                FilterStatus::Passes
            };
            known.in_request_order(statuses, others)
        });
        to_json(&request.filtered(&statuses))
    }

    /// A pod that comes back gets every node, since another extender may have refused its whole shortlist.
    fn filter_nodes(&self, offer: SchedulingRequest, pod: &Uid) -> Vec<FilterStatus> {
        let is_back = self.shortlisted.lock().contains_key(pod);
        let settings = place::Settings {
            shortlist: if is_back { 0 } else { self.placement.shortlist },
            ..self.placement.clone()
        };
        let statuses = SchedulingRequest {
            settings: &settings,
            ..offer
        }
        .filter(&mut self.scorer.lock());
        if is_back || statuses.contains(&FilterStatus::LeftOut) {
            self.shortlisted.lock().insert(pod.clone(), offer.now);
        }
        statuses
    }

    fn prioritize(&self, body: &[u8]) -> Result<Vec<u8>, RequestError> {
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
        to_json(&request.scored(&scores))
    }

    /// Has `answer` judge the nodes that are in the running. Where trimtab has no say, all get the neutral answer.
    fn consider<T: Clone + Default>(
        &self,
        request: &Request,
        pod: &PodSpec,
        answer: impl FnOnce(&mut Cluster, &Known, Timestamp) -> Vec<T>,
    ) -> Vec<T> {
        let migration = self.index.steering.asked_about(pod);
        let neutral = || vec![T::default(); request.names().len()];
        if self.index.control.is_paused() {
            return neutral();
        }
        let now = now();
        let mut cluster = self.index.cluster.lock();
        if !self.scope.covers(&cluster.catalog, pod) {
            return neutral();
        }
        // A pod on its second attempt must not be counted against itself.
        cluster.forget(&pod.uid, now);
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
        let answers = answer(&mut cluster, &known, now);
        if self.mode == Mode::Shadow {
            neutral()
        } else {
            answers
        }
    }

    /// Scores the nodes, and counts the pod on the likely winner. No scores means no opinion.
    fn decide(
        &self,
        cluster: &mut Cluster,
        pod: &PodSpec,
        nodes: &[NodeId],
        now: Timestamp,
    ) -> Vec<u8> {
        let offer = self.offer(cluster, pod, nodes, now);
        let ranking = offer.rank(&mut self.scorer.lock());
        count(ranking.as_ref());
        let Some(mut ranking) = ranking else {
            return Vec::new();
        };
        offer.shorten(&mut ranking);
        debug!(pod = %pod.name, best = &*cluster.node(ranking.best).spec().name, offered = nodes.len(), "ranked");
        cluster.assume(pod, ranking.best, now);
        let scores = ranking
            .candidates
            .iter()
            .map(|candidate| candidate.score)
            .collect();
        self.decisions
            .lock()
            .insert(pod.uid.clone(), Decision::new(ranking, cluster, now));
        scores
    }

    fn offer<'a>(
        &'a self,
        cluster: &'a Cluster,
        pod: &'a PodSpec,
        nodes: &'a [NodeId],
        now: Timestamp,
    ) -> SchedulingRequest<'a> {
        SchedulingRequest {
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
        Some(ScoredBy::Learned) => return,
        Some(ScoredBy::Analytic) => "no_model",
        Some(ScoredBy::Fallback(cause)) => {
            warn!(cause, "the model failed; ranked by the analytic policy");
            "model_error"
        }
        None => "no_metrics",
    };
    counter!("trimtab_fallbacks_total", "reason" => reason).increment(1);
}

fn parse(body: &[u8]) -> Result<(Request<'_>, PodSpec), RequestError> {
    let request = Request::parse(body).map_err(RequestError::Malformed)?;
    let pod = convert::pod(&request.pod).map_err(RequestError::Failed)?;
    Ok((request, pod))
}

fn to_json(reply: &impl Serialize) -> Result<Vec<u8>, RequestError> {
    serde_json::to_vec(reply).map_err(|cause| RequestError::Failed(cause.into()))
}
