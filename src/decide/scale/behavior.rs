//! Stabilization windows and step limits, with the meaning of the HorizontalPodAutoscaler's `behavior`.

use std::collections::VecDeque;
use std::time::Duration;

use crate::cluster::Timestamp;

/// The API's limits on a window and on a period.
const MAX_WINDOW: Duration = Duration::from_secs(3600);
const MAX_PERIOD: Duration = Duration::from_secs(1800);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Behavior {
    pub up: ScalingRules,
    pub down: ScalingRules,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScalingRules {
    pub window: Duration,
    /// A change by no more than this share of the replicas is not made.
    pub tolerance: f32,
    pub select: Select,
    /// Without any, the guards' own limit on a round holds.
    pub policies: Vec<StepPolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Select {
    #[default]
    LargestChange,
    SmallestChange,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepPolicy {
    pub step: Step,
    pub period: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Pods(u32),
    Percent(u32),
}

/// What a service was recommended, and what it had, for as long as a rule can look back.
#[derive(Clone, Debug, Default)]
pub struct ReplicaHistory {
    /// Each recommendation, and when it was last made.
    recommendations: VecDeque<(Timestamp, u32)>,
    /// Each earlier count of replicas, and the last round that began with it.
    counts: VecDeque<(Timestamp, u32)>,
    /// As in the HPA, only its own changes count against a policy.
    changes: VecDeque<Change>,
    /// It counts once the next round shows that it was made.
    decided: Option<Change>,
}

#[derive(Clone, Copy, Debug)]
struct Change {
    at: Timestamp,
    from: u32,
    to: u32,
}

impl ReplicaHistory {
    pub fn note_replicas(&mut self, now: Timestamp, replicas: u32) {
        // As in the HPA, a new leader takes the replicas for its first recommendation.
        if self.recommendations.is_empty() {
            self.recommendations.push_back((now, replicas));
        }
        extend(&mut self.counts, now, replicas, MAX_PERIOD);
        let made = self.decided.take().filter(|it| it.to == replicas);
        self.changes.extend(made);
        self.changes.retain_mut(|change| {
            change.at = change.at.min(now);
            now.since(change.at) < MAX_PERIOD
        });
    }

    pub fn note_decision(&mut self, at: Timestamp, from: u32, to: u32) {
        self.decided = (from != to).then_some(Change { at, from, to });
    }

    /// What `replicas` would be without its changes of the last `span`.
    fn replicas_before(&self, now: Timestamp, span: Duration, replicas: u32) -> u32 {
        let within = self.changes.iter().filter(|it| now.since(it.at) < span);
        let undone: i64 = within.map(|it| i64::from(it.from) - i64::from(it.to)).sum();
        (i64::from(replicas) + undone).try_into().unwrap_or(0)
    }

    /// The replicas that have been asked for throughout `span`, and so have had time to start.
    pub fn fewest_within(&self, now: Timestamp, span: Duration) -> u32 {
        recent(&self.counts, now, span).min().unwrap_or(0)
    }

    /// Moves `replicas` only as far as every recommendation in that direction's window agrees.
    pub fn stabilize(
        &mut self,
        behavior: &Behavior,
        now: Timestamp,
        replicas: u32,
        wish: u32,
    ) -> u32 {
        let share = wish as f32 / replicas.max(1) as f32 - 1.0;
        let is_tolerated = (-behavior.down.tolerance..=behavior.up.tolerance).contains(&share);
        let wish = if is_tolerated { replicas } else { wish };
        let within = |window| recent(&self.recommendations, now, window);
        let least = within(behavior.up.window).fold(wish, u32::min);
        let most = within(behavior.down.window).fold(wish, u32::max);
        extend(&mut self.recommendations, now, wish, MAX_WINDOW);
        replicas.clamp(least, most)
    }

    /// `None` if the rules set no limit.
    pub fn most(&self, rules: &ScalingRules, now: Timestamp, replicas: u32) -> Option<u32> {
        let change = rules.allowed_change(|policy| {
            let before = self.replicas_before(now, policy.period, replicas);
            let most = before.saturating_add(policy.step.of(before));
            most.saturating_sub(replicas)
        })?;
        Some(replicas.saturating_add(change))
    }

    pub fn fewest(&self, rules: &ScalingRules, now: Timestamp, replicas: u32) -> Option<u32> {
        let change = rules.allowed_change(|policy| {
            let before = self.replicas_before(now, policy.period, replicas);
            replicas.saturating_sub(before.saturating_sub(policy.step.of(before)))
        })?;
        Some(replicas - change)
    }
}

impl ScalingRules {
    fn allowed_change(&self, by_policy: impl Fn(&StepPolicy) -> u32) -> Option<u32> {
        let changes = self.policies.iter().map(by_policy);
        match self.select {
            Select::LargestChange => changes.max(),
            Select::SmallestChange => changes.min(),
            Select::Disabled => Some(0),
        }
    }
}

impl Step {
    /// The HPA rounds a percentage away from the replicas, in either direction.
    fn of(self, replicas: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => {
                let pods = (u64::from(replicas) * u64::from(percent)).div_ceil(100);
                pods.try_into().unwrap_or(u32::MAX)
            }
        }
    }
}

fn recent(
    values: &VecDeque<(Timestamp, u32)>,
    now: Timestamp,
    span: Duration,
) -> impl Iterator<Item = u32> {
    let newest_first = values.iter().rev();
    newest_first.map_while(move |&(at, value)| (now.since(at) < span).then_some(value))
}

/// A value that repeats takes one entry. A clock that was set back must not hold old entries for longer.
fn extend(values: &mut VecDeque<(Timestamp, u32)>, now: Timestamp, value: u32, keep: Duration) {
    if values.back().is_some_and(|&(at, _)| at > now) {
        values.iter_mut().for_each(|(at, _)| *at = now.min(*at));
    }
    values.pop_back_if(|(_, last)| *last == value);
    values.push_back((now, value));
    while values
        .pop_front_if(|(at, _)| now.since(*at) >= keep)
        .is_some()
    {}
}
