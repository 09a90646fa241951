//! The rebalancer against the real control plane.

mod crash;
mod hot_node;
mod leadership;
mod min_available;
mod owners;
mod pools;
mod replacement;
mod safety;
mod steering;
mod surge;
mod tampering;
mod tenants;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use trimtab::sandbox::{Sandbox, Workload, wait_until};

pub use self::min_available::MinAvailable;
use crate::harness::*;

/// Active and quick, with `more` in place of the same keys of `rebalancer`.
pub fn settings(more: Value) -> String {
    let mut rebalancer = json!({"mode": "active", "interval": "500ms", "sustain": "1s", "minPodAge": "0s", "cooldown": "0s", "notice": "500ms"});
    rebalancer
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    json!({"usage": {"interval": "300ms"}, "leaderElection": {"leaseDuration": "3s"}, "rebalancer": rebalancer}).to_string()
}

/// Only hand-written moves happen.
pub fn manual_settings(mut more: Value) -> String {
    more["sustain"] = json!("24h");
    settings(more)
}

/// Pods that have run for an hour, and request little of what they use.
pub fn service(name: &str, cpu: &str) -> Workload {
    small(name).uses(cpu, "64Mi").started_ago("1h")
}

pub fn opted_in(name: &str) -> Workload {
    service(name, "100m").annotation("trimtab.dev/migrate", "true")
}

/// One node named `source`, so that whatever is deployed next runs there.
pub async fn one_node(settings: &str) -> Result<Harness> {
    let sandbox = cluster(&[("source", 0.0)]).await?;
    sandbox.install_crds().await?;
    Harness::start(sandbox, settings).await
}

pub fn migrations(sandbox: &Sandbox) -> Api<DynamicObject> {
    migrations_in(sandbox, "default")
}

pub fn migrations_in(sandbox: &Sandbox, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(sandbox.client(), namespace, &migration_kind())
}

/// Splits a PodMigration's `NAMESPACE/NAME`. A plain name is in `default`.
fn split_name(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}

pub async fn add_namespace(sandbox: &Sandbox, name: &str) -> Result<()> {
    sandbox
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
        .await
}

fn migration_kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "trimtab.dev",
        "v1alpha1",
        "PodMigration",
    ))
}

fn is_final(status: &Value) -> bool {
    ["Succeeded", "Blocked", "Failed"]
        .iter()
        .any(|phase| status["phase"] == *phase)
}

impl Harness {
    /// Adds nodes whose daemons use these cores, and waits until trimtab has measured them.
    pub async fn grow(&self, nodes: &[(&str, f64)]) -> Result<()> {
        set_cores(&self.sandbox, nodes);
        self.sandbox
            .add_nodes(nodes.iter().map(|(name, _)| node(name)))
            .await?;
        next_sample(&self.trimtab).await
    }

    pub async fn first_pod(&self, app: &str) -> Result<Pod> {
        self.pods(app)
            .await?
            .into_iter()
            .next()
            .with_context(|| format!("{app} has no pod"))
    }

