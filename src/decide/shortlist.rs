//! Which nodes a long reply names. Each name costs kube-scheduler more than ranking it costs trimtab.
//!
//! At the shipped weight the scheduler's own plugins choose among the nodes that trimtab likes best,
//! so the rest can be left out, unless the pod has a reason of its own to go elsewhere.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::place::{Candidate, Overload, Ranking, SchedulingRequest};
use super::scorer::Scorer;

/// kube-scheduler offers no more than this in clusters of up to about 200 nodes.
const MAX_FULL_REPLY: usize = 100;
/// Unless `percentageOfNodesToScore` is set, kube-scheduler offers no more than this at any size.
const MAX_USUAL_CANDIDATES: usize = 812;
/// How many nodes of a larger offer are valued in full for a short reply.
const MAX_VALUED: usize = 256;

/// Whether a reply about this many nodes may leave some out.
pub fn is_long(offered: usize) -> bool {
    offered > MAX_FULL_REPLY
}

/// A candidate's sort key. The least is the best, and a tie goes to the node that was offered first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    key: Reverse<u64>,
    index: usize,
}

impl Rank {
    /// Higher is better. `q` decides between equal `grades`.
    fn new<const N: usize>(index: usize, grades: [u8; N], q: f32) -> Self {
        // These bits compare as `f32::total_cmp` does.
        let q = if q.is_sign_negative() {
            !q.to_bits()
        } else {
            q.to_bits() | 1 << 31
        };
        let grades = grades
            .into_iter()
            .fold(0, |sum, grade| sum << 8 | u64::from(grade));
        Self {
            key: Reverse(grades << 32 | u64::from(q)),
            index,
        }
    }
}

fn keep_best(ranks: &mut Vec<Rank>, count: usize) {
    if ranks.len() > count {
        ranks.select_nth_unstable(count);
        ranks.truncate(count);
    }
}

/// For each candidate, whether it is among the `count` best, or the best of its zone: the
/// scheduler spreads replicas over zones by default, and needs a node in each to do so.
fn best_overall_and_by_zone(
    candidates: &[Candidate],
    count: usize,
    ranks: impl Iterator<Item = Rank>,
) -> Vec<bool> {
    let (mut best, mut by_zone) = (Vec::with_capacity(candidates.len()), FxHashMap::default());
    for rank in ranks {
        let zone = candidates[rank.index].place;
        let zone_best = by_zone.entry(zone).or_insert(rank);
        *zone_best = rank.min(*zone_best);
        best.push(rank);
    }
    keep_best(&mut best, count);
    let mut chosen = vec![false; candidates.len()];
    for rank in best.into_iter().chain(by_zone.into_values()) {
        chosen[rank.index] = true;
    }
    chosen
}

