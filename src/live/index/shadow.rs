//! How the scheduler's choices have compared with trimtab's in shadow mode, and what that says.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// Fewer pods than this say little.
const MIN_PODS: u64 = 20;
/// From this share of clearly worse choices on, placement is worth turning on.
const WORTH_IT_FROM: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ShadowTally {
    pub pods: u64,
    /// Those that the scheduler put on a clearly worse node.
    pub worse: u64,
    /// Those that it put past a ceiling, where trimtab's node had room.
    pub overloading: u64,
}

impl Add for ShadowTally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for ShadowTally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl ShadowTally {
    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            pods: by(self.pods, other.pods),
            worse: by(self.worse, other.worse),
            overloading: by(self.overloading, other.overloading),
        }
    }

    pub fn verdict(&self) -> String {
        let Self {
            pods,
            worse,
            overloading,
        } = *self;
        if pods == 0 {
            return "No verdict yet: it needs a scheduler that calls trimtab, new pods, and fresh metrics.".into();
        }
        let conclusion = if overloading > 0 {
            format!(
                "It put {overloading} past a ceiling where trimtab had room. Verdict: turn placement on, with extender.mode: active."
            )
        } else if pods < MIN_PODS {
            format!("No verdict yet: it needs {MIN_PODS} pods.")
        } else if worse as f64 >= WORTH_IT_FROM * pods as f64 {
            "Verdict: there is room to gain, so turn placement on, with extender.mode: active."
                .into()
        } else {
            "Verdict: placement alone would gain little here. The dry run shows what moves would add.".into()
        };
        format!(
            "The scheduler did about as well as trimtab would have for {} of {pods} pods. {conclusion}",
            pods.saturating_sub(worse)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_waits_for_enough_pods_unless_one_was_put_past_a_ceiling() {
        for ([pods, worse, overloading], says) in [
            ([0, 0, 0], "needs a scheduler that calls"),
            ([19, 19, 0], "needs 20 pods"),
            ([3, 1, 1], "turn placement on"),
            ([20, 2, 0], "turn placement on"),
            (
                [20, 1, 0],
                "for 19 of 20 pods. Verdict: placement alone would gain little",
            ),
        ] {
            let tally = ShadowTally {
                pods,
                worse,
                overloading,
            };
            assert!(tally.verdict().contains(says), "{}", tally.verdict());
        }
    }
}
