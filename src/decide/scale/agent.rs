//! What one service's agent remembers, and how a reading changes that.

use std::time::Duration;

use super::behavior::ReplicaHistory;
use super::daily::DailyRises;
use super::demand::{Demand, MIN_LOAD, SATURATED};
use super::headroom::Headroom;
use super::latency::LatencyCurve;
use super::predictor::{Prediction, Predictor};
use super::stall::Stalls;
use super::{Action, Clock, Context, Reading, Service};

/// From one round to the next, so that the chances of an hour ago fade.
const URGE_KEPT: f32 = 1.0 - 1.0 / 240.0;
/// Metrics are about this many rounds old.
const LAG_ROUNDS: u32 = 2;
const MAX_LEAD_ROUNDS: u32 = 40;
/// A load that passes the plan by this factor is remembered for its time of day.
const RISE_FROM: f32 = 1.3;
/// In rounds. A service shrinks by a peak that follows a rise this fast, and a fall this slowly.
const PEAK_RISE_WINDOW: f32 = 8.0;
const PEAK_FALL_WINDOW: f32 = 30.0;
/// A backlog makes latency jump, though a little more headroom might have kept it from forming.
const MAX_RESIDUAL: f32 = 2.0;
/// Too small to divide by.
const NEGLIGIBLE_SECONDS: f32 = 1e-6;

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub(super) demand: Demand,
    pub(super) predictor: Predictor,
    pub(super) headroom: Headroom,
    pub(super) daily: DailyRises,
    pub(super) curve: Option<LatencyCurve>,
    pub(super) stalls: Stalls,
    pub(super) history: ReplicaHistory,

    pub(super) prediction: Prediction,
    /// In standard errors of the prediction.
    margin: f32,
    extra_headroom: f32,
    /// The load to be ready for, and what that has been of late.
    pub(super) peak: f32,
    pub(super) recent_peak: f32,
    /// What was predicted for this round, if this round says anything about the margin.
    due: Option<Prediction>,
    /// The latest latency over what the curve gives.
    pub(super) latency_residual: f32,

    /// The replicas of the round before, by which it notices a change, whoever made it.
    replicas: Option<u32>,
    pub(super) rounds_unchanged: u32,
    pub(super) last_change_was_out: bool,
    /// The chances of scaling out, and in, that have added up since the last change.
    urges: [f32; 2],
}

impl Agent {
    /// Whether most changes of its replicas have stalled the service.
    pub fn is_disturbed_by_changes(&self) -> bool {
        self.stalls.share > 0.5
    }

    /// For when a replica's CPU request has changed, so that the same work is `factor` times the load.
    pub fn rescale(&mut self, factor: f32) {
        self.demand.rescale(factor);
        self.predictor.drop_pending();
        for rise in &mut self.daily.rises {
            rise.load *= factor;
        }
        self.recent_peak *= factor;
    }

    /// For when the queries have changed. What CPU has taught it still holds.
    pub fn forget_signals(&mut self) {
        self.curve = None;
        self.demand.cost_of_request = None;
        self.demand.restart_watch();
    }

    /// For when its recommendations begin or cease to be applied, so that the earlier ones are not the service's past.
    pub fn forget_replicas(&mut self) {
        self.history = ReplicaHistory::default();
    }

    pub(super) fn begin_round(&mut self, replicas: u32, context: Context) {
        self.history.note_replicas(context.clock.now, replicas);
        self.extra_headroom = context.extra_headroom;
        self.due = None;
        self.latency_residual = 1.0;
        self.rounds_unchanged = self.rounds_unchanged.saturating_add(1);
        if let Some(before) = self.replicas.replace(replicas)
            && before != replicas
        {
            self.rounds_unchanged = 0;
            self.last_change_was_out = replicas > before;
            self.urges = [0.0; 2];
        }
    }

