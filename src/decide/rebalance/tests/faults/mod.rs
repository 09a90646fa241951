//! The state machine under seeded schedules of faults: leaders that die, requests that are refused,
//! lost, unanswered or served late, and people and nodes that interfere.
//!
//! `Run` carries out commands as `live/rebalancer/driver.rs` does.

mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use self::world::{Old, Request, Verdict, World, require};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::*;
use crate::decide::rebalance::refusal::Refusal;

const SCHEDULES: u64 = 30_000;
/// In seconds, as all times here. After it nothing goes wrong any more.
const STORM: u64 = 240;
const TO_SETTLE: u64 = 300;
const TIMING: Timing = Timing {
    notice: Duration::from_secs(1),
    timeout: Duration::from_secs(90),
};

#[derive(Clone, Copy)]
struct Machine {
    next: fn(&Facts) -> Command,
    evicts_only_if_unchanged: fn(OldPod) -> bool,
    /// Whether Recreate writes the status before each eviction.
    fences_status: bool,
}

const SHIPPED: Machine = Machine {
    next: |facts| next(facts, &TIMING),
    evicts_only_if_unchanged: OldPod::is_evicted_only_if_unchanged,
    fences_status: true,
};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Answered,
    Refused,
    Lost,
    Unanswered,
    Late,
}

/// What a leader forgets when it dies.
#[derive(Default)]
struct Leader {
    starts: u64,
    surely_not_evicted: bool,
}

struct Run {
    machine: Machine,
    rng: Pcg64,
    world: World,
    leader: Leader,
    /// How likely each kind of fault is at each step.
    hazard: f64,
    late: Vec<(u64, Request)>,
}

impl Run {
    fn play(machine: Machine, seed: u64) -> Result<(Strategy, Outcome), String> {
        let mut rng = Pcg64::seed_from_u64(seed);
        let strategy = [Strategy::Evict, Strategy::Surge, Strategy::Recreate][seed as usize % 3];
        let mut run = Self {
            machine,
            hazard: rng.random_range(0.0..0.5),
            rng,
            world: World::planned(strategy),
            leader: Leader::default(),
            late: Vec::new(),
        };
        match run.until_settled() {
            Ok(outcome) => Ok((strategy, outcome)),
            Err(broken) => Err(format!("{broken}, with seed {seed}: {:?}", run.world)),
        }
    }

