//! The three verbs that kube-scheduler calls.

mod bind;
mod candidates;
mod decision;
mod http;
mod protocol;
mod settings;
mod shadow;
mod threads;
mod watchdog;

use std::collections::VecDeque;
use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use tracing::{debug, warn};

use self::candidates::CandidateNodes;
use self::decision::{Decision, Placement};
use self::http::RequestError;
use self::protocol::Request;
pub use self::settings::{Mode, Settings};
pub use self::threads::Threads;
pub use self::watchdog::watched_routes;
use crate::cluster::{Cluster, NodeId, PodSpec, Timestamp, Uid};
use crate::decide::place::{self, Ranking, SchedulingRequest};
use crate::decide::rebalance::steer;
use crate::decide::scorer::ScoredBy;
use crate::decide::shortlist::FilterStatus;
use crate::live::index::Index;
use crate::live::index::convert;
use crate::live::index::scope::Scope;
use crate::live::index::shadow::ShadowTally;
use crate::live::models::SharedScorer;
use crate::live::runtime::clock::now;

/// Decisions expire, since a ranked pod may never be bound.
const DECISION_TTL: Duration = Duration::from_secs(60);

/// The scheduler retries an unschedulable pod within five minutes, which is well inside this.
const SHORTLISTED_TTL: Duration = Duration::from_secs(600);
const MAX_RECENT_PLACEMENTS: usize = 200;

pub struct Extender {
    index: Index,
    client: kube::Client,
    placement: place::Settings,
    mode: Mode,
    scope: Scope,
    scorer: SharedScorer,
    decisions: Mutex<FxHashMap<Uid, Decision>>,
    /// Unbound pods that filter has given a shortlist, and when each was last filtered.
    shortlisted: Mutex<FxHashMap<Uid, Timestamp>>,
    /// The newest is first.
    placements: Mutex<VecDeque<Placement>>,
    shadow: Mutex<ShadowTally>,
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
            shadow: Mutex::default(),
        }
    }

    /// Compares each decision with the node that its pod was bound to, and drops expired entries.
    pub fn follow_up(&self, now: Timestamp) {
        let cluster = self.index.cluster.lock();
        let mut placed = Vec::new();
        self.decisions.lock().retain(|uid, decision| {
            let placement = cluster
                .pod_id(uid)
                .map(|id| decision.compare(&cluster, cluster.pod(id)));
            let waiting = placement.is_none() && now.since(decision.at) < DECISION_TTL;
            placed.extend(placement);
            waiting
        });
        self.shortlisted
            .lock()
            .retain(|uid, at| cluster.pod_id(uid).is_none() && now.since(*at) < SHORTLISTED_TTL);
        drop(cluster);
        placed.sort_by_key(|placement| placement.at);
        let mut placements = self.placements.lock();
        for placement in placed {
            if self.mode == Mode::Shadow {
                self.count_shadow_choice(&placement);
            }
            placements.push_front(placement);
        }
        placements.truncate(MAX_RECENT_PLACEMENTS);
    }

    pub fn recent_placements(&self) -> VecDeque<Placement> {
        self.placements.lock().clone()
    }

    fn filter(&self, body: &[u8]) -> Result<Vec<u8>, RequestError> {
        let (request, pod) = parse(body)?;
        let statuses = self.with_candidates(&request, &pod, |cluster, candidates, now| {
            let scheduling = self.scheduling_request(cluster, &pod, &candidates.nodes, now);
            let statuses = self.filter_nodes(scheduling, &pod.uid);
            // With one node left the scheduler skips prioritize, so the pod has to be assumed here.
            let mut kept = candidates
                .nodes
                .iter()
                .zip(&statuses)
                .filter(|(_, status)| status.passes());
            if let (Some((&only, _)), None) = (kept.next(), kept.next())
                && (candidates.steered || candidates.nodes.len() == candidates.total)
                && (self.mode == Mode::Active || candidates.total == 1)
            {
                self.decide(cluster, &pod, &[only], now);
            }
            let others = if candidates.steered {
                FilterStatus::SteeredAway
            } else {
                FilterStatus::Passes
            };
            candidates.in_request_order(statuses, others)
        });
        to_json(&request.filtered(&statuses))
    }

    /// A pod that is retried gets every node, since another extender may have refused its whole shortlist.
    fn filter_nodes(&self, scheduling: SchedulingRequest, pod: &Uid) -> Vec<FilterStatus> {
        let is_retry = self.shortlisted.lock().contains_key(pod);
        let settings = place::Settings {
            shortlist: if is_retry {
                0
            } else {
                self.placement.shortlist
            },
            ..self.placement.clone()
        };
        let statuses = SchedulingRequest {
            settings: &settings,
            ..scheduling
        }
        .filter(&mut self.scorer.lock());
        if is_retry || statuses.contains(&FilterStatus::LeftOut) {
            self.shortlisted.lock().insert(pod.clone(), scheduling.now);
        }
        statuses
    }

    fn prioritize(&self, body: &[u8]) -> Result<Vec<u8>, RequestError> {
        let (request, pod) = parse(body)?;
        let scores = self.with_candidates(&request, &pod, |cluster, candidates, now| {
            // Without metrics there are no scores, but a moved pod's replacement is still steered.
            let unranked = std::iter::repeat(if candidates.steered {
                place::MAX_SCORE
            } else {
                0
            });
            candidates.in_request_order(
                self.decide(cluster, &pod, &candidates.nodes, now)
                    .into_iter()
                    .chain(unranked),
                0,
            )
        });
        to_json(&request.scored(&scores))
    }

    /// Runs `evaluate` on the candidate nodes. Every node gets the neutral result if trimtab is paused
    /// or in shadow mode, or if the pod is out of scope.
    fn with_candidates<T: Clone + Default>(
        &self,
        request: &Request,
        pod: &PodSpec,
        evaluate: impl FnOnce(&mut Cluster, &CandidateNodes, Timestamp) -> Vec<T>,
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
        let mut candidates = CandidateNodes::new(&cluster, request);
        if let Some(plan) = migration.as_ref().and_then(|migration| migration.plan()) {
            let source = cluster.node_id(&plan.source);
            let target = cluster.node_id(&plan.target);
            let allowed = steer::narrow(
                &self.scheduling_request(&cluster, pod, &candidates.nodes, now),
                pod,
                source,
                target,
            );
            candidates.retain(&allowed);
        }
        let results = evaluate(&mut cluster, &candidates, now);
        if self.mode == Mode::Shadow {
            neutral()
        } else {
            results
        }
    }

    /// Scores the nodes, and assumes the pod on the best. Returns no scores if there are no metrics.
    fn decide(
        &self,
        cluster: &mut Cluster,
        pod: &PodSpec,
        nodes: &[NodeId],
        now: Timestamp,
    ) -> Vec<u8> {
        let scheduling = self.scheduling_request(cluster, pod, nodes, now);
        let ranking = scheduling.rank(&mut self.scorer.lock());
        count_decision(ranking.as_ref());
        let Some(mut ranking) = ranking else {
            return Vec::new();
        };
        scheduling.shorten(&mut ranking);
        debug!(pod = %pod.name, best = &*cluster.node(ranking.best).spec().name, candidates = nodes.len(), "ranked");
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

    fn scheduling_request<'a>(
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

fn count_decision(ranking: Option<&Ranking>) {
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
