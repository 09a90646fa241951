//! One agent over hours and days, with an actor that does not lean.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

use super::*;

const DAY: u32 = 5760;

/// A service whose replicas take a minute to start, and whose metrics are two rounds old.
struct Plant {
    agent: Agent,
    success_rate: f32,
    extra_headroom: f32,
    round: u32,
    /// What was asked for in each of the last five rounds.
    asked: VecDeque<u32>,
    readings: VecDeque<Reading>,
    /// The rounds for which each change stalls it, and those that are left.
    stall: u32,
    stalled: u32,
    backlog: f32,
}

/// The replicas, and whether the load was over 75% of those that were ready.
type Outcome = (u32, bool);

impl Plant {
    fn new(replicas: u32) -> Self {
        Self {
            agent: Agent::default(),
            success_rate: DEFAULT_SUCCESS_RATE,
            extra_headroom: 0.0,
            round: 0,
            asked: [replicas; 5].into(),
            readings: VecDeque::new(),
            stall: 0,
            stalled: 0,
            backlog: 0.0,
        }
    }

    fn run(&mut self, rounds: u32, mut load: impl FnMut(u32) -> f32) -> Vec<Outcome> {
        (0..rounds).map(|_| self.step(load(self.round))).collect()
    }

    fn step(&mut self, load: f32) -> Outcome {
        let (replicas, alone) = (self.asked[4], CallGraph::unconnected(1));
        let mut seen = service(replicas, 0.0);
        seen.limits.success_rate = self.success_rate;
        let is_due = self.readings.len() == 2;
        seen.reading = self.readings.pop_front_if(|_| is_due);
        let context = Context {
            extra_headroom: self.extra_headroom,
            ..context(&alone, self.round)
        };
        let (agents, seen) = (std::slice::from_mut(&mut self.agent), [seen]);
        let decided = Round::begin(agents, &seen, context).decide(&mut bent([0.0; 2]));
        let wanted = decided.unwrap()[0].replicas;
        self.asked.pop_front();
        self.asked.push_back(wanted);
        self.round += 1;

        let ready = *self.asked.iter().min().unwrap();
        if wanted != replicas {
            self.stalled = self.stall;
        }
        let capacity = if self.stalled > 0 { 0.0 } else { ready as f32 };
        self.stalled = self.stalled.saturating_sub(1);
        let served = (self.backlog + load).min(capacity);
        if self.stall > 0 {
            self.backlog += load - served;
        }
        self.readings.push_back(Reading {
            serving: ready,
            cpu: served / ready as f32,
            ..Reading::default()
        });
        (wanted, load > 0.75 * ready as f32)
    }
}

fn noisy(deviation: f32) -> impl FnMut(u32) -> f32 {
    let mut rng = Pcg64::seed_from_u64(1);
    move |_| 30.0 * (1.0 + deviation * rng.sample::<f32, _>(StandardNormal))
}

fn mean_replicas(outcomes: &[Outcome]) -> f32 {
    outcomes.iter().map(|it| it.0).sum::<u32>() as f32 / outcomes.len() as f32
}

fn failures(outcomes: &[Outcome]) -> usize {
    outcomes.iter().filter(|it| it.1).count()
}

#[test]
fn headroom_follows_the_noise_and_the_success_rate_that_is_asked_for() {
    // Normal noise needs 1.28, 2.58 and 2.58 standard deviations.
    for (deviation, success_rate, needed) in
        [(0.2, 0.9, 50.2), (0.2, 0.995, 60.6), (0.03, 0.995, 43.1)]
    {
        let mut plant = Plant {
            success_rate,
            ..Plant::new(60)
        };
        let outcomes = plant.run(3 * DAY, noisy(deviation)).split_off(DAY as usize);
        let failed = failures(&outcomes) as f32 / outcomes.len() as f32;
        let held = mean_replicas(&outcomes);
        assert!(
            failed < 1.2 * (1.0 - success_rate) && held < 1.08 * needed,
            "{deviation} {success_rate}: {failed} failed with {held} replicas"
        );
    }
}

