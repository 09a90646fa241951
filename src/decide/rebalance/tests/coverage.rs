//! What can move, and which opt-in each of the rest needs.

use std::time::Duration;

use super::{deploy, movable, open_gate};
use crate::cluster::fixture::*;
use crate::cluster::*;
use crate::decide::rebalance::coverage::{Coverage, OptIn, WhatIf};
use crate::decide::rebalance::refusal::Refusal;

fn with_empty_dir(pod: &mut Template) {
    (pod.mobility.local_storage, pod.mobility.empty_dir_only) = (true, true);
}

#[test]
fn an_obstacle_names_the_narrowest_opt_ins_that_together_remove_it() {
    use OptIn::*;
    let obstacle = |replicas: usize, change: fn(&mut Template)| {
        let (mut f, mut template) = (Fixture::measured(&[("a", 1.0)]), movable("web", 100));
        change(&mut template);
        let pod = deploy(&mut f, &template, &vec!["a"; replicas])[0];
        let obstacle = WhatIf::new(&f.cluster, &open_gate(&f)).obstacle(f.cluster.pod(pod));
        obstacle.map(|it| (it.refusal, it.needs))
    };
    let local = |needs: &[OptIn]| Some((Refusal::LocalStorage, needs.to_vec()));
    let owner = |needs: &[OptIn]| Some((Refusal::OwnerNotAllowed, needs.to_vec()));
    assert_eq!(obstacle(2, |_| ()), None);
    assert_eq!(obstacle(2, with_empty_dir), local(&[EmptyDir]));
    assert_eq!(obstacle(1, with_empty_dir), local(&[EmptyDir, Surge]));
    assert_eq!(
        obstacle(2, |pod| pod.mobility.local_storage = true),
        local(&[LocalStorage])
    );
    let exempted = |pod: &mut Template| (with_empty_dir(pod), pod.mobility.safe_to_evict = true).0;
    assert_eq!(obstacle(2, exempted), local(&[SafeToEvict]));
    assert_eq!(
        obstacle(2, |pod| pod.workload.kind = "StatefulSet".into()),
        owner(&[StatefulSets])
    );
    assert_eq!(
        obstacle(2, |pod| pod.workload.kind =
            "StatefulSet.apps.kruise.io".into()),
        owner(&[StatefulSets, OtherOwners])
    );
    assert_eq!(
        obstacle(1, |pod| pod.workload.kind = "StatefulSet".into()),
        Some((Refusal::LoneReplica, vec![])),
        "no opt-in helps"
    );
}

#[test]
fn coverage_counts_pods_and_cpu_and_names_the_opt_in_that_adds_most() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    let workloads: [(_, _, fn(&mut Template)); 6] = [
        ("web", 2, |_| ()),
        ("cache", 3, with_empty_dir),
        ("lone", 1, |_| ()),
        ("both", 1, with_empty_dir),
        ("pinned", 1, |pod| {
            pod.mobility.disruption.protected_for = Duration::MAX
        }),
        ("agent", 5, |pod| pod.mobility.system_pod = true),
    ];
    for (name, replicas, change) in workloads {
        let mut template = movable(name, 100);
        change(&mut template);
        deploy(&mut f, &template, &vec!["a"; replicas]);
    }
    let cores = |id| {
        if f.cluster.pod(id).spec().name.name() == "web-0" {
            3.0
        } else {
            1.0
        }
    };
    let coverage = Coverage::of(&f.cluster, &open_gate(&f), cores);
    assert_eq!(
        coverage.to_string(),
        "2 of 8 pods (25%) can move, with 40% of the CPU use, system pods aside. \
         rebalancer.allow.emptyDir would add the most: 3 of the pods and 30% of the CPU use."
    );
    assert_eq!(coverage.fixed.len(), 4);
    assert_eq!(
        coverage.describe(&coverage.fixed[0]),
        "Deployment ns/cache (30% of the CPU use, needs rebalancer.allow.emptyDir)"
    );
}
