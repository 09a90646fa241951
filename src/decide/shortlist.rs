//! Which nodes a long reply names. Each name costs kube-scheduler more than ranking it costs trimtab.
//!
//! At the shipped weight the scheduler's own plugins choose among the nodes that trimtab likes best,
//! so the rest can be left out, unless the pod has a reason of its own to go elsewhere.

use rustc_hash::FxHashMap;

use super::place::{Candidate, Offer, Overload, Ranking};
use super::value::Valuer;

/// kube-scheduler offers no more than this in clusters of up to about 200 nodes.
const LONGEST_FULL_REPLY: usize = 100;

/// Whether a reply about this many nodes may leave some out.
pub fn is_long(offered: usize) -> bool {
    offered > LONGEST_FULL_REPLY
}

impl Offer<'_> {
    /// Not for a pod with preferences, nor one whose volumes or devices another extender may filter by.
    pub fn may_shorten(&self) -> bool {
        let rules = &self.pod.rules;
        let is_device = |resource: &str| resource.contains('/');
        is_long(self.nodes.len())
            && self.settings.shortlist > 0
            && rules.preferred_nodes.is_empty()
            && !rules.prefers_by_pods()
            && rules.claims.is_empty()
            && !rules.opaque
            && !rules
                .extended
                .iter()
                .any(|(resource, _)| is_device(resource))
    }

    /// For each candidate, whether it is among the best, or the best of its zone: the scheduler
    /// spreads replicas over zones by default, and needs a node in each to do so.
    fn shortlist(&self, ranking: &Ranking, open: impl Fn(usize) -> bool) -> Vec<bool> {
        let candidates = &ranking.candidates;
        let best_first = |&a: &usize, &b: &usize| {
            let (first, second): (&Candidate, &Candidate) = (&candidates[a], &candidates[b]);
            // Among many equals, the one that the ledger counts the pod on must stay in the running.
            let standing = |it: &Candidate| (it.favourite, it.score, it.node == ranking.best);
            standing(second)
                .cmp(&standing(first))
                .then_with(|| second.q.total_cmp(&first.q).then(a.cmp(&b)))
        };
        let mut best: Vec<_> = (0..candidates.len()).filter(|&index| open(index)).collect();
        let mut by_zone = FxHashMap::default();
        for &index in &best {
            let zone = self.cluster.node(candidates[index].node).place();
            let leader = by_zone.entry(zone).or_insert(index);
            *leader = std::cmp::min_by(*leader, index, best_first);
        }
        if best.len() > self.settings.shortlist {
            best.select_nth_unstable_by(self.settings.shortlist, best_first);
            best.truncate(self.settings.shortlist);
        }
        let mut listed = vec![false; candidates.len()];
        for index in best.into_iter().chain(by_zone.into_values()) {
            listed[index] = true;
        }
        listed
    }

    /// What filter answers for each offered node.
    pub fn sift(&self, valuer: &mut Valuer) -> Vec<Verdict> {
        let overloads = self.filter();
        match self.may_shorten().then(|| self.rank(valuer)).flatten() {
            Some(ranking) => {
                let listed = self.shortlist(&ranking, |index| overloads[index].is_none());
                let verdict = |listed| {
                    if listed {
                        Verdict::Passes
                    } else {
                        Verdict::LeftOut
                    }
                };
                listed.into_iter().map(verdict).collect()
            }
            None => {
                let verdict =
                    |overload: Option<_>| overload.map_or(Verdict::Passes, Verdict::Overloaded);
                overloads.into_iter().map(verdict).collect()
            }
        }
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
pub enum Verdict {
    #[default]
    Passes,
    Overloaded(Overload),
    /// The pod is a moved one's replacement, and is to go elsewhere.
    SteeredAway,
    /// It is not on the shortlist. No reason is sent: the scheduler shows them only if no node passes.
    LeftOut,
}

impl Verdict {
    pub fn passes(self) -> bool {
        self == Self::Passes
    }

    /// What the scheduler is told about a node that does not pass.
    pub fn reason(self) -> Option<String> {
        match self {
            Self::Passes | Self::LeftOut => None,
            Self::Overloaded(overload) => Some(overload.to_string()),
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
        let offer = Offer {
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
        let verdicts = offer.sift(&mut Valuer::analytic());
        let candidates = offer
            .rank(&mut Valuer::analytic())
            .map_or(Vec::new(), |mut ranking| {
                offer.shorten(&mut ranking);
                ranking.candidates
            });
        [
            (0..nodes.len())
                .filter(|&index| verdicts[index].passes())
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
            |rules| rules.claims.push(ObjectName::new("ns", "data")),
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