#[test]
fn extra_headroom_is_not_calibrated_away() {
    let [plain, extra] = [0.0, 0.2].map(|extra_headroom| {
        let mut plant = Plant {
            extra_headroom,
            ..Plant::new(60)
        };
        mean_replicas(&plant.run(3 * DAY, noisy(0.1))[2 * DAY as usize..])
    });
    assert!((1.15..1.25).contains(&(extra / plain)), "{plain} {extra}");
}

#[test]
fn a_trend_is_followed_ahead_of_the_load() {
    // The load climbs and falls by 1% of its mean a round, which is more than the noise's margin over a start-up.
    let mut noise = noisy(0.003);
    let wave = |round: u32| (1.0 + 0.5 * (round as f32 / 50.0).sin()) * noise(round);
    let mut plant = Plant::new(60);
    plant.run(2 * DAY + 314 - 2 * DAY % 314, wave);
    let (predicted, latest) = (plant.agent.prediction.load, plant.agent.demand.latest);
    assert!(predicted > 1.02 * latest, "{predicted} {latest}");
}

fn office_hours(round: u32) -> f32 {
    if (9..17).contains(&(round % DAY / 240)) {
        30.0
    } else {
        10.0
    }
}

#[test]
fn a_rise_that_comes_every_day_is_met_in_time_and_forgotten_once_it_stops() {
    let mut plant = Plant::new(15);
    let days = [(); 4].map(|()| failures(&plant.run(DAY, office_hours)));
    assert!(days[0] > 4 && days[1..] == [0; 3], "{days:?}");

    let most = [(); 8].map(|()| plant.run(DAY, |_| 10.0).iter().map(|it| it.0).max());
    assert!(most[0] > Some(39) && most[7] < Some(17), "{most:?}");
}

#[test]
fn what_was_learned_is_restored_whole_and_follows_a_change_of_request() {
    let mut plant = Plant::new(15);
    plant.run(2 * DAY, office_hours);
    let snapshot = plant.agent.snapshot();
    plant.agent = Agent::restore(&snapshot).unwrap();
    assert_eq!(plant.agent.snapshot(), snapshot);
    plant.agent.rescale(2.0);
    let outcomes = plant.run(DAY, |round| 2.0 * office_hours(round));
    assert_eq!(failures(&outcomes[240..]), 0);

    // No damage makes an agent that breaks its bounds.
    for index in (0..snapshot.len()).step_by(3) {
        let mut damaged = snapshot.clone();
        damaged[index] = 0xff - index as u8 % 2 * 0x80;
        let mut plant = Plant::new(15);
        plant.agent = Agent::restore(&damaged).unwrap_or_default();
        let outcomes = plant.run(30, |_| 10.0);
        assert!(outcomes.iter().all(|it| (12..=1000).contains(&it.0)));
    }
    assert!(Agent::restore(&snapshot[..snapshot.len() / 2]).is_none());
}

#[test]
fn consumers_that_stall_at_each_change_get_as_many_replicas_as_those_that_do_not() {
    let run = |stall| {
        let mut plant = Plant {
            stall,
            ..Plant::new(14)
        };
        let outcomes = plant.run(DAY, |_| 8.0);
        (outcomes, plant.agent.stalls.share)
    };
    let ((smooth, unstalled), (stalling, stalled)) = (run(0), run(2));
    for (round, (smooth, stalling)) in smooth.iter().zip(&stalling).enumerate() {
        let (smooth, stalling) = (smooth.0, stalling.0);
        assert!(
            smooth.abs_diff(stalling) <= 4,
            "round {round}: {smooth} {stalling}"
        );
    }
    assert!(unstalled == 0.0 && stalled > 0.2, "{stalled}");
}

#[test]
fn a_real_surge_during_a_stall_still_gets_its_replicas() {
    let mut plant = Plant {
        stall: 2,
        ..Plant::new(30)
    };
    while plant.step(8.0).0 == 30 {}
    let outcomes = plant.run(60, |_| 40.0);
    assert!(outcomes[59].0 >= 50, "{outcomes:?}");
}
