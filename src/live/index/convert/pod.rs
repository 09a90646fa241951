//! A Pod object as a `PodSpec`.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use tracing::warn;

use super::requests::{request, running_request, with_default_requests};
use super::{entry, labels, mobility, resources, rules};
use crate::cluster::is_object_name;
use crate::cluster::{ObjectName, Peer, PodSpec, Template, Timestamp, WorkloadKey};
use crate::live::api::names::{MIGRATION_LABEL, TALKS_TO, TEMPLATE_HASH};
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::object::{list, text};
use crate::live::runtime::object::{object_name, uid};

const MAX_PEERS: usize = 64;
/// Readiness that comes later than this is a recovery, and says nothing about starting.
const MAX_START_UP: Duration = Duration::from_secs(600);
const MAX_NAME_BYTES: usize = 253;

pub fn pod(pod: &Pod) -> Result<PodSpec> {
    let name = object_name(&pod.metadata);
    let spec = pod
        .spec
        .as_ref()
        .with_context(|| format!("pod {name} has no spec"))?;
    let requests = resources(|resource| request(spec, pod.status.as_ref(), resource))
        .with_context(|| format!("pod {name}"))?;
    let running = resources(|resource| running_request(spec, pod.status.as_ref(), resource))?;
    let template = Template {
        workload: workload(&pod.metadata),
        requests,
        requests_to_start: requests - running,
        labels: labels(&pod.metadata.labels),
        talks_to: talks_to(&pod.metadata),
        rules: rules::rules(&pod.metadata, spec).with_context(|| format!("pod {name}"))?,
        mobility: mobility::mobility(&pod.metadata, spec),
    };
    let created = pod
        .metadata
        .creation_timestamp
        .as_ref()
        .map(|time| timestamp(time.0))
        .unwrap_or_default();
    let started = started(pod);
    Ok(PodSpec {
        uid: uid(&pod.metadata),
        name,
        started,
        created,
        ready_after: ready_at(pod).map(|ready| {
            let took = ready.since(started.unwrap_or(ready).max(created));
            if took < MAX_START_UP {
                took
            } else {
                Duration::ZERO
            }
        }),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        template: Arc::new(template),
    })
}

/// Describes the pods that an owner of this kind would make.
pub fn template(kind: &str, owner: &ObjectMeta, template: &PodTemplateSpec) -> Result<Template> {
    let controller = OwnerReference {
        kind: kind.into(),
        name: text(&owner.name).into(),
        uid: text(&owner.uid).into(),
        controller: Some(true),
        ..OwnerReference::default()
    };
    let made = pod(&Pod {
        metadata: ObjectMeta {
            namespace: owner.namespace.clone(),
            owner_references: Some(vec![controller]),
            ..template.metadata.clone().unwrap_or_default()
        },
        spec: template.spec.as_ref().map(with_default_requests),
        status: None,
    })?;
    Ok(Arc::unwrap_or_clone(made.template))
}

pub fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    list(&meta.owner_references)
        .iter()
        .find(|owner| owner.controller == Some(true))
}

/// Finds the long-lived owner from the names that its controller gives, which saves a watch for each kind.
pub fn workload(meta: &ObjectMeta) -> WorkloadKey {
    let parent_before = |name: &'_ str, hash_label: &str| -> Option<usize> {
        Some(
            name.strip_suffix(entry(&meta.labels, hash_label)?)?
                .strip_suffix('-')?
                .len(),
        )
    };
    // A pod that Surge has detached still belongs to its Deployment.
    let detached_from = || {
        entry(&meta.labels, MIGRATION_LABEL).and(
            list(&meta.owner_references)
                .iter()
                .find(|owner| owner.kind == "Deployment"),
        )
    };
    let owner = controller(meta).or_else(detached_from);
    let owner = owner.map(|owner| (kind_of(&owner.api_version, &owner.kind), &*owner.name));
    let (kind, name) = match owner.as_ref().map(|(kind, name)| (&**kind, *name)) {
        // A static pod is owned by its node, like all the others there.
        None | Some(("Node", _)) => ("Pod", text(&meta.name)),
        Some(("ReplicaSet", name)) if let Some(end) = parent_before(name, TEMPLATE_HASH) => {
            ("Deployment", &name[..end])
        }
        Some(("ReplicaSet", name))
            if let Some(end) = parent_before(name, "rollouts-pod-template-hash") =>
        {
            ("Rollout", &name[..end])
        }
        Some(("Job", name)) if let Some(parent) = cron_job(name) => ("CronJob", parent),
        Some(owner) => owner,
    };
    WorkloadKey {
        kind: bounded(kind).into(),
        name: ObjectName::new(text(&meta.namespace), bounded(name)),
    }
}

