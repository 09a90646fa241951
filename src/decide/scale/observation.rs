//! What the actor sees of one service, and what its outputs mean. onnx/README.md has the table.
//!
//! The log odds of scaling out rise as a service falls short of what it needs, and those of scaling in
//! as it could spare a step. The actor's outputs add to them, so that training starts from a good policy.

use super::messages::Inbox;
use super::{Action, Agent, CapacityTarget, Service, guard};

pub const SCHEMA_VERSION: u32 = 1;
pub const FEATURE_COUNT: usize = 24;
pub type Features = [f32; FEATURE_COUNT];
/// Towards scaling out, and towards scaling in.
pub type Leaning = [f32; 2];
pub const ACTIONS: [Action; 3] = [Action::Hold, Action::ScaleOut, Action::ScaleIn];

/// The log odds that a leaning of 1 adds.
pub const ODDS_PER_LEANING: f32 = 3.0;
/// The log odds for each unit of the logarithm of replicas.
const SHARPNESS: f32 = 32.0;
/// The log odds against acting in any one round, at just the replicas needed.
const HOLD_BIAS: f32 = 1.5;
/// How much more than it needs a service may keep, before the actor has its say.
const SLACK: f32 = 0.15;
/// A step is one replica for every so many.
const REPLICAS_PER_STEP: u32 = 16;
/// A service with more than this multiple of what it needs sheds the excess in one step.
const GROSS_EXCESS: f32 = 1.4;
const MAX_FEATURE: f32 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub features: Features,
    /// The log odds of scaling out, and of scaling in, against holding.
    pub priors: [f32; 2],
    /// Whether the guards would let it scale out, and in.
    pub open: [bool; 2],
    pub(super) plan: CapacityTarget,
    replicas: u32,
}

impl Observation {
    pub(super) fn new(agent: &Agent, service: &Service, inbox: &Inbox) -> Self {
        let demand = &agent.demand;
        let reading = service.reading.unwrap_or_default();
        let (peak, replicas) = (demand.expected_peak(), service.replicas.max(1));
        let needed = peak / inbox.allowed_utilization;
        let shortfall = (needed / replicas as f32).ln();
        let one_step_fewer = (replicas - step(replicas)) as f32;

        let usual = demand.means[2];
        let against_usual = |load: f32| 5.0 * (load - usual) / peak;
        let [quick_spread, slow_spread] = demand.spreads();
        let queue_seconds = reading
            .queue
            .zip(reading.rate)
            .map_or(0.0, |(queue, rate)| queue / rate.max(1e-3));
        let recency = 1.0 / (1.0 + agent.rounds_unchanged as f32 / 8.0);
        let features = [
            5.0 * shortfall,
            against_usual(demand.latest),
            10.0 * slow_spread / peak - 1.0,
            4.0 / (replicas as f32).sqrt() - 1.0,
            against_usual(demand.means[0]),
            against_usual(demand.means[1]),
            against_usual(demand.means[3]),
            5.0 * (demand.crest / peak - 0.9),
            20.0 * (quick_spread - slow_spread) / peak,
            (service.start_up.as_secs_f32().min(180.0) - 75.0) / 30.0,
            10.0 * (inbox.allowed_utilization - 0.75),
            10.0 * (inbox.affordable_utilization - inbox.allowed_utilization),
            3.0 * inbox.share - 1.0,
            inbox.pressure.min(2.0),
            (inbox.trend - 1.0).min(2.0),
            inbox.held_back.ln(),
            5.0 * replicas.saturating_sub(service.ready) as f32 / replicas as f32,
            if agent.last_change_was_out {
                recency
            } else {
                0.0
            },
            if agent.last_change_was_out {
                0.0
            } else {
                recency
            },
            2.0 * (reading.cpu.min(1.0) - 0.5),
            reading.memory.min(1.0) - 0.5,
            (queue_seconds / 5.0).min(2.0),
            reading.errors.unwrap_or(0.0).min(1.0),
            f32::from(demand.unloaded_latency.is_none()),
        ];
        Self {
            features: features.map(|value| value.clamp(-MAX_FEATURE, MAX_FEATURE)),
            priors: [shortfall, (one_step_fewer.max(1e-3) / needed).ln() - SLACK]
                .map(|margin| SHARPNESS * margin - HOLD_BIAS),
            open: [
                service.reading.is_some() && service.replicas < service.limits.max,
                guard::bar_to_scaling_in(agent, service).is_none(),
            ],
            plan: CapacityTarget {
                expected_peak: peak,
                allowed_utilization: inbox.allowed_utilization,
            },
            replicas: service.replicas,
        }
    }

    /// A step grows with the service, and with its distance from what it needs.
    pub(super) fn replicas_after(&self, action: Action) -> u32 {
        let (replicas, needed) = (
            self.replicas,
            self.plan.expected_peak / self.plan.allowed_utilization,
        );
        match action {
            Action::Hold => replicas,
            Action::ScaleOut => replicas.saturating_add(step(replicas)).max(needed as u32),
            Action::ScaleIn => replicas
                .saturating_sub(step(replicas))
                .min((GROSS_EXCESS * needed).ceil() as u32),
        }
    }
}

/// The leaning that keeps about this share more replicas.
pub fn leaning_for(headroom: f32) -> Leaning {
    let outward = headroom * SHARPNESS / ODDS_PER_LEANING;
    [outward, -outward]
}

/// Of each of `ACTIONS`.
pub fn chances(priors: [f32; 2], leaning: Leaning) -> [f32; 3] {
    let [outward, inward] = [0, 1].map(|way| priors[way] + ODDS_PER_LEANING * leaning[way]);
    let top = outward.max(inward).max(0.0);
    let weights = [0.0, outward, inward].map(|odds| (odds - top).max(-30.0).exp());
    let total: f32 = weights.iter().sum();
    weights.map(|weight| weight / total)
}

fn step(replicas: u32) -> u32 {
    (replicas / REPLICAS_PER_STEP).max(1)
}
