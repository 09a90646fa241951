use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::{DisruptionPolicy, PodSpec, Resources, Tier};

fn convert(pod: Value) -> anyhow::Result<PodSpec> {
    super::pod(&serde_json::from_value(pod).unwrap())
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn millicores(spec: Value, status: Value) -> u64 {
    convert(json!({"spec": spec, "status": status}))
        .unwrap()
        .template
        .requests
        .millicores
}

#[test]
fn requests_follow_the_schedulers_rules() {
    let app = json!([container("a", "100m"), container("b", "200m")]);
    let mut sidecar = container("proxy", "50m");
    sidecar["restartPolicy"] = json!("Always");
    let none = Value::Null;

    assert_eq!(
        millicores(
            json!({"containers": app, "initContainers": [sidecar]}),
            none.clone()
        ),
        350
    );
    assert_eq!(
        millicores(
            json!({"containers": app, "initContainers": [sidecar, container("i", "1")]}),
            none.clone()
        ),
        1050
    );
    assert_eq!(
        millicores(
            json!({"containers": app, "initContainers": [container("i", "1"), sidecar]}),
            none.clone()
        ),
        1000
    );
    let pod_level = json!({"containers": app, "resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "10m"}});
    assert_eq!(millicores(pod_level, none), 2010);
    assert_eq!(
        millicores(
            json!({"containers": app}),
            json!({"containerStatuses": [container("a", "700m")]})
        ),
        900
    );
}

#[test]
fn memory_may_be_given_in_thousandths() {
    let pod = convert(
        json!({"spec": {"containers": [{"name": "a", "resources": {"requests": {"memory": "1024000m"}}}]}}),
    );
    assert_eq!(
        pod.unwrap().template.requests,
        Resources {
            millicores: 0,
            bytes: 1024
        }
    );
}

#[test]
fn an_absurd_request_is_refused_with_its_place() {
    let pod = json!({"metadata": {"namespace": "ns", "name": "p"}, "spec": {"containers": [container("app", "9P")]}});
    let message = format!("{:#}", convert(pod).unwrap_err());
    assert_eq!(
        message,
        r#"pod ns/p: request of container "app": cpu: the quantity "9P" is outside 0 to 1P"#
    );
}

#[test]
fn a_workload_is_the_owner_that_outlives_rollouts() {
    for (kind, name, expected) in [
        ("ReplicaSet", "web-5d4f8", "Deployment ns/web"),
        ("ReplicaSet", "by-hand", "ReplicaSet ns/by-hand"),
        ("Job", "report-29012345", "CronJob ns/report"),
        ("Job", "migrate-7", "Job ns/migrate-7"),
        ("StatefulSet", "db", "StatefulSet ns/db"),
        ("Node", "node-1", "Pod ns/p"),
    ] {
        let owner = json!({"kind": kind, "name": name, "controller": true});
        let metadata = json!({"namespace": "ns", "name": "p", "labels": {"pod-template-hash": "5d4f8"}, "ownerReferences": [owner]});
        let workload = convert(json!({"metadata": metadata, "spec": {}}))
            .unwrap()
            .template
            .workload
            .clone();
        assert_eq!(format!("{} {}", workload.kind, workload.name), expected);
    }
}

#[test]
fn a_bad_peer_is_skipped_and_the_rest_are_kept() {
    let annotations =
        json!({"trimtab.dev/talks-to": " db , other/cache = 2.5,,a b,x=NaN,y=-1\nqueue"});
    let pod =
        convert(json!({"metadata": {"namespace": "ns", "annotations": annotations}, "spec": {}}))
            .unwrap();
    let peers: Vec<_> = pod
        .template
        .talks_to
        .iter()
        .map(|peer| format!("{}={}", peer.name, peer.traffic))
        .collect();
    assert_eq!(peers, ["ns/db=1", "other/cache=2.5", "ns/queue=1"]);
}

#[test]
fn the_ecosystems_opt_outs_are_honoured_and_an_unreadable_one_counts() {
    let disruption = |key: &str, value: &str| {
        convert(json!({"metadata": {"annotations": {key: value}}, "spec": {}}))
            .unwrap()
            .template
            .mobility
            .disruption
    };
    for (key, value) in [
        ("trimtab.dev/migrate", "false"),
        ("trimtab.dev/migrate", "no"),
        ("karpenter.sh/do-not-disrupt", "true"),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "False"),
        ("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
    ] {
        assert_eq!(
            disruption(key, value),
            DisruptionPolicy {
                opted_in: false,
                protected_for: Duration::MAX
            },
            "{key}: {value}"
        );
    }
    assert_eq!(
        disruption("karpenter.sh/do-not-disrupt", "1h30m").protected_for,
        Duration::from_secs(5400)
    );
    assert_eq!(
        disruption("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        DisruptionPolicy::default()
    );
    assert!(disruption("trimtab.dev/migrate", "true").opted_in);
}

#[test]
fn the_tier_comes_from_the_sla_label_and_else_from_priority() {
    let tier = |labels: Value, priority: i32| {
        convert(json!({"metadata": {"labels": labels}, "spec": {"priority": priority}}))
            .unwrap()
            .template
            .mobility
            .tier
    };
    assert_eq!(
        [-1, 0, 1000, 1_000_000].map(|priority| tier(json!({}), priority)),
        [Tier::Low, Tier::Normal, Tier::High, Tier::Critical]
    );
    assert_eq!(
        ["low", "High", "platinum"].map(|sla| tier(json!({"trimtab.dev/sla": sla}), 0)),
        [Tier::Low, Tier::High, Tier::Critical]
    );
}

#[test]
fn a_mesh_sidecars_volumes_are_not_local_storage() {
    let is_local = |volume: &str, mounted_by: &str| {
        let containers =
            json!([{"name": mounted_by, "volumeMounts": [{"name": volume, "mountPath": "/x"}]}]);
        let spec = json!({"containers": containers, "volumes": [{"name": volume, "emptyDir": {}}]});
        convert(json!({"spec": spec}))
            .unwrap()
            .template
            .mobility
            .local_storage
    };
    assert!(
        !is_local("workload-socket", "istio-proxy")
            && !is_local("linkerd-identity-end-entity", "linkerd-proxy")
    );
    assert!(is_local("scratch", "app"));
}

#[test]
fn a_resize_counts_at_its_largest_amount_unless_it_is_infeasible() {
    let resizing = |to: &str, allocated: &str, mut status: Value| {
        let mut running = container("a", "100m");
        running["allocatedResources"] = json!({"cpu": allocated});
        status["containerStatuses"] = json!([running]);
        millicores(json!({"containers": [container("a", to)]}), status)
    };
    let pending = |reason: &str| json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]});
    assert_eq!(resizing("64", "200m", pending("Deferred")), 64_000);
    assert_eq!(resizing("64", "200m", pending("Infeasible")), 200);
    assert_eq!(resizing("64", "100m", json!({"resize": "Infeasible"})), 100);
    assert_eq!(resizing("50m", "300m", json!({})), 300);
}

#[test]
fn local_storage_is_safe_to_evict_if_cluster_autoscaler_exempts_all_of_it() {
    let is_safe = |key: &str, value: &str, medium: &str| {
        let volumes = json!([{"name": "cache", "emptyDir": {"medium": medium}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]);
        let annotations = json!({format!("cluster-autoscaler.kubernetes.io/{key}"): value});
        let pod = convert(
            json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes}}),
        );
        let mobility = pod.unwrap().template.mobility.clone();
        assert!(mobility.local_storage);
        mobility.safe_to_evict
    };
    assert!(is_safe("other", "", "Memory"));
    assert!(is_safe("safe-to-evict", "true", ""));
    assert!(is_safe("safe-to-evict-local-volumes", "logs,cache", ""));
    assert!(!is_safe("safe-to-evict-local-volumes", "logs,shm", ""));
}

