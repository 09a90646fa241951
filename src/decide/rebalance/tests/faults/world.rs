//! A cluster reduced to one move, and what must hold in it whatever the leader does.

use rand::RngExt;
use rand_pcg::Pcg64;

use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{Command, Detached, Landing, OldPod, Outcome, Phase};
use crate::decide::rebalance::refusal::Refusal;

/// The rule that was broken.
pub type Verdict = Result<(), &'static str>;

pub fn require(holds: bool, broken: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(broken) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Old {
    Running,
    Detached,
    Terminating,
    Gone,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct New {
    /// Its node, and since when.
    pub bound: Option<(Landing, u64)>,
    pub ready: bool,
    pub seen: bool,
}

/// A write, which the API server may get round to much later.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub command: Command,
    /// The version, of the old pod or of the status, on which it is conditional.
    pub version: Option<u32>,
}

#[derive(Debug)]
pub struct World {
    pub now: u64,
    pub strategy: Strategy,
    // The PodMigration's status.
    pub status_version: u32,
    pub phase: Phase,
    pub phase_since: u64,
    pub outcome: Option<Outcome>,
    pub saved_copy: bool,
    // The workload.
    pub old: Old,
    pub old_version: u32,
    pub new: Option<New>,
    pub copy_was_made: bool,
    pub evicted: bool,
    pub rolled_out: bool,
    pub scaled_away: bool,
    // What people and the gate say.
    pub halt: Option<Refusal>,
    pub objection: Option<Refusal>,
    pub never_ready: bool,
}

impl World {
    pub fn planned(strategy: Strategy) -> Self {
        Self {
            now: 0,
            strategy,
            status_version: 0,
            phase: Phase::Planned,
            phase_since: 0,
            outcome: None,
            saved_copy: false,
            old: Old::Running,
            old_version: 0,
            new: None,
            copy_was_made: false,
            evicted: false,
            rolled_out: false,
            scaled_away: false,
            halt: None,
            objection: None,
            never_ready: false,
        }
    }

    pub fn new_is_ready(&self) -> bool {
        self.new.is_some_and(|new| new.ready)
    }

    pub fn old_pod(&self) -> OldPod {
        match self.old {
            Old::Running => OldPod::Running,
            Old::Terminating => OldPod::Terminating,
            Old::Gone => OldPod::Gone,
            Old::Detached => OldPod::Detached(Detached {
                superfluous: self.new_is_ready() || self.scaled_away,
                wanted_back: !self.rolled_out && !self.scaled_away,
                scaled_away: self.scaled_away,
            }),
        }
    }

    /// What people, nodes and other controllers do to a move.
    pub fn suffer(&mut self, rng: &mut Pcg64) {
        let owned = self.strategy != Strategy::Recreate;
        let halts = [
            Refusal::Paused,
            Refusal::BreakerTripped,
            Refusal::OptedOut,
            Refusal::Cancelled,
        ];
        match rng.random_range(0..14) {
            // A deletion cannot be taken back.
            0..=5 if self.halt == Some(Refusal::Cancelled) => {}
            index @ 0..=3 => self.halt = Some(halts[index]),
            4 | 5 => self.halt = None,
            6 => self.objection = Some(Refusal::NodeUnavailable),
            7 => self.objection = None,
            8 => self.never_ready = !self.never_ready,
            9 => self.new.iter_mut().for_each(|new| new.ready = false),
            10 => self.new = None,
            11 if self.old != Old::Gone => self.set_old(Old::Terminating),
            12 => self.rolled_out = owned,
            13 => self.scaled_away = owned,
            _ => {}
        }
    }

    /// One second's work by the controllers, the scheduler and the kubelets.
    pub fn tick(&mut self, rng: &mut Pcg64) {
        self.now += 1;
        if rng.random_bool(0.5) {
            return;
        }
        let unwanted = self.scaled_away || (self.rolled_out && self.new_is_ready());
        match self.old {
            Old::Terminating if rng.random_bool(0.3) => self.set_old(Old::Gone),
            Old::Running if unwanted => self.set_old(Old::Terminating),
            _ => {}
        }
        let wanted = !self.scaled_away && (self.old != Old::Running || self.rolled_out);
        match &mut self.new {
            _ if self.strategy != Strategy::Recreate && !wanted => self.new = None,
            None if self.strategy != Strategy::Recreate => self.new = Some(New::default()),
            None => {}
            Some(new) if new.bound.is_none() => {
                let nodes = [
                    Landing::Target,
                    Landing::Target,
                    Landing::Elsewhere,
                    Landing::Source,
                ];
                new.bound = Some((nodes[rng.random_range(0..nodes.len())], self.now));
                new.seen = rng.random_bool(0.9);
            }
            Some(new) => new.ready |= !self.never_ready,
        }
    }

    /// Judges a command by what is true as it is sent.
    pub fn permits(&self, command: Command) -> Verdict {
        match (command, self.old) {
            (Command::Evict, Old::Detached) => {
                require(self.halt != Some(Refusal::Paused), "evicted during a pause")?;
                require(
                    self.new_is_ready() || self.scaled_away,
                    "evicted the only Ready pod",
                )
            }
            (Command::Evict, _) if self.strategy == Strategy::Surge => {
                Err("evicted a lone replica")
            }
            (Command::Evict | Command::Detach, _) => {
                require(
                    self.halt.or(self.objection).is_none(),
                    "touched a pod against a refusal",
                )?;
                require(
                    self.phase != Phase::Planned,
                    "acted before storing the phase",
                )?;
                require(self.now - self.phase_since < 120, "acted on a stale plan")
            }
            (Command::Reattach, _) => require(
                !self.rolled_out || self.scaled_away,
                "gave a pod to a ReplicaSet that would delete it",
            ),
            (Command::Create, _) => require(self.saved_copy, "had no copy to create"),
            (Command::Finish(Outcome::Landed), _) => require(
                self.new.is_some_and(|new| {
                    new.ready && matches!(new.bound, Some((Landing::Target, _)))
                }),
                "claimed a landing that did not happen",
            ),
            (Command::Finish(_), old) => require(old != Old::Detached, "left a pod detached"),
            _ => Ok(()),
        }
    }

    pub fn version_for(&self, command: Command) -> u32 {
        match command {
            Command::Enter(_) | Command::Finish(_) => self.status_version,
            _ => self.old_version,
        }
    }

    pub fn serve(&mut self, request: Request) -> Verdict {
        if request
            .version
            .is_some_and(|version| version != self.version_for(request.command))
        {
            return Ok(());
        }
        match (request.command, self.old) {
            (Command::Enter(phase), _) => self.enter(phase),
            (Command::Finish(outcome), _) => {
                self.saved_copy &= self.phase == Phase::Replacing;
                self.outcome = Some(outcome);
                self.enter(outcome.phase());
            }
            (Command::Detach, _) => self.set_old(Old::Detached),
            (Command::Reattach, _) => self.set_old(Old::Running),
            (Command::Evict, Old::Running) if self.strategy == Strategy::Surge => {
                return Err("a late eviction hit a pod that had been given back");
            }
            (Command::Evict, Old::Running | Old::Detached) => {
                self.evicted = true;
                self.set_old(Old::Terminating);
            }
            (Command::Create, Old::Gone) if self.new.is_none() => {
                (self.new, self.copy_was_made) = (Some(New::default()), true);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn no_pod_is_lost(&self) -> Verdict {
        let owed = self.strategy == Strategy::Recreate && self.evicted && !self.copy_was_made;
        require(
            !owed || (self.saved_copy && self.outcome.is_none()),
            "lost a bare pod",
        )
    }

    fn enter(&mut self, phase: Phase) {
        self.saved_copy |= phase == Phase::Evicting && self.strategy == Strategy::Recreate;
        (self.phase, self.phase_since) = (phase, self.now);
        self.status_version += 1;
    }

    fn set_old(&mut self, old: Old) {
        self.old = old;
        self.old_version += 1;
    }
}
