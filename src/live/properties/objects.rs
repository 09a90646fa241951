//! What people write: labels, annotations and the config file.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::cluster::{ObjectName, Peer, PodSpec};
use crate::live::config::{Config, listed_defaults};

/// No annotation may keep a pod from being read.
fn annotated(key: &str, value: &str) -> PodSpec {
    let mut pod = pod();
    pod["metadata"]["annotations"] = json!({key: value});
    convert::pod(&serde_json::from_value(pod).unwrap()).unwrap()
}

#[test]
fn talks_to_keeps_every_good_entry_among_bad_ones() {
    let entry = (
        "[a-z]{1,5}",
        "[a-z][-a-z0-9]{0,9}",
        1..1000_u16,
        edge_case_text(),
    );
    for_all(500, vec(entry, 0..6), |entries| {
        let written = entries.iter().map(|(namespace, name, weight, noise)| {
            format!(" {namespace}/{name} = {weight},{noise}\n")
        });
        let pod = annotated("trimtab.dev/talks-to", &written.collect::<String>());
        let peers = &pod.template.talks_to;
        for (namespace, name, weight, _) in &entries {
            let name = ObjectName::new(namespace, name);
            let traffic = f32::from(*weight);
            assert!(peers.contains(&Peer { name, traffic }), "{peers:?}");
        }
        assert!(
            peers
                .iter()
                .all(|peer| peer.traffic > 0.0 && peer.traffic.is_finite())
        );
    });
}

#[test]
fn an_opt_out_that_cannot_be_read_protects_the_pod() {
    let values = prop_oneof![
        edge_case_text(),
        " ?(?i-u:true|false|yes) ?",
        "[0-9]{1,25}(s|h|y|ns)"
    ];
    for_all(500, values, |value| {
        let disruption = |key| annotated(key, &value).template.mobility.disruption;
        let says = |word| value.trim().eq_ignore_ascii_case(word);
        assert_eq!(disruption("trimtab.dev/migrate").opted_in, says("true"));
        for key in [
            "trimtab.dev/migrate",
            "cluster-autoscaler.kubernetes.io/safe-to-evict",
        ] {
            assert_eq!(
                disruption(key).protected_for == Duration::MAX,
                !says("true")
            );
        }
        let for_a_while = value.trim().starts_with(|c: char| c.is_ascii_digit());
        let for_good = disruption("karpenter.sh/do-not-disrupt").protected_for == Duration::MAX;
        assert!(for_a_while || for_good != says("false"));
        disruption("trimtab.dev/sla");
    });
}

#[test]
fn a_node_is_refused_or_has_a_capacity_to_divide_by() {
    let nodes = mutated_json(json!({
        "metadata": {"name": "n", "labels": {"trimtab.dev/speed": "1.5"}},
        "spec": {"taints": [{"key": "spot", "effect": "NoSchedule"}]},
        "status": {"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110", "example.com/gpu": "1"}},
    }));
    let read = |json: &Vec<u8>| convert::node(&serde_json::from_slice(json).ok()?).ok();
    for_all_accepted(1000, nodes, read, |_, spec| {
        let mut cluster = crate::cluster::Cluster::default();
        let id = cluster.apply_node(spec);
        let Usage { cpu, memory } = cluster.node(id).capacity();
        assert!(cpu > 0.0 && memory > 0.0 && (cpu + memory).is_finite());
    });
}

#[test]
fn a_config_is_refused_or_has_timers_that_can_run() {
    let defaults = listed_defaults();
    let files = prop_oneof![
        damaged(defaults),
        mutated_json(serde_saphyr::from_str(defaults).unwrap())
    ];
    for_all_accepted(
        400,
        files,
        |file| Config::read(&file[..]).ok(),
        |_, config| {
            let timing = config.rebalancer.timing();
            for period in [
                config.usage.interval,
                config.rebalancer.interval,
                timing.notice,
                timing.timeout,
            ] {
                assert!(!period.is_zero() && period <= Duration::from_secs(86_400));
            }
            assert!(config.cluster_settings().stale_after > config.usage.interval);
            assert!(!config.extender.is_exposed());
        },
    );
}
