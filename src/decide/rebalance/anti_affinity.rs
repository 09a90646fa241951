//! The pods with required anti-affinity, by the namespaces that their terms select.

use rustc_hash::FxHashMap;

use super::fit;
use crate::cluster::{Cluster, Name, PodId, PodSpec};

#[derive(Default)]
pub struct AntiAffinityPods {
    by_namespace: FxHashMap<Name, Vec<PodId>>,
    /// The pods whose terms have a namespace selector.
    anywhere: Vec<PodId>,
}

impl AntiAffinityPods {
    pub fn of(cluster: &Cluster) -> Self {
        let mut anti_affinity = Self::default();
        for id in fit::anti_affinity(cluster) {
            for term in &cluster.pod(id).spec().template.rules.pod_anti_affinity {
                anti_affinity
                    .anywhere
                    .extend(term.namespace_labels.as_ref().map(|_| id));
                for namespace in &term.namespaces {
                    anti_affinity
                        .by_namespace
                        .entry(namespace.clone())
                        .or_default()
                        .push(id);
                }
            }
        }
        anti_affinity
    }

    /// The pods whose terms may match this pod. Some come more than once.
    pub fn in_reach_of(&self, pod: &PodSpec) -> Vec<PodId> {
        let named = self.by_namespace.get(pod.name.namespace()).into_iter();
        named.flatten().chain(&self.anywhere).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::*;
    use crate::cluster::{PodTerm, Selector};

    #[test]
    fn only_those_that_name_the_pods_namespace_or_select_by_label_are_in_reach() {
        let mut f = Fixture::measured(&[("a", 1.0)]);
        let [here, _elsewhere, by_label] = [Some("ns"), Some("other"), None].map(|namespace| {
            let name = namespace.unwrap_or("by-label");
            let mut template = template(name, 100);
            template.rules.pod_anti_affinity.push(PodTerm {
                namespaces: namespace.into_iter().map(Name::from).collect(),
                namespace_labels: namespace.is_none().then(Selector::default),
                ..PodTerm::default()
            });
            f.run(pod(name, &template), "a")
        });
        let new = pod("new", &template("web", 100));
        assert_eq!(
            AntiAffinityPods::of(&f.cluster).in_reach_of(&new),
            [here, by_label]
        );
    }
}