/// A kind that only shares its name with one that trimtab knows gets its group, as in `StatefulSet.apps.kruise.io`.
pub fn kind_of<'a>(api_version: &str, kind: &'a str) -> Cow<'a, str> {
    let own_group = match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" => "apps",
        "Job" | "CronJob" => "batch",
        _ => return kind.into(),
    };
    match api_version.split_once('/') {
        Some((group, _)) if group != own_group && group != "extensions" => {
            format!("{kind}.{group}").into()
        }
        _ => kind.into(),
    }
}

/// The API server does not limit the text in an owner reference, and moves are stored with it.
pub(super) fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// A CronJob names each Job by its scheduled time in minutes since 1970.
pub fn cron_job(job: &str) -> Option<&str> {
    let (parent, minutes) = job.rsplit_once('-')?;
    (minutes.len() == 8 && minutes.bytes().all(|byte| byte.is_ascii_digit())).then_some(parent)
}

/// Parses a list such as `db, other-namespace/cache=3`. A bad entry is skipped, so that the pod is
/// still scheduled.
fn talks_to(meta: &ObjectMeta) -> Vec<Peer> {
    let parse = |item: &str| {
        let (target, traffic) = item.split_once('=').unwrap_or((item, "1"));
        let (namespace, name) = target
            .split_once('/')
            .unwrap_or((text(&meta.namespace), target));
        let traffic = traffic
            .trim()
            .parse()
            .ok()
            .filter(|traffic| *traffic > 0.0 && *traffic <= 1e9)?;
        let name = ObjectName::new(namespace.trim(), name.trim());
        (is_object_name(name.namespace()) && is_object_name(name.name()))
            .then_some(Peer { name, traffic })
    };
    let items = entry(&meta.annotations, TALKS_TO)
        .unwrap_or_default()
        .split([',', '\n']);
    let peers = items.map(str::trim).filter(|item| !item.is_empty()).take(MAX_PEERS).filter_map(|item| {
        parse(item).or_else(|| {
            warn!(pod = %object_name(meta), item, "ignoring an entry of {TALKS_TO}: expected [namespace/]name[=weight]");
            None
        })
    });
    peers.collect()
}

/// Returns when the pod became Ready, or `None` if it is not Ready.
pub fn ready_at(pod: &Pod) -> Option<Timestamp> {
    let ready = list(&pod.status.as_ref()?.conditions)
        .iter()
        .find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    Some(
        ready
            .last_transition_time
            .as_ref()
            .map(|time| timestamp(time.0))
            .unwrap_or_default(),
    )
}

fn started(pod: &Pod) -> Option<Timestamp> {
    let status = pod
        .status
        .as_ref()
        .filter(|status| text(&status.phase) == "Running")?;
    let running = list(&status.container_statuses)
        .iter()
        .filter_map(|container| {
            container
                .state
                .as_ref()?
                .running
                .as_ref()?
                .started_at
                .as_ref()
        });
    let time = running
        .max()
        .or(status.start_time.as_ref())
        .or(pod.metadata.creation_timestamp.as_ref())?;
    Some(timestamp(time.0))
}
