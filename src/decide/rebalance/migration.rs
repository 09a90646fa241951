//! The steps of one move, as a function from its stored phase and what is true now to one command.
//!
//! A phase is stored before what it stands for is done, and every command can be repeated. So a
//! crash at any point is repaired by asking again.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gate::Strategy;
use super::history::MoveResult;
use super::refusal::Refusal;

/// A plan that has waited this long, for a new leader perhaps, is dropped. It is also the API
/// server's own timeout, past which an eviction that got no answer can no longer happen.
pub const STALE_AFTER: Duration = Duration::from_secs(60);
/// How long a controller gets to create a replacement, and a replica to report that it saw it.
const REPORTS_WITHIN: Duration = Duration::from_secs(10);
/// How long both pods of a Surge serve. kube-proxy writes its rules at most once a second, so right after
/// it has added the new pod, it would go on sending requests to an old one that has stopped.
pub const OVERLAP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq, Serialize)]
pub enum Phase {
    #[default]
    Pending,
    Planned,
    Surging,
    Evicting,
    Replacing,
    RollingBack,
    Succeeded,
    Blocked,
    Failed,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Blocked | Self::Failed)
    }

    pub fn is_in_flight(self) -> bool {
        self != Self::Pending && !self.is_final()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldPod {
    Running,
    /// Running, but taken out of its ReplicaSet.
    Detached(Detached),
    Terminating,
    Gone,
}

impl OldPod {
    /// A detached pod may be given back while its eviction is under way, and is then the only one.
    pub fn is_evicted_only_if_unchanged(self) -> bool {
        matches!(self, Self::Detached(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detached {
    /// Its Deployment has all the available pods that it wants, without this one.
    pub superfluous: bool,
    /// Its ReplicaSet is current and wants a replica. Any other would delete the pod on sight.
    pub wanted_back: bool,
    /// Its Deployment wants no pods. Given back, it is deleted as any other would be.
    pub scaled_away: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    Target,
    Source,
    Elsewhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// `None` while it has no node.
    pub landing: Option<Landing>,
    pub bound_for: Duration,
    pub ready: bool,
    /// Whether any replica was asked about it by the scheduler.
    pub seen: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub strategy: Strategy,
    pub phase: Phase,
    pub in_phase_for: Duration,
    pub old: OldPod,
    /// How long the old pod has been detached and superfluous.
    pub superfluous_for: Duration,
    /// No eviction has been asked for, by this leader or by one before it.
    pub surely_not_evicted: bool,
    pub replacement: Option<Replacement>,
    /// Its owner says that it has all the pods that it wants, or is gone.
    pub workload_settled: bool,
    /// Why everything has to stop: a pause, the breaker, the mode, an opt-out, or its deletion.
    pub halt: Option<Refusal>,
    /// What the gate and the fit check say now, while the old pod is untouched.
    pub objection: Option<Refusal>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long a plan is published before it is acted on, so that every replica knows it.
    pub notice: Duration,
    /// How long a replacement gets to become Ready.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outcome {
    #[error("the replacement is Ready on the planned node")]
    Landed,
    #[error("the planned node was not available, and the replacement is Ready on another")]
    Diverted,
    #[error("the workload changed meanwhile, and needs no replacement")]
    Superseded,
    #[error("the replacement came back to the same node")]
    Returned,
    #[error("the scheduler placed the replacement without asking trimtab")]
    Unseen,
    #[error("no replacement became Ready in time")]
    TimedOut,
    #[error("the move was undone, and the pod is as it was")]
    RolledBack,
    #[error("the pod has started afresh, and its state was lost")]
    StateLost,
    #[error("{0}")]
    Refused(Refusal),
}

impl Outcome {
    pub fn phase(self) -> Phase {
        match self {
            Self::Landed | Self::Diverted | Self::Superseded => Phase::Succeeded,
            Self::Refused(_) => Phase::Blocked,
            Self::Returned | Self::Unseen | Self::TimedOut | Self::RolledBack | Self::StateLost => {
                Phase::Failed
            }
        }
    }

    pub fn result(self) -> MoveResult {
        match self.phase() {
            Phase::Succeeded => MoveResult::Worked,
            Phase::Blocked => MoveResult::Refused,
            _ => MoveResult::Missed,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Refused(refusal) => refusal.name(),
            other => format!("{other:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Wait,
    Enter(Phase),
    Detach,
    Reattach,
    Evict,
    Create,
    Finish(Outcome),
}

pub fn next(facts: &Facts, timing: &Timing) -> Command {
    use Command::{Create, Detach, Enter, Evict, Finish, Wait};
    use OldPod::{Gone, Running, Terminating};
    use Phase::{Evicting, Planned, Replacing, RollingBack, Surging};

    let Facts {
        strategy,
        phase,
        in_phase_for,
        old,
        halt,
        ..
    } = *facts;
    let refuse = |refusal| Finish(Outcome::Refused(refusal));
    let expired = (in_phase_for > timing.notice + STALE_AFTER).then_some(Refusal::Expired);
    let objection = halt.or(expired).or(facts.objection);
    let timed_out = in_phase_for > timing.timeout;

    match (phase, old) {
        (Planned, Running) => match objection {
            Some(refusal) => refuse(refusal),
            None if in_phase_for < timing.notice => Wait,
            None if strategy == Strategy::Surge => Enter(Surging),
            None => Enter(Evicting),
        },
        (Planned, _) => refuse(Refusal::PodGone),

        (Surging, Running) => objection.map_or(Detach, refuse),
        (Surging, OldPod::Detached(detached))
            if halt.is_some() || timed_out || detached.scaled_away =>
        {
            Enter(RollingBack)
        }
        (Surging, OldPod::Detached(detached))
            if detached.superfluous && facts.superfluous_for >= OVERLAP =>
        {
            Evict
        }

        (Evicting, Running) => objection.map_or(Evict, |refusal| {
            abandon_eviction(strategy, refusal, facts.surely_not_evicted)
        }),
        (Evicting, Terminating | Gone) if facts.surely_not_evicted => refuse(Refusal::PodGone),
        (Surging | Evicting | RollingBack, Terminating | Gone) => Enter(Replacing),

        (RollingBack, OldPod::Detached(detached)) => {
            resolve_detached(detached, halt == Some(Refusal::Paused))
        }
        (RollingBack, Running) if strategy.recreates() && in_phase_for <= STALE_AFTER => Wait,
        (RollingBack, Running) => halt.map_or(Finish(Outcome::RolledBack), refuse),

        // Nothing stops this, and it never times out: the saved copy is all that is left of the pod.
        (Replacing, Gone) if strategy.recreates() && facts.replacement.is_none() => Create,
        (Replacing, _) if strategy.recreates() && facts.replacement.is_none() => Wait,
        (Replacing, _) => verify(facts, timed_out),
        _ => Wait,
    }
}

/// How long until time alone changes what `next` says, if it ever does.
pub fn next_deadline(facts: &Facts, timing: &Timing) -> Option<Duration> {
    let in_phase = [
        timing.notice,
        timing.notice + STALE_AFTER,
        timing.timeout,
        STALE_AFTER,
        REPORTS_WITHIN,
    ]
    .map(|limit| limit.checked_sub(facts.in_phase_for));
    let since_bound = facts
        .replacement
        .and_then(|replacement| REPORTS_WITHIN.checked_sub(replacement.bound_for));
    let present = next(facts, timing);
    let changes_after = |wait: &Duration| {
        let mut later = *facts;
        later.in_phase_for += *wait;
        later.superfluous_for += *wait;
        if let Some(replacement) = later.replacement.as_mut().filter(|it| it.landing.is_some()) {
            replacement.bound_for += *wait;
        }
        next(&later, timing) != present
    };
    let overlap = OVERLAP.checked_sub(facts.superfluous_for);
    let limits = in_phase.into_iter().chain([since_bound, overlap]).flatten();
    // Most limits have to be passed, and not only reached.
    limits
        .map(|wait| wait + Duration::from_millis(1))
        .filter(changes_after)
        .min()
}

/// What to do when an eviction that may already have been asked for must not be asked for again.
pub fn abandon_eviction(strategy: Strategy, refusal: Refusal, surely_not_evicted: bool) -> Command {
    match strategy {
        // A PDB takes a moment to count the new pod.
        Strategy::Surge => Command::Wait,
        // An earlier request may still be under way, and then the saved copy is needed.
        _ if strategy.recreates() && !surely_not_evicted => Command::Enter(Phase::RollingBack),
        _ => Command::Finish(Outcome::Refused(refusal)),
    }
}

/// What to do with a detached pod whose move has been given up, or has vanished.
pub fn resolve_detached(detached: Detached, paused: bool) -> Command {
    if detached.wanted_back || detached.scaled_away {
        Command::Reattach
    } else if detached.superfluous && !paused {
        Command::Evict
    } else {
        Command::Wait
    }
}

/// A move that is cancelled now is still followed to its end, so that it keeps its place under the caps.
fn verify(facts: &Facts, timed_out: bool) -> Command {
    let overdue = facts.in_phase_for > REPORTS_WITHIN;
    let outcome = match facts.replacement {
        Some(Replacement {
            seen: false,
            bound_for,
            ..
        }) if bound_for > REPORTS_WITHIN => match facts.halt {
            // Only a PodMigration's watch tells the replicas what to steer.
            Some(Refusal::Cancelled) => Outcome::Refused(Refusal::Cancelled),
            _ => Outcome::Unseen,
        },
        Some(Replacement {
            landing: Some(landing),
            ready: true,
            seen: true,
            ..
        }) if facts.old == OldPod::Gone || timed_out => match landing {
            Landing::Target => Outcome::Landed,
            Landing::Elsewhere => Outcome::Diverted,
            Landing::Source => Outcome::Returned,
        },
        None if overdue && facts.workload_settled => Outcome::Superseded,
        Some(Replacement {
            landing: Some(_),
            seen: false,
            ..
        }) => return Command::Wait,
        _ if timed_out => Outcome::TimedOut,
        _ => return Command::Wait,
    };
    Command::Finish(outcome)
}