#[test]
fn an_inline_csi_volume_ties_a_pod_to_no_node() {
    let volumes = json!([{"name": "keys", "csi": {"driver": "secrets-store.csi.k8s.io"}}]);
    let pod = convert(json!({"spec": {"volumes": volumes}}))
        .unwrap()
        .template;
    assert!(!pod.rules.opaque);
    assert_eq!(
        pod.mobility.inline_csi_drivers,
        ["secrets-store.csi.k8s.io".into()]
    );
}

#[test]
fn a_nodes_reservation_leaves_out_huge_pages_and_its_annotation_keeps_it() {
    let node = json!({
        "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}},
        "status": {
            "capacity": {"cpu": "2", "memory": "8Gi"},
            "allocatable": {"cpu": "1900m", "memory": "4Gi", "hugepages-2Mi": "3Gi"},
        },
    });
    let node = super::node(&serde_json::from_value(node).unwrap()).unwrap();
    assert_eq!(
        (node.reserved.millicores, node.reserved.bytes),
        (100, 1 << 30)
    );
    assert!(node.scale_down_disabled && !node.do_not_disrupt);
}

#[test]
fn a_workloads_template_requests_its_limits() {
    let limits = json!({"limits": {"cpu": "2", "nvidia.com/gpu": "1"}});
    let template = json!({"spec": {"containers": [{"name": "a", "resources": limits}]}});
    let owner =
        serde_json::from_value(json!({"namespace": "ns", "name": "train", "uid": "1"})).unwrap();
    let template = super::template(
        "CronJob",
        &owner,
        &serde_json::from_value(template).unwrap(),
    )
    .unwrap();
    assert_eq!(template.requests.millicores, 2000);
    assert_eq!(template.rules.extended, [("nvidia.com/gpu".into(), 1)]);
    assert_eq!(
        (&*template.workload.kind, template.workload.name.name()),
        ("CronJob", "train")
    );
}

#[test]
fn a_kind_is_matched_with_its_group() {
    for (api_version, kind, expected) in [
        ("apps/v1", "StatefulSet", "StatefulSet"),
        (
            "apps.kruise.io/v1beta1",
            "StatefulSet",
            "StatefulSet.apps.kruise.io",
        ),
        ("batch.volcano.sh/v1alpha1", "Job", "Job.batch.volcano.sh"),
        ("apps.kruise.io/v1alpha1", "CloneSet", "CloneSet"),
    ] {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "db", "uid": "1", "controller": true});
        let pod = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"containers": []}});
        assert_eq!(&*convert(pod).unwrap().template.workload.kind, expected);
    }
}

#[test]
fn an_empty_dir_beside_a_host_path_is_not_covered_by_its_own_opt_in() {
    let (empty_dir, host_path) = (
        json!({"name": "cache", "emptyDir": {}}),
        json!({"name": "logs", "hostPath": {"path": "/var/log"}}),
    );
    let only = [json!([empty_dir]), json!([empty_dir, host_path]), json!([])].map(|volumes| {
        let pod = convert(json!({"spec": {"containers": [], "volumes": volumes}}));
        pod.unwrap().template.mobility.empty_dir_only
    });
    assert_eq!(only, [true, false, false]);
}