impl SchedulingRequest<'_> {
    /// A pod with soft constraints needs the full list, and so does one whose volumes or devices another
    /// extender may filter by.
    pub fn may_shorten(&self) -> bool {
        let rules = &self.pod.rules;
        let is_device = |resource: &str| resource.contains('/');
        is_long(self.nodes.len())
            && self.settings.shortlist > 0
            && rules.preferred_nodes.is_empty()
            && !rules.prefers_by_pods()
            && rules.pvcs.is_empty()
            && !rules.opaque
            && !rules
                .extended
                .iter()
                .any(|(resource, _)| is_device(resource))
    }

    /// The positions of the candidates that are worth valuing in full, in the order offered.
    pub(super) fn contenders(
        &self,
        candidates: &[Candidate],
        rough_q: impl Fn(&Candidate) -> f32,
    ) -> Vec<usize> {
        let all = 0..candidates.len();
        if candidates.len() <= MAX_USUAL_CANDIDATES || !self.may_shorten() {
            return all.collect();
        }
        let ranks = candidates.iter().enumerate().map(|(index, candidate)| {
            let grades = [candidate.preferred, !candidate.overloaded];
            Rank::new(index, grades.map(u8::from), rough_q(candidate))
        });
        let chosen =
            best_overall_and_by_zone(candidates, MAX_VALUED.max(self.settings.shortlist), ranks);
        all.filter(|&index| chosen[index]).collect()
    }

    fn shortlist(&self, ranking: &Ranking, open: impl Fn(usize) -> bool) -> Vec<bool> {
        if ranking.deferred {
            return (0..ranking.candidates.len()).map(open).collect();
        }
        let candidates = ranking.candidates.iter().enumerate();
        let ranks = candidates
            .filter(|&(index, candidate)| open(index) && candidate.concern.is_none())
            .map(|(index, candidate)| {
                // Among many equals, the node that the pod is assumed on must stay on the list.
                let assumed = candidate.node == ranking.best;
                let grades = [candidate.preferred.into(), candidate.score, assumed.into()];
                Rank::new(index, grades, candidate.q)
            });
        let mut listed =
            best_overall_and_by_zone(&ranking.candidates, self.settings.shortlist, ranks);
        for index in self.spreading_choices(ranking, open) {
            listed[index] = true;
        }
        listed
    }

    /// Of the nodes that tie with the best because it holds more pods of unknown use, those that the
    /// scheduler would spread to: the ones with the fewest such pods, and then the least requested.
    fn spreading_choices(&self, ranking: &Ranking, open: impl Fn(usize) -> bool) -> Vec<usize> {
        let candidates = &ranking.candidates;
        let best = candidates.iter().find(|it| it.node == ranking.best);
        let Some(best) = best.filter(|best| best.uncertainty > 0.0) else {
            return Vec::new();
        };
        let ties = candidates.iter().enumerate().filter(|&(index, it)| {
            it.score == best.score && it.uncertainty < best.uncertainty && open(index)
        });
        let rank = |(index, it): (usize, &Candidate)| {
            let node = self.cluster.node(it.node);
            let pods = u8::try_from(node.unknown_pods()).unwrap_or(u8::MAX);
            let requested = node.requested().millicores as f32 / node.capacity().cpu;
            Rank::new(index, [u8::MAX - pods], -requested)
        };
        let mut ranks: Vec<_> = ties.map(rank).collect();
        keep_best(&mut ranks, self.settings.shortlist);
        ranks.into_iter().map(|rank| rank.index).collect()
    }

    /// What filter answers for each offered node.
    pub fn filter(&self, scorer: &mut Scorer) -> Vec<FilterStatus> {
        let exclusions = self.exclusions();
        let Some(ranking) = self.may_shorten().then(|| self.rank(scorer)).flatten() else {
            return exclusions;
        };
        let listed = self.shortlist(&ranking, |index| exclusions[index].passes());
        let status = |listed| {
            if listed {
                FilterStatus::Passes
            } else {
                FilterStatus::LeftOut
            }
        };
        listed.into_iter().map(status).collect()
    }

    /// Takes the points from the nodes that prioritize leaves out, as the scheduler will.
    pub fn shorten(&self, ranking: &mut Ranking) {
        if self.may_shorten() {
            let listed = self.shortlist(ranking, |index| ranking.candidates[index].score > 0);
            for (candidate, listed) in ranking.candidates.iter_mut().zip(listed) {
                candidate.score *= u8::from(listed);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FilterStatus {
    #[default]
    Passes,
    Overloaded(Overload),
    /// Pods have lately failed to start there.
    Failing,
    /// The pod is a moved one's replacement, and is to go elsewhere.
    SteeredAway,
    /// It is not on the shortlist. No reason is sent: the scheduler shows them only if no node passes.
    LeftOut,
}

impl FilterStatus {
    pub fn passes(self) -> bool {
        self == Self::Passes
    }

    /// What the scheduler is told about a node that does not pass.
    pub fn reason(self) -> Option<String> {
        match self {
            Self::Passes | Self::LeftOut => None,
            Self::Overloaded(overload) => Some(overload.to_string()),
            Self::Failing => Some("trimtab has seen pods fail to start here".into()),
            Self::SteeredAway => Some("trimtab is moving this pod to another node".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::*;
    use crate::cluster::{NodeSpec, NodeTerm, ObjectName, Rules, Spread, Template};
    use crate::decide::place::Settings;

    /// Each node is a little fuller than the one before it.
    fn graded(count: usize, least: f32) -> Fixture {
        let names: Vec<_> = (0..count).map(|index| index.to_string()).collect();
        let cores = |index| least + 0.005 * index as f32;
        let nodes = names.iter().enumerate();
        Fixture::measured(
            &nodes
                .map(|(index, name)| (&**name, cores(index)))
                .collect::<Vec<_>>(),
        )
    }

    /// The nodes that pass filter, and those that get points from prioritize.
    fn named(f: &Fixture, rules: Rules, shortlist: usize) -> [Vec<usize>; 2] {
        let nodes: Vec<_> = f.cluster.nodes().map(|(id, _)| id).collect();
        let request = SchedulingRequest {
            cluster: &f.cluster,
            settings: &Settings {
                shortlist,
                ..Settings::default()
            },
            pod: &Template {
                rules,
                ..template("web", 100)
            },
            nodes: &nodes,
            now: f.now,
        };
        let statuses = request.filter(&mut Scorer::analytic());
        let candidates = request
            .rank(&mut Scorer::analytic())
            .map_or(Vec::new(), |mut ranking| {
                request.shorten(&mut ranking);
                ranking.candidates
            });
        [
            (0..nodes.len())
                .filter(|&index| statuses[index].passes())
                .collect(),
            (0..candidates.len())
                .filter(|&index| candidates[index].score > 0)
                .collect(),
        ]
    }

    #[test]
    fn a_long_reply_names_the_best_nodes_and_the_best_of_each_zone() {
        let mut f = graded(101, 1.0);
        for name in ["70", "90"] {
            let labels = [("topology.kubernetes.io/zone", "far")]
                .into_iter()
                .collect();
            f.cluster.apply_node(NodeSpec {
                labels,
                ..node(name)
            });
        }
        assert_eq!(named(&f, Rules::default(), 3), [[0, 1, 2, 70]; 2]);
    }

    #[test]
    fn the_node_that_the_pod_is_counted_on_keeps_its_points_among_equals() {
        let names: Vec<_> = (0..101).map(|index| index.to_string()).collect();
        let equals: Vec<_> = names.iter().map(|name| (&**name, 1.0)).collect();
        assert_eq!(
            named(&Fixture::measured(&equals), Rules::default(), 3)[1],
            [0, 1, 100]
        );
    }

    #[test]
    fn of_a_huge_offer_the_coolest_are_valued_and_one_in_each_zone_unless_the_reply_is_full() {
        let mut f = graded(1000, 1.0);
        let labels = [("topology.kubernetes.io/zone", "far")]
            .into_iter()
            .collect();
        f.cluster.apply_node(NodeSpec {
            labels,
            ..node("990")
        });
        let nodes: Vec<_> = f.cluster.nodes().map(|(id, _)| id).collect();
        let [short, full] = [16, 0].map(|shortlist| {
            let request = SchedulingRequest {
                cluster: &f.cluster,
                settings: &Settings {
                    shortlist,
                    ..Settings::default()
                },
                pod: &template("web", 100),
                nodes: &nodes,
                now: f.now,
            };
            request.rank(&mut Scorer::analytic()).unwrap().candidates
        });
        for (index, (short, full)) in short.into_iter().zip(full).enumerate() {
            assert!(full.q.is_finite());
            if index < MAX_VALUED || index == 990 {
                assert_eq!(short, full);
            } else {
                assert_eq!((short.score, short.q), (0, f32::NEG_INFINITY));
            }
        }
        assert_eq!(named(&f, Rules::default(), 3)[0], [0, 1, 2, 990]);
    }

    #[test]
    fn a_node_without_metrics_contends_in_a_huge_offer_by_its_assumed_load() {
        let names: Vec<_> = (0..900).map(|index| index.to_string()).collect();
        let busy: Vec<_> = names.iter().map(|name| (&**name, 6.0)).collect();
        let mut f = Fixture::measured(&busy);
        f.cluster.apply_node(node("new"));
        for name in &names {
            f.run(pod(&format!("on-{name}"), &template("hog", 2000)), name);
        }
        assert!(
            named(&f, Rules::default(), 3)
                .iter()
                .all(|named| named.contains(&900))
        );
    }

    #[test]
    fn filter_keeps_some_nodes_however_full_and_all_without_metrics() {
        let mut f = graded(101, 9.2);
        assert_eq!(named(&f, Rules::default(), 3)[0], [0, 1, 2]);
        f.wait(600);
        assert_eq!(named(&f, Rules::default(), 3)[0].len(), 101);
    }

    #[test]
    fn nothing_is_left_out_of_a_small_offer_or_for_a_pod_with_reasons_of_its_own() {
        let counts = |nodes, rules, shortlist| {
            named(&graded(nodes, 1.0), rules, shortlist).map(|named| named.len())
        };
        assert_eq!(counts(100, Rules::default(), 3), [100; 2]);
        assert_eq!(counts(101, Rules::default(), 0), [101; 2]);
        let reasons: [fn(&mut Rules); 5] = [
            |rules| rules.preferred_nodes.push((1, NodeTerm::default())),
            |rules| rules.spreads.push(Spread::default()),
            |rules| rules.pvcs.push(ObjectName::new("ns", "data")),
            |rules| rules.extended.push(("nvidia.com/gpu".into(), 1)),
            |rules| rules.opaque = true,
        ];
        for add in reasons {
            let mut rules = Rules::default();
            add(&mut rules);
            assert_eq!(counts(101, rules.clone(), 3), [101; 2], "{rules:?}");
        }
    }
}
