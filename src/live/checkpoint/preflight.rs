//! Names what keeps a pod from being restored, or two nodes from carrying it.

use k8s_openapi::api::core::v1::Pod;

use super::{MAX_BYTES, NodeFacts, hold};
use crate::live::runtime::object::list;

/// `memory` is what the pod uses, in bytes.
pub fn pod_obstacle(pod: &Pod, memory: f32) -> Option<String> {
    let spec = pod.spec.as_ref()?;
    let [container] = &spec.containers[..] else {
        return Some("it has more than one container".into());
    };
    let is_set = |flag: Option<bool>| flag == Some(true);
    let security = container.security_context.clone().unwrap_or_default();
    let is_rebuilt = |volume: &&k8s_openapi::api::core::v1::Volume| {
        volume.config_map.is_some()
            || volume.secret.is_some()
            || volume.projected.is_some()
            || volume.downward_api.is_some()
    };
    if let Some(volume) = list(&spec.volumes).iter().find(|it| !is_rebuilt(it)) {
        return Some(format!(
            "its volume {} is not a ConfigMap, a Secret, the downward API or a projection of those",
            volume.name
        ));
    }
    let mut mounts = list(&container.volume_mounts).iter();
    let limits = container
        .resources
        .iter()
        .flat_map(|it| &it.limits)
        .flatten();
    let mut limited = limits.map(|(resource, _)| resource.as_str());
    let shares_namespaces = [
        spec.host_network,
        spec.host_pid,
        spec.host_ipc,
        spec.share_process_namespace,
    ];
    let obstacles = [
        (
            list(&spec.init_containers)
                .iter()
                .any(|it| it.name != hold::CONTAINER),
            "it has init containers, which would run again",
        ),
        (
            (list(&spec.init_containers).iter())
                .any(|it| it.image_pull_policy.as_deref() == Some("Always")),
            "it would have to pull trimtab's image, for which it may have no credentials",
        ),
        (
            spec.termination_grace_period_seconds == Some(0),
            "it has no grace period, so its copy could start before it has ended",
        ),
        (
            spec.ephemeral_containers.is_some(),
            "it has ephemeral containers",
        ),
        (
            mounts.any(|it| it.sub_path.is_some() || it.sub_path_expr.is_some()),
            "it mounts a subPath",
        ),
        (
            shares_namespaces.into_iter().any(is_set),
            "it shares a namespace with its node, or its processes with its sandbox",
        ),
        (spec.host_users == Some(false), "it has a user namespace"),
        (spec.runtime_class_name.is_some(), "it has a RuntimeClass"),
        (is_set(security.privileged), "it is privileged"),
        (
            is_set(container.stdin) || is_set(container.tty),
            "it has stdin or a terminal",
        ),
        (
            spec.resource_claims.is_some()
                || limited.any(|it| !["cpu", "memory", "ephemeral-storage"].contains(&it)),
            "it has devices or huge pages",
        ),
        (
            pod.metadata.generation > Some(1),
            "its spec has changed since it was created, as by a resize",
        ),
    ];
    let found = obstacles.into_iter().find(|(applies, _)| *applies);
    found.map(|(_, why)| why.into()).or_else(|| {
        let limit = MAX_BYTES >> 20;
        (memory > MAX_BYTES as f32).then(|| format!("it uses more than the limit of {limit} MiB"))
    })
}

/// The source comes first, and each has its name.
pub fn node_obstacle(nodes: [(&str, &NodeFacts); 2]) -> Option<String> {
    for (name, node) in nodes {
        let (runtime, version) = (&node.runtime, &node.runtime_version);
        if runtime != "containerd" || series(version) < [2, 1] {
            return Some(format!(
                "{name} runs {runtime} {version}, and not containerd 2.1 or later"
            ));
        }
        if let Some(cause) = &node.criu_error {
            return Some(format!("{name} has no usable CRIU: {cause}"));
        }
    }
    let [(from, source), (to, target)] = nodes;
    let differs = |what, own: &str, other: &str| {
        Some(format!("{from} has the {what} {own}, and {to} has {other}"))
    };
    if source.architecture != target.architecture {
        return differs("architecture", &source.architecture, &target.architecture);
    }
    if series(&source.kernel) != series(&target.kernel) {
        return differs("kernel", &source.kernel, &target.kernel);
    }
    // A program picks its instructions by the CPU that it started on.
    let mut flags = source.cpu_flags.iter();
    let missing = flags.find(|flag| !target.cpu_flags.contains(flag))?;
    Some(format!(
        "the CPU of {to} lacks {missing}, which that of {from} has"
    ))
}

/// The major and minor version.
fn series(version: &str) -> [u32; 2] {
    let mut numbers = version.trim_start_matches('v').split(['.', '-', '+', '~']);
    [(); 2].map(|()| numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_could_not_be_restored_is_refused_by_name() {
        let obstacle = |container: &str, spec: &str, memory| {
            let pod = format!("{{spec: {{containers: [{{name: app, {container}}}], {spec}}}}}");
            pod_obstacle(&serde_saphyr::from_str(&pod).unwrap(), memory)
        };
        let moved_before =
            "initContainers: [{name: trimtab-restore}], volumes: [{name: token, projected: {}}]";
        assert_eq!(obstacle("", moved_before, 1e9), None);
        for (container, spec, memory, cause) in [
            ("}, {name: proxy", "", 0.0, "more than one"),
            (
                "",
                "volumes: [{name: data, emptyDir: {}}]",
                0.0,
                "volume data",
            ),
            (
                "",
                "initContainers: [{name: migrate}]",
                0.0,
                "init containers",
            ),
            ("", "terminationGracePeriodSeconds: 0", 0.0, "grace period"),
            (
                "",
                "initContainers: [{name: trimtab-restore, imagePullPolicy: Always}]",
                0.0,
                "credentials",
            ),
            ("", "hostNetwork: true", 0.0, "shares a namespace"),
            (
                "resources: {limits: {nvidia.com/gpu: '1'}}",
                "",
                0.0,
                "devices",
            ),
            ("securityContext: {privileged: true}", "", 0.0, "privileged"),
            ("", "", 3e9, "2048 MiB"),
        ] {
            let found = obstacle(container, spec, memory).unwrap_or_default();
            assert!(found.contains(cause), "{cause}: {found}");
        }
    }

    #[test]
    fn nodes_that_differ_in_what_a_process_depends_on_are_refused_by_name() {
        let source = NodeFacts {
            runtime: "containerd".into(),
            runtime_version: "v2.1.4".into(),
            criu_error: None,
            architecture: "x86_64".into(),
            kernel: "6.12.3-cloud".into(),
            cpu_flags: vec!["avx2".into()],
        };
        let obstacle = |change: fn(&mut NodeFacts)| {
            let mut target = source.clone();
            change(&mut target);
            node_obstacle([("a", &source), ("b", &target)]).unwrap_or_default()
        };
        assert_eq!(obstacle(|it| it.kernel = "6.12.40".into()), "");
        assert_eq!(obstacle(|it| it.runtime_version = "2.10.0".into()), "");
        assert!(
            obstacle(|it| it.runtime_version = "1.7.24".into()).contains("b runs containerd 1.7")
        );
        assert!(obstacle(|it| it.kernel = "6.1.3".into()).contains("kernel"));
        assert!(obstacle(|it| it.architecture = "aarch64".into()).contains("architecture"));
        assert!(obstacle(|it| it.cpu_flags.clear()).contains("lacks avx2"));
    }
}
