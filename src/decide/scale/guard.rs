//! The rules that hold whatever a policy wishes.

use std::cmp::Ordering;

use super::demand::SATURATED;
use super::{Agent, Service};
use crate::cluster::Timestamp;

/// A saturated service gets at least what an HPA with this target would give it.
const FLOOR_UTILIZATION: f32 = 0.8;
/// No service is shrunk to where its latest load would use more than this.
const FULLEST_AFTER_SCALING_IN: f32 = 0.9;
/// An agent that has seen fewer readings does not know its service's peaks yet.
const ROUNDS_TO_LEARN: u32 = 20;
/// As in the HPA, memory that is this close to its target adds no replica.
const MEMORY_TOLERANCE: f32 = 0.1;
const ROUNDS_FROM_OUT_TO_IN: u32 = 4;
/// Replicas that are not ready by then are stuck, and no reason to keep the others.
const MAX_WARM_UP_ROUNDS: u32 = 40;

/// Why a service has the replicas that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Steady,
    LoadExpected,
    Surplus,
    Saturated,
    MemoryFull,
    RateLimited,
    Stabilizing,
    CatchingUp,
    AtMinimum,
    AtMaximum,
    NoMetrics,
    StaleMetrics,
    RollingOut,
    WarmingUp,
    Learning,
    OtherWriter,
    Paused,
}

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Steady => "the replicas suit the expected load",
            Self::LoadExpected => "the expected load needs more replicas",
            Self::Surplus => "the expected load needs fewer replicas",
            Self::Saturated => "the service is out of CPU",
            Self::MemoryFull => "its memory use allows no fewer replicas",
            Self::RateLimited => "a larger change is spread over several rounds",
            Self::Stabilizing => {
                "behavior's stabilization window or tolerance holds the change back"
            }
            Self::CatchingUp => "it does not shrink while it catches up on a stall",
            Self::AtMinimum => "minReplicas, or a schedule's, allows no fewer",
            Self::AtMaximum => "maxReplicas allows no more",
            Self::NoMetrics => "there is no fresh sample of its CPU",
            Self::StaleMetrics => "it does not shrink while some of its metrics are missing or old",
            Self::RollingOut => "it does not shrink during a rollout",
            Self::WarmingUp => "it does not shrink while new replicas start",
            Self::Learning => "it does not shrink until its load has been watched for a while",
            Self::OtherWriter => "it does not shrink soon after something else has scaled it",
            Self::Paused => "trimtab is paused",
        }
    }
}

pub fn bar_to_scaling_in(agent: &Agent, service: &Service) -> Option<Reason> {
    let Some(reading) = service.reading else {
        return Some(Reason::NoMetrics);
    };
    let wait = if service.ready < service.replicas {
        MAX_WARM_UP_ROUNDS
    } else {
        ROUNDS_FROM_OUT_TO_IN
    };
    let bars = [
        (service.replicas <= service.limits.min, Reason::AtMinimum),
        (reading.cpu >= SATURATED, Reason::Saturated),
        (
            service.stale || reading.unmeasured > 0,
            Reason::StaleMetrics,
        ),
        (agent.stalls.is_recovering(), Reason::CatchingUp),
        (service.rolling_out, Reason::RollingOut),
        (service.contested, Reason::OtherWriter),
        (
            agent.demand.rounds_watched < ROUNDS_TO_LEARN,
            Reason::Learning,
        ),
        (
            agent.last_change_was_out && agent.rounds_unchanged < wait,
            Reason::WarmingUp,
        ),
        (
            reading.memory > service.limits.memory_target.unwrap_or(1.0),
            Reason::MemoryFull,
        ),
    ];
    bars.into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
}

pub fn apply(agent: &mut Agent, service: &Service, wish: u32, now: Timestamp) -> (u32, Reason) {
    let (replicas, limits) = (service.replicas, service.limits);
    if service.paused {
        return (replicas, Reason::Paused);
    }
    let mut verdict = recommend(agent, service, wish);
    let bar =
        bar_to_scaling_in(agent, service).filter(|_| wish < replicas && verdict.0 <= replicas);
    let (mut fewest, mut most) = (None, None);
    if let Some(behavior) = &service.behavior {
        let stable = agent.history.stabilize(behavior, now, replicas, verdict.0);
        if stable != verdict.0 {
            verdict = (stable, Reason::Stabilizing);
        }
        fewest = agent.history.fewest(&behavior.down, now, replicas);
        most = agent.history.most(&behavior.up, now, replicas);
    }
    // This comes after the window, or each bar that follows a step would start that again.
    if let Some(bar) = bar {
        verdict = (replicas, bar);
    }
    let fewest = fewest.unwrap_or(replicas - replicas.div_ceil(4));
    // This is the HPA's own limit.
    let most = most.unwrap_or(replicas.saturating_add(replicas.max(4)));
    if !(fewest..=most).contains(&verdict.0) {
        verdict = (verdict.0.clamp(fewest, most), Reason::RateLimited);
    }
    if verdict.0 < limits.min {
        verdict = (limits.min, Reason::AtMinimum);
    }
    if verdict.0 > limits.max {
        verdict = (limits.max, Reason::AtMaximum);
    }
    if service.behavior.is_some() {
        agent.history.note_decision(now, replicas, verdict.0);
    }
    verdict
}

/// The wish, or what its present CPU and memory need if that is more.
fn recommend(agent: &Agent, service: &Service, wish: u32) -> (u32, Reason) {
    let replicas = service.replicas;
    let Some(reading) = service.reading else {
        return (replicas, Reason::NoMetrics);
    };
    let mut verdict = match wish.cmp(&replicas) {
        Ordering::Greater => (wish, Reason::LoadExpected),
        Ordering::Equal => (replicas, Reason::Steady),
        Ordering::Less => (wish, Reason::Surplus),
    };
    let mut at_least = |least: u32, reason| {
        if verdict.0 < least {
            verdict = (least, reason);
        }
    };
    let (load, serving) = (agent.demand.latest, reading.serving as f32);
    let replicas_for = |load: f32, target: f32| (load / target).ceil() as u32;
    let for_latest = replicas_for(load, FULLEST_AFTER_SCALING_IN);
    at_least(for_latest.min(replicas), Reason::Steady);
    if load >= SATURATED * serving {
        at_least(replicas_for(load, FLOOR_UTILIZATION), Reason::Saturated);
    }
    if let Some(target) = service.limits.memory_target {
        let for_memory = replicas_for(reading.memory * serving, target);
        let is_tolerated = reading.memory <= (1.0 + MEMORY_TOLERANCE) * target;
        let most = if is_tolerated { replicas } else { u32::MAX };
        at_least(for_memory.min(most), Reason::MemoryFull);
    }
    verdict
}