    fn until_settled(&mut self) -> Result<Outcome, &'static str> {
        loop {
            self.second()?;
            let tidy = self.late.is_empty() && self.world.old != Old::Detached;
            if let Some(outcome) = self.world.outcome.filter(|_| tidy) {
                return Ok(outcome);
            }
            require(self.world.now < STORM + TO_SETTLE, "never settled")?;
        }
    }

    fn second(&mut self) -> Verdict {
        let now = self.world.now;
        if now == STORM {
            self.hazard = 0.0;
            self.world.never_ready = false;
            self.world.halt.take_if(|halt| *halt == Refusal::Paused);
        }
        if self.rng.random_bool(self.hazard) {
            self.world.suffer(&mut self.rng);
        }
        if self.rng.random_bool(self.hazard / 5.0) && now >= self.leader.starts {
            let starts = now + self.rng.random_range(1..150);
            self.leader = Leader {
                starts,
                ..Leader::default()
            };
        }
        for (_, request) in self.late.extract_if(.., |(due, _)| *due <= now) {
            self.world.serve(request)?;
        }
        if now >= self.leader.starts {
            self.lead()?;
        }
        self.world.tick(&mut self.rng);
        self.world.no_pod_is_lost()
    }

    fn lead(&mut self) -> Verdict {
        let paused = self.world.halt == Some(Refusal::Paused);
        let command = match (self.world.outcome, self.world.old_pod()) {
            (None, _) => (self.machine.next)(&self.facts()),
            (Some(_), OldPod::Detached(stray)) => tidy(stray, paused),
            (Some(_), _) => Command::Wait,
        };
        if command == Command::Wait {
            return Ok(());
        }
        if (command, self.world.strategy) == (Command::Evict, Strategy::Recreate) {
            self.world.status_version += u32::from(self.machine.fences_status);
        }
        let none_before = self.leader.surely_not_evicted;
        self.leader.surely_not_evicted &= command != Command::Evict;
        match (command, self.send(command)?) {
            (Command::Enter(Phase::Surging | Phase::Evicting), Fate::Answered) => {
                self.leader.surely_not_evicted = true;
            }
            (Command::Evict, Fate::Refused) if self.world.outcome.is_none() => {
                let refusal = Refusal::EvictionRefused;
                self.send(abandon_eviction(self.world.strategy, refusal, none_before))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn send(&mut self, command: Command) -> Result<Fate, &'static str> {
        self.world.permits(command)?;
        let fate = match self.rng.random_bool(self.hazard) {
            true => [Fate::Refused, Fate::Lost, Fate::Unanswered, Fate::Late]
                [self.rng.random_range(0..4)],
            false => Fate::Answered,
        };
        let conditional = match command {
            Command::Evict => (self.machine.evicts_only_if_unchanged)(self.world.old_pod()),
            other => other != Command::Create,
        };
        let version = conditional.then(|| self.world.version_for(command));
        let request = Request { command, version };
        match fate {
            Fate::Answered | Fate::Unanswered => self.world.serve(request)?,
            Fate::Late => {
                let delay = self.rng.random_range(1..STALE_AFTER.as_secs());
                self.late.push((self.world.now + delay, request));
            }
            Fate::Refused | Fate::Lost => {}
        }
        Ok(fate)
    }

    fn facts(&self) -> Facts {
        let world = &self.world;
        let since = |then: u64| Duration::from_secs(world.now - then);
        // A new leader times a phase afresh once the pod has been touched.
        let witnessed = |then: u64| since(then.max(self.leader.starts));
        let untouched = world.old == Old::Running && world.phase != Phase::RollingBack;
        // The status remembers a copy, so one that is deleted later is not made again.
        let remembered = world.copy_was_made.then(Default::default);
        Facts {
            strategy: world.strategy,
            phase: world.phase,
            in_phase_for: match untouched {
                true => since(world.phase_since),
                false => witnessed(world.phase_since),
            },
            old: world.old_pod(),
            surely_not_evicted: self.leader.surely_not_evicted,
            replacement: world.new.or(remembered).map(|new| Replacement {
                landing: new.bound.map(|(landing, _)| landing),
                bound_for: new.bound.map_or(Duration::ZERO, |(_, at)| witnessed(at)),
                ready: new.ready,
                seen: new.seen,
            }),
            workload_settled: world.old == Old::Gone && (world.scaled_away || world.new_is_ready()),
            halt: world.halt,
            objection: world.objection.filter(|_| untouched),
        }
    }
}

#[test]
fn every_schedule_of_faults_ends_with_no_pod_harmed() {
    let endings: BTreeSet<_> = (0..SCHEDULES)
        .map(|seed| Run::play(SHIPPED, seed).unwrap())
        .map(|(strategy, outcome)| format!("{strategy:?} {}", outcome.name()))
        .collect();
    // Or the schedules would be too mild to say anything.
    let common =
        "Landed Diverted Returned Unseen TimedOut Paused Cancelled Expired PodGone NodeUnavailable";
    for (strategy, own) in [
        ("Evict", "Superseded EvictionRefused"),
        ("Surge", "Superseded RolledBack"),
        ("Recreate", "RolledBack EvictionRefused"),
    ] {
        for outcome in common.split(' ').chain(own.split(' ')) {
            assert!(
                endings.contains(&format!("{strategy} {outcome}")),
                "no {strategy} ended as {outcome}"
            );
        }
    }
}

#[test]
fn the_schedules_catch_a_machine_that_is_broken() {
    fn misled(facts: &Facts, mislead: impl Fn(&mut Facts)) -> Command {
        let mut facts = *facts;
        mislead(&mut facts);
        next(&facts, &TIMING)
    }
    fn misjudging(facts: &Facts, misjudge: fn(&mut Detached)) -> Command {
        misled(facts, |facts| {
            if let OldPod::Detached(pod) = &mut facts.old {
                misjudge(pod);
            }
        })
    }
    let with = |next| Machine { next, ..SHIPPED };
    for (machine, expected) in [
        (
            with(|f| misled(f, |f| f.objection = None)),
            "against a refusal",
        ),
        (
            with(|f| misled(f, |f| f.in_phase_for *= 10)),
            "lost a bare pod",
        ),
        (
            with(|f| misled(f, |f| f.surely_not_evicted = true)),
            "lost a bare pod",
        ),
        (
            with(|f| misled(f, |f| f.in_phase_for = Duration::ZERO)),
            "never settled",
        ),
        (
            with(|f| misjudging(f, |pod| pod.superfluous = true)),
            "the only Ready pod",
        ),
        (
            with(|f| misjudging(f, |pod| pod.wanted_back = true)),
            "would delete it",
        ),
        (
            Machine {
                evicts_only_if_unchanged: |_| false,
                ..SHIPPED
            },
            "a late eviction",
        ),
        (
            Machine {
                fences_status: false,
                ..SHIPPED
            },
            "lost a bare pod",
        ),
    ] {
        let caught = (0..SCHEDULES).find_map(|seed| Run::play(machine, seed).err());
        assert!(
            caught
                .as_ref()
                .is_some_and(|found| found.contains(expected)),
            "{expected}: {caught:?}"
        );
    }
}
