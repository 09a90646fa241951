//! Keeps the score between a ServiceScaler that only recommends, and the HPA that scales its target.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::decide::scale::behavior::ReplicaHistory;
use crate::decide::scale::{Clock, Decision, SATURATED, Service};
use crate::live::api::service_scaler::{Comparison, Score};

/// A longer gap between two rounds was not watched, and counts for neither.
const MAX_GAP_ROUNDS: u32 = 4;

pub struct Scorekeeper {
    pub totals: Comparison,
    /// What trimtab and the HPA have wanted.
    wanted: [ReplicaHistory; 2],
    last_round: Option<Clock>,
}

impl Scorekeeper {
    /// Goes on from `saved` if that is against the same HPA.
    pub fn new(hpa_name: &str, saved: Option<&Comparison>) -> Self {
        let saved = saved.filter(|saved| saved.hpa_name == hpa_name).cloned();
        Self {
            totals: saved.unwrap_or_else(|| Comparison {
                hpa_name: hpa_name.into(),
                since: Time(jiff::Timestamp::now()),
                trimtab: Score::default(),
                hpa: Score::default(),
            }),
            wanted: Default::default(),
            last_round: None,
        }
    }

    /// Both are judged on the same load, and both wait a start-up for their replicas.
    pub fn record(&mut self, service: &Service, decision: Decision, by_hpa: u32, clock: Clock) {
        let last_round = self.last_round.replace(clock).unwrap_or(clock);
        let passed = clock.now.since(last_round.now);
        let passed = passed.min(MAX_GAP_ROUNDS * clock.round).as_secs_f64();
        let sides = [
            (&mut self.totals.trimtab, decision.replicas),
            (&mut self.totals.hpa, by_hpa),
        ];
        for ((score, replicas), wanted) in sides.into_iter().zip(&mut self.wanted) {
            wanted.note_replicas(clock.now, replicas);
            let Some(plan) = decision.plan.filter(|_| !service.paused) else {
                continue;
            };
            let fullest = match service.limits.latency_objective {
                Some(_) => plan.allowed_utilization,
                None => SATURATED,
            };
            let start_up = service.start_up.max(Duration::from_millis(1));
            let ready = wanted.fewest_within(clock.now, start_up);
            score.replica_hours += f64::from(replicas) * passed / 3600.0;
            if plan.load > fullest * ready as f32 {
                score.short_seconds += passed;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Timestamp;
    use crate::decide::scale::{CapacityTarget, ROUND, Reason, fixture};

    #[test]
    fn each_side_pays_for_what_it_wants_and_is_short_until_its_replicas_have_started() {
        let mut keeper = Scorekeeper::new("web", None);
        // The load doubles after half an hour. trimtab is two minutes early, and the HPA a minute late.
        for round in 0..=240 {
            let from = |first: u32| if round >= first { 2 } else { 1 };
            let decision = Decision {
                replicas: 5 * from(113),
                reason: Reason::Steady,
                plan: Some(CapacityTarget {
                    load: 4.0 * from(121) as f32,
                    expected_peak: 0.0,
                    allowed_utilization: 0.75,
                }),
            };
            let clock = Clock {
                now: Timestamp::default() + round * ROUND,
                round: ROUND,
            };
            keeper.record(&fixture::service(5, 4.0), decision, 6 * from(125), clock);
        }
        let figures = |it: &Score| ((it.replica_hours * 100.0).round(), it.short_seconds);
        let totals = &keeper.totals;
        assert_eq!(figures(&totals.trimtab), (767.0, 0.0));
        assert_eq!(figures(&totals.hpa), (890.0, 105.0));

        assert_eq!(&Scorekeeper::new("web", Some(totals)).totals, totals);
        let another = Scorekeeper::new("other", Some(totals));
        assert_eq!(another.totals.hpa, Score::default());
    }
}
