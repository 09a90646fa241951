//! How many standard errors above its prediction a service has to plan, to meet its success rate.
//!
//! Each round adds the margin that would just have served its load, weighted by that load. The margin
//! to keep is a quantile of those.

pub const BINS: usize = 48;
const BIN_WIDTH: f32 = 0.25;
const MIN_MARGIN: f32 = -2.0;
/// In rounds.
const WINDOW: f32 = 11_520.0;
/// The tail that is fitted holds this multiple of the load that may fail, but no more than this share of all.
const TAIL_MULTIPLE: f32 = 12.0;
const MAX_TAIL: f32 = 0.1;
/// The first guess counts for the time in which this many rounds may fail.
const PRIOR_FAILURES: f32 = 6.0;
/// The first guess takes the errors to have an exponential tail of this scale.
const PRIOR_TAIL: f32 = 0.55;
/// Jumps that no margin would have covered may use up only this share of the allowed failures.
/// Otherwise one flash crowd would buy the largest margin for days, and to no avail.
const MAX_SHARE_OF_JUMPS: f32 = 0.5;
const MAX_CORRECTION: f32 = 3.0;

#[derive(Clone, Debug)]
pub struct Headroom {
    /// The load that needed each margin. The last bin holds the jumps.
    pub(super) needs: [f32; BINS],
    /// The part of that load, jumps aside, that found too small a margin.
    pub(super) missed: f32,
    pub(super) rounds: u32,
}

impl Default for Headroom {
    fn default() -> Self {
        Self {
            needs: [0.0; BINS],
            missed: 0.0,
            rounds: 0,
        }
    }
}

impl Headroom {
    pub fn record(&mut self, needed: f32, kept: f32, load: f32) {
        self.rounds = self.rounds.saturating_add(1);
        for need in &mut self.needs {
            *need *= 1.0 - 1.0 / WINDOW;
        }
        let bin = ((needed - MIN_MARGIN) / BIN_WIDTH) as usize;
        self.needs[bin.min(BINS - 1)] += load;
        self.missed *= 1.0 - 1.0 / WINDOW;
        if needed > kept && bin < BINS - 1 {
            self.missed += load;
        }
    }

    pub fn margin(&self, success_rate: f32) -> f32 {
        let failure_rate = 1.0 - success_rate;
        let prior = -PRIOR_TAIL * failure_rate.ln();
        let allowed = failure_rate * self.needs.iter().sum::<f32>();
        if allowed <= 0.0 {
            return prior;
        }
        let [ordinary @ .., jumps] = &self.needs;
        let allowed = allowed - jumps.min(MAX_SHARE_OF_JUMPS * allowed);
        // Where the past has been a poor guide, more has failed than was allowed, and that is made up for.
        let allowed = allowed / (self.missed / allowed).clamp(1.0, MAX_CORRECTION);

        // The few rounds beyond the quantile itself would make it wander, so a longer tail is fitted.
        let wanted = allowed * (MAX_TAIL / failure_rate).clamp(1.1, TAIL_MULTIPLE);
        let (mut tail, mut moment, mut start) = (0.0, 0.0, 0.0);
        for (bin, &need) in ordinary.iter().enumerate().rev() {
            let taken = need.min(wanted - tail);
            if taken > 0.0 {
                let width = taken / need;
                start = (bin + 1) as f32 - width;
                tail += taken;
                moment += taken * (start + width / 2.0);
            }
        }
        if tail <= allowed {
            return prior;
        }
        let mean_excess = moment / tail - start;
        let measured = MIN_MARGIN + BIN_WIDTH * (start + mean_excess * (tail / allowed).ln());
        let evidence = self.rounds as f32 * failure_rate;
        prior + (measured - prior) * evidence / (evidence + PRIOR_FAILURES)
    }
}
