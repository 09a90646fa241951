//! Turns the candidates' Q into the extender protocol's points.

use super::Candidate;
use crate::cluster::NodeId;
use crate::decide::locality::LocalityCost;

/// A node this much fuller than the best one scores nothing.
const ZERO_SCORE_GAP: f32 = 0.25;

pub struct Scale<'a> {
    /// What a gap of a whole node's utilization costs.
    pub full_load: f32,
    pub locality: &'a LocalityCost<'a>,
}

impl Scale<'_> {
    /// Scores a group from `top` down, by how far each is behind the group's best, which it returns.
    ///
    /// The square root spends the few points on the close contenders, while true ties stay ties for the
    /// scheduler's own plugins to break. Overloaded nodes get nothing if another has room.
    pub fn score_group(
        &self,
        candidates: &mut [Candidate],
        in_group: impl Fn(&Candidate) -> bool,
        top: u8,
    ) -> Option<NodeId> {
        let has_room = candidates.iter().any(|it| it.has_room && in_group(it));
        let contends = |it: &Candidate| {
            it.q != f32::NEG_INFINITY
                && it.concern.is_none()
                && in_group(it)
                && !(has_room && it.overloaded)
        };
        let contenders = || candidates.iter().filter(|it| contends(it));
        let best = *contenders().max_by(|a, b| a.q.total_cmp(&b.q))?;

        let best_margin = self.margin(&best);
        let gap = |it: &Candidate| {
            let expected = (best.q - it.q) / self.full_load;
            if best_margin > 0.0 {
                (expected - (best_margin - self.margin(it)).max(0.0)).max(0.0)
            } else {
                expected
            }
        };
        // Q counts a hot node or a spare one as far behind, which is moot once the leaders may be full too.
        let leaders_may_be_full =
            best.uncertainty > 0.0 && !contenders().any(|it| it.has_room && gap(it) == 0.0);
        for candidate in candidates.iter_mut().filter(|it| contends(it)) {
            let ties = leaders_may_be_full && candidate.worst_case() <= best.worst_case();
            let gap = if ties { 0.0 } else { gap(candidate) };
            let lost = (f32::from(top) * (gap / ZERO_SCORE_GAP).sqrt()).round();
            candidate.score = top.saturating_sub(lost as u8);
        }
        Some(best.node)
    }

    /// The part of a node's uncertainty that Q does not already charge as crowding of replicas.
    fn margin(&self, candidate: &Candidate) -> f32 {
        if candidate.uncertainty == 0.0 {
            return 0.0;
        }
        let crowding = self.locality.crowding_cost(candidate.node) / self.full_load;
        (candidate.uncertainty - crowding).max(0.0)
    }
}
