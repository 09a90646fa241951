//! What the actor sees of one service, and what its outputs mean. onnx/README.md has the table.
//!
//! The log odds of scaling out rise as a service falls short of what it needs, and those of scaling in
//! as it could spare a step. The actor's outputs add to them, so that training starts from a good policy.

use super::demand::MIN_LOAD;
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
/// The constants below are from a search on the training traces. Most scale with the prediction's error, as a
/// share of the peak, and are given at this one. Noisy load is followed loosely, and smooth load closely.
const TYPICAL_ERROR: f32 = 0.1;
/// The log odds for each unit of the logarithm of replicas.
const SHARPNESS: f32 = 80.0;
/// The log odds against scaling out, and in, in any one round, at just the replicas needed.
const HOLD_BIAS: [f32; 2] = [6.3, 3.8];
/// Below this multiple of the typical error, those odds fade.
const PATIENT_FROM: f32 = 0.7;
/// How much more than it needs a service may keep, before the actor has its say.
const SLACK: f32 = 0.06;
const MIN_SLACK: f32 = 0.005;
/// What a service gets on top if every change stalls it.
const SLACK_FOR_STALLS: f32 = 0.2;
/// The share of the replicas in a step, which is at least one.
const STEP: f32 = 0.055;
/// A service that scales out by more than a step aims this far above its share.
const OVERSHOOT: f32 = 0.02;
/// One that scales in by more than a step keeps this part of its slack.
const SLACK_KEPT: f32 = 0.4;
/// How far its distance from its own share sways an agent, beside the room on its path.
const SHARE_WEIGHT: f32 = 0.85;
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
    step: u32,
    /// The replicas that its share calls for: at least, and at most with its slack.
    fewest: u32,
    most: u32,
}

impl Observation {
    pub(super) fn new(agent: &Agent, service: &Service, inbox: &Inbox) -> Self {
        let demand = &agent.demand;
        let reading = service.reading.unwrap_or_default();
        let (peak, replicas) = (agent.peak.max(MIN_LOAD), service.replicas.max(1));
        let needed = peak / inbox.allowed_utilization;
        let shortfall = (needed / replicas as f32).ln();

        let noise = (agent.prediction.error / peak).max(1e-3) / TYPICAL_ERROR;
        let count = replicas as f32;
        let step = (STEP * noise.min(4.0) * count).round().max(1.0);
        let log_room = |replicas: f32| inbox.room_at_peak(agent, peak / replicas.max(1e-3)).ln();
        let slack = MIN_SLACK
            + SLACK * noise.powf(1.7)
            + SLACK_FOR_STALLS * agent.stalls.share
            + (agent.recent_peak / peak).max(1.0).ln();
        let outward = SHARE_WEIGHT * (needed / (count + step / 2.0)).ln() - log_room(count);
        let inward = SHARE_WEIGHT * ((count - step / 2.0) / needed).ln() + log_room(count - step);
        let patience = (noise / PATIENT_FROM).min(1.0).powi(2);
        let (margins, sharpness) = ([outward, inward - slack], SHARPNESS / noise.powf(1.5));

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
            10.0 * (inbox.affordable_utilization(agent) - inbox.allowed_utilization),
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
            f32::from(agent.curve.is_none()),
        ];
        // All services share a batch, which one row of NaN would fail.
        let features = features.map(|value| if value.is_nan() { 0.0 } else { value });
        Self {
            features: features.map(|value| value.clamp(-MAX_FEATURE, MAX_FEATURE)),
            priors: [0, 1].map(|way| sharpness * margins[way] - patience * HOLD_BIAS[way]),
            open: [
                service.reading.is_some() && service.replicas < service.limits.max,
                guard::bar_to_scaling_in(agent, service).is_none(),
            ],
            plan: CapacityTarget {
                load: demand.latest,
                expected_peak: peak,
                allowed_utilization: inbox.allowed_utilization,
            },
            replicas: service.replicas,
            step: step as u32,
            fewest: ((1.0 + OVERSHOOT * noise) * needed).round() as u32,
            most: (needed * (SLACK_KEPT * slack).exp()).ceil() as u32,
        }
    }

    /// A step grows with the service, and with its distance from what it needs.
    pub(super) fn replicas_after(&self, action: Action) -> u32 {
        let replicas = self.replicas;
        match action {
            Action::Hold => replicas,
            Action::ScaleOut => replicas.saturating_add(self.step).max(self.fewest),
            Action::ScaleIn => replicas.saturating_sub(self.step).min(self.most),
        }
    }

    /// How keen it is on an action that the guards allow, and that its own share does not clearly call for.
    pub(super) fn bid(&self, action: Action) -> Option<f32> {
        let (replicas, step) = (self.replicas, self.step);
        let way = match action {
            Action::ScaleOut if self.fewest <= replicas.saturating_add(step) => 0,
            Action::ScaleIn if self.most > replicas.saturating_sub(step) => 1,
            _ => return None,
        };
        self.open[way].then_some(self.priors[way])
    }
}

/// Of each of `ACTIONS`.
pub fn chances(priors: [f32; 2], leaning: Leaning) -> [f32; 3] {
    let [outward, inward] = [0, 1].map(|way| priors[way] + ODDS_PER_LEANING * leaning[way]);
    let top = outward.max(inward).max(0.0);
    let weights = [0.0, outward, inward].map(|odds| (odds - top).max(-30.0).exp());
    let total: f32 = weights.iter().sum();
    weights.map(|weight| weight / total)
}