    pub(super) fn record_load(&mut self, load: f32, serving: u32, service: &Service, clock: Clock) {
        let was_recovering = self.stalls.is_recovering();
        let counts = (service.replicas, serving);
        let load = self.stalls.undo(load, self.prediction, counts);
        self.demand.record(load);

        let lead = lead_rounds(service, clock);
        let due = self.predictor.judge(load, lead as usize);
        let planned = |it: Prediction| it.load + self.margin.max(0.0) * it.error;
        let is_surprise = due.is_some_and(|due| load > RISE_FROM * planned(due));
        self.daily.record(clock.now, load, is_surprise);
        // No margin helps a service that may not grow, and none is at fault for a stall.
        let is_telling = service.replicas < service.limits.max && !service.paused;
        self.due = due.filter(|_| is_telling && !was_recovering && !self.stalls.is_recovering());

        self.prediction = self.predictor.predict(&self.demand);
        self.margin = self.headroom.margin(service.limits.success_rate);
        let Prediction { load, error } = self.prediction;
        let rise = self.daily.expected(clock.now, clock.round * lead);
        let peak = (load + self.margin * error).max(rise).max(MIN_LOAD);
        self.peak = (1.0 + self.extra_headroom) * peak;
        let window = if self.peak > self.recent_peak {
            PEAK_RISE_WINDOW
        } else {
            PEAK_FALL_WINDOW
        };
        self.recent_peak += (self.peak - self.recent_peak) / window;
    }

    /// `seconds` leaves out the time in its callees.
    pub(super) fn record_latency(&mut self, reading: &Reading, seconds: Option<f32>) {
        let Some(seconds) = seconds.filter(|&seconds| seconds > NEGLIGIBLE_SECONDS) else {
            return;
        };
        if reading.cpu >= SATURATED || self.stalls.is_recovering() {
            return;
        }
        let first = LatencyCurve::through(reading.cpu, seconds);
        let curve = self.curve.get_or_insert(first);
        self.latency_residual =
            (seconds / curve.at(reading.cpu).seconds).clamp(1.0 / MAX_RESIDUAL, MAX_RESIDUAL);
        curve.record(reading.cpu, seconds);
    }

    /// The latest load over the replicas that it has wanted for long enough to be ready. The real ones may be
    /// an HPA's, or stuck, which says nothing of the margin.
    pub(super) fn utilization_as_wanted(&self, service: &Service, clock: Clock) -> f32 {
        let lead: Duration = clock.round * lead_rounds(service, clock);
        self.demand.latest / self.history.fewest_within(clock.now, lead).max(1) as f32
    }

    /// `room` is the multiple of the latest load that would just have met the objective.
    pub(super) fn record_room(&mut self, room: f32) {
        if let Some(due) = self.due {
            let load = self.demand.latest;
            // Counted as room, the extra would be calibrated away.
            let room = room / (1.0 + self.extra_headroom);
            let needed = self.margin + load * (1.0 - room) / due.error;
            self.headroom.record(needed, self.margin, load);
        }
    }

    /// The actor was trained to draw its actions. This acts once such draws would on average have
    /// acted, which keeps the trained pace and leaves nothing to chance.
    pub(super) fn choose(&mut self, [_, outward, inward]: [f32; 3], open: [bool; 2]) -> Action {
        let due = [(0, outward), (1, inward)].map(|(way, chance)| {
            let urge = &mut self.urges[way];
            *urge = if open[way] {
                (*urge * URGE_KEPT + chance).min(1.0)
            } else {
                0.0
            };
            // An action that is not open is still chosen, so that the guards can say why it is not taken.
            *urge >= 1.0 || chance > 0.5
        });
        match due {
            [true, _] => Action::ScaleOut,
            [_, true] => Action::ScaleIn,
            _ => Action::Hold,
        }
    }
}

/// From a reading until a replica that was asked for because of it is ready.
fn lead_rounds(service: &Service, clock: Clock) -> u32 {
    let starting = service.start_up.div_duration_f32(clock.round).ceil() as u32;
    starting.min(MAX_LEAD_ROUNDS) + LAG_ROUNDS
}
