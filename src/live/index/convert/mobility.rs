//! Opt-outs, opt-ins and SLA tiers, from trimtab's annotations and labels and those of other tools.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PodSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::entry;
use super::pod::{bounded, controller};
use super::rules::containers;
use crate::cluster::{DisruptionPolicy, Mobility, Tier, Uid};
use crate::live::api::names::{MIGRATE, SLA, STRATEGY};
use crate::live::runtime::object::list;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_TO_EVICT_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// The priority of `system-cluster-critical`.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;
/// The containers and volumes that service meshes inject have names with these prefixes.
const MESH_PREFIXES: [&str; 6] = [
    "istio-",
    "linkerd-",
    "consul-connect-",
    "consul-dataplane",
    "kuma-sidecar",
    "kuma-init",
];

pub fn mobility(meta: &ObjectMeta, spec: &PodSpec) -> Mobility {
    let owner = controller(meta);
    let priority = spec.priority.unwrap_or(0);
    let volumes = list(&spec.volumes);
    let local_volumes = || {
        volumes.iter().filter(|volume| {
            (volume.empty_dir.is_some() || volume.host_path.is_some())
                && !is_mesh_volume(volume, spec)
        })
    };
    let local_storage = local_volumes().next().is_some();
    Mobility {
        scheduler: spec
            .scheduler_name
            .as_deref()
            .unwrap_or("default-scheduler")
            .into(),
        controller: owner.map(|owner| Uid(bounded(&owner.uid).into())),
        tier: tier(meta, priority),
        disruption: disruption(meta),
        system_pod: owner.is_some_and(|owner| matches!(owner.kind.as_str(), "DaemonSet" | "Node"))
            || entry(&meta.annotations, "kubernetes.io/config.mirror").is_some()
            || priority >= SYSTEM_PRIORITY,
        local_storage,
        empty_dir_only: local_storage && local_volumes().all(|it| it.host_path.is_none()),
        safe_to_evict: local_storage && local_volumes().all(|it| is_safe_to_evict(it, meta)),
        inline_csi_drivers: volumes
            .iter()
            .filter_map(|volume| Some(volume.csi.as_ref()?.driver.as_str().into()))
            .collect(),
        keeps_memory: owner.is_none() && values_of(meta, STRATEGY).any(|it| it == "checkpoint"),
        // A mesh's hook keeps its proxy up, and not the program behind it.
        has_pre_stop: spec.containers.iter().any(|container| {
            let lifecycle = container.lifecycle.as_ref();
            !is_of_mesh(&container.name) && lifecycle.is_some_and(|hooks| hooks.pre_stop.is_some())
        }),
    }
}

/// cluster-autoscaler reads only annotations, and neither trims them nor ignores case.
fn is_safe_to_evict(volume: &Volume, meta: &ObjectMeta) -> bool {
    let medium = volume
        .empty_dir
        .as_ref()
        .and_then(|it| it.medium.as_deref());
    let exempted = entry(&meta.annotations, SAFE_TO_EVICT_VOLUMES).unwrap_or_default();
    medium == Some("Memory")
        || entry(&meta.annotations, SAFE_TO_EVICT) == Some("true")
        || exempted.split(',').any(|name| name == volume.name)
}

pub fn is_scale_down_disabled(node: &ObjectMeta) -> bool {
    entry(&node.annotations, SCALE_DOWN_DISABLED) == Some("true")
}

/// Returns a key's values as an annotation and as a label, since people set it in either place.
fn values_of<'a>(meta: &'a ObjectMeta, key: &str) -> impl Iterator<Item = String> + use<'a> {
    [entry(&meta.annotations, key), entry(&meta.labels, key)]
        .into_iter()
        .flatten()
        .map(|value| value.trim().to_lowercase())
}

/// A value that cannot be read counts as the cautious one.
pub fn disruption(meta: &ObjectMeta) -> DisruptionPolicy {
    let opted_out = values_of(meta, MIGRATE).any(|value| value != "true")
        || values_of(meta, SAFE_TO_EVICT).any(|value| value != "true")
        || values_of(meta, "descheduler.alpha.kubernetes.io/prefer-no-eviction")
            .next()
            .is_some();
    let karpenter = values_of(meta, "karpenter.sh/do-not-disrupt").filter(|value| value != "false");
    let protected_for = karpenter
        .map(|value| humantime::parse_duration(&value).unwrap_or(Duration::MAX))
        .max();
    DisruptionPolicy {
        opted_in: !opted_out && values_of(meta, MIGRATE).next().is_some(),
        protected_for: if opted_out {
            Duration::MAX
        } else {
            protected_for.unwrap_or_default()
        },
    }
}

fn tier(meta: &ObjectMeta, priority: i32) -> Tier {
    match (values_of(meta, SLA).next().as_deref(), priority) {
        (Some("low"), _) | (None, ..0) => Tier::Low,
        (Some("normal"), _) | (None, 0..1_000) => Tier::Normal,
        (Some("high"), _) | (None, 1_000..1_000_000) => Tier::High,
        _ => Tier::Critical,
    }
}

fn is_of_mesh(name: &str) -> bool {
    MESH_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn is_mesh_volume(volume: &Volume, spec: &PodSpec) -> bool {
    let mut users = containers(spec)
        .filter(|container| {
            list(&container.volume_mounts)
                .iter()
                .any(|mount| mount.name == volume.name)
        })
        .peekable();
    is_of_mesh(&volume.name)
        || (users.peek().is_some() && users.all(|container| is_of_mesh(&container.name)))
}