    pub async fn request(&self, name: &str, spec: Value) -> Result<()> {
        let (namespace, name) = split_name(name);
        self.sandbox.apply(json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "PodMigration", "metadata": {"name": name, "namespace": namespace}, "spec": spec})).await
    }

    /// Asks for a workload's first pod to be moved, with `spec` beside the pod's name.
    pub async fn request_for(&self, name: &str, app: &str, mut spec: Value) -> Result<Pod> {
        let pod = self.first_pod(app).await?;
        spec["podName"] = json!(pod.name_any());
        self.request(name, spec).await.map(|()| pod)
    }

    pub async fn status_when(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut status = Value::Null;
        let description = format!("PodMigration {name} gets there");
        let (namespace, name) = split_name(name);
        let api = migrations_in(&self.sandbox, namespace);
        let waited = wait_until(&description, TIMEOUT, async || {
            status = api.get(name).await?.data["status"].take();
            ensure!(
                wanted(&status) || is_final(&status),
                "its status is {status}"
            );
            Ok(true)
        });
        waited.await.with_context(|| self.trimtab.log())?;
        ensure!(wanted(&status), "PodMigration {name} ended as {status}");
        Ok(status)
    }

    pub async fn phase(&self, name: &str, phase: &str) -> Result<Value> {
        self.status_when(name, |status| status["phase"] == phase)
            .await
    }

    /// The reason with which a move ends.
    pub async fn outcome(&self, name: &str) -> Result<String> {
        Ok(self.status_when(name, is_final).await?["reason"]
            .as_str()
            .context("no reason")?
            .to_owned())
    }

    pub async fn try_move(&self, name: &str, app: &str, spec: Value) -> Result<String> {
        self.request_for(name, app, spec).await?;
        self.outcome(name).await
    }

    /// The message with which a move is blocked.
    pub async fn refusal(&self, name: &str, app: &str) -> Result<String> {
        self.request_for(name, app, json!({})).await?;
        Ok(self.phase(name, "Blocked").await?["message"].to_string())
    }

    /// The status of every PodMigration, in any namespace.
    pub async fn statuses(&self) -> Result<Vec<Value>> {
        let all = Api::<DynamicObject>::all_with(self.sandbox.client(), &migration_kind())
            .list(&ListParams::default())
            .await?;
        Ok(all
            .into_iter()
            .map(|mut migration| migration.data["status"].take())
            .collect())
    }

    pub async fn event(&self, reason: &str) -> Result<Event> {
        let (events, mut found) = (Api::<Event>::all(self.sandbox.client()), None);
        let description = format!("there is an Event {reason}");
        let waited = wait_until(&description, TIMEOUT, async || {
            found = events
                .list(&ListParams::default().fields(&format!("reason={reason}")))
                .await?
                .items
                .pop();
            Ok(found.is_some())
        });
        waited.await.with_context(|| self.trimtab.log())?;
        found.context("no Event")
    }

    /// Waits until the planner has had this many more rounds.
    pub async fn rounds(&self, count: u32) -> Result<()> {
        let before = self.trimtab.metric(PLANS).await?;
        wait_for_metric(&self.trimtab, PLANS, |plans| {
            plans >= before + f64::from(count)
        })
        .await
    }

    /// Waits until a workload has one pod, Ready, in its ReplicaSet if it has one, and returns it.
    pub async fn sole_pod(&self, app: &str) -> Result<Pod> {
        wait_until(&format!("{app} has one whole pod"), TIMEOUT, async || {
            let pods = self.pods(app).await?;
            ensure!(pods.len() == 1, "it has {}", pods.len());
            let adopted = pods[0]
                .owner_references()
                .iter()
                .filter(|owner| owner.kind == "ReplicaSet")
                .count()
                == 1;
            Ok(is_serving(&pods[0])
                && !pods[0].labels().contains_key("trimtab.dev/migration")
                && adopted == pods[0].metadata.generate_name.is_some())
        })
        .await?;
        self.first_pod(app).await
    }
}

/// Has an admission policy refuse the requests that match `rule`, unless `expression` is true.
pub async fn admit_only(sandbox: &Sandbox, rule: Value, expression: &str) -> Result<()> {
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    let binding = json!({"policyName": "p", "validationActions": ["Deny"]});
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", policy),
        ("ValidatingAdmissionPolicyBinding", binding),
    ] {
        sandbox.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "p"}, "spec": spec})).await?;
    }
    Ok(())
}

/// Refuses new pods and evictions for which `expression` is false, as it is for a pod named `trial`.
async fn deny(sandbox: &Sandbox, expression: &str, trial: &str) -> Result<()> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction", "pods"]});
    admit_only(sandbox, rule, expression).await?;
    let (pods, trial) = (
        Api::<Pod>::default_namespaced(sandbox.client()),
        small(trial).pod()?,
    );
    let dry_run = kube::api::PostParams {
        dry_run: true,
        ..Default::default()
    };
    wait_until("the policy is in force", TIMEOUT, async || {
        Ok(pods.create(&dry_run, &trial).await.is_err())
    })
    .await
}

const PLANS: &str = "trimtab_plan_duration_seconds_count";

pub fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn node_of(pod: &Pod) -> &str {
    pod.spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_deref())
        .unwrap_or_default()
}
