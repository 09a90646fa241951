//! The permissions that a config needs, and which of them the account lacks.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;

use crate::live::config::Config;
use crate::live::rebalancer::Mode;
use crate::live::scaler;
use crate::live::usage::SourceKind;

struct Right {
    verb: &'static str,
    /// As `kubectl auth can-i` takes it: `resource[.group][/subresource]`.
    resource: &'static str,
    /// Empty for all.
    namespace: String,
    name: String,
}

fn needed(config: &Config, own_namespace: &str) -> Vec<Right> {
    let mut rights = Vec::new();
    let mut need = |verbs: &'static str, resources: &'static str, namespace: &str, name: &str| {
        let pairs = resources
            .split(' ')
            .flat_map(|resource| verbs.split(' ').map(move |verb| (verb, resource)));
        rights.extend(pairs.map(|(verb, resource)| Right {
            verb,
            resource,
            namespace: namespace.into(),
            name: name.into(),
        }));
    };
    need("get list watch", "nodes pods", "", "");
    need("list watch", "namespaces podmigrations.trimtab.dev", "", "");
    need("create", "pods/binding", "", "");
    need(
        "create",
        "configmaps leases.coordination.k8s.io",
        own_namespace,
        "",
    );
    need(
        "get update",
        "leases.coordination.k8s.io",
        own_namespace,
        "trimtab",
    );
    need(
        "get list watch",
        "configmaps",
        own_namespace,
        "trimtab-pause",
    );
    need(
        "get list watch patch",
        "configmaps",
        own_namespace,
        "trimtab-state",
    );
    if config.usage.source == SourceKind::MetricsApi {
        need("list", "nodes.metrics.k8s.io pods.metrics.k8s.io", "", "");
    }
    if let Some(scheduler) = &config.second_scheduler {
        need(
            "list watch",
            "leases.coordination.k8s.io",
            &scheduler.lease_namespace,
            &scheduler.lease_name,
        );
    }
    let (mode, allow) = (config.rebalancer.mode, config.rules().allow);
    if mode != Mode::Off {
        need(
            "list watch",
            "deployments.apps replicasets.apps statefulsets.apps horizontalpodautoscalers.autoscaling",
            "",
            "",
        );
        need(
            "list watch",
            "poddisruptionbudgets.policy persistentvolumes persistentvolumeclaims",
            "",
            "",
        );
        need("create", "events.events.k8s.io", "", "");
    }
    if mode == Mode::Active {
        need("create patch delete", "podmigrations.trimtab.dev", "", "");
        need("update", "podmigrations.trimtab.dev/status", "", "");
        need("create", "pods/eviction", "", "");
        if allow.surge {
            need("patch", "pods", "", "");
            need("get", "deployments.apps replicasets.apps", "", "");
            need(
                "list",
                "services networkpolicies.networking.k8s.io resourcequotas",
                "",
                "",
            );
        }
        for namespace in &allow.recreate_in {
            need("create", "pods", namespace, "");
            need("get", "namespaces", namespace, namespace);
            need("list", "configmaps services", namespace, "");
        }
    }
    if config.scaling.mode != scaler::Mode::Off {
        need("list", "servicescalers.trimtab.dev", "", "");
        need("patch", "servicescalers.trimtab.dev/status", "", "");
        need("get", "deployments.apps/scale", "", "");
    }
    if config.scaling.mode == scaler::Mode::Active {
        need("patch", "deployments.apps/scale pods", "", "");
        need("list", "horizontalpodautoscalers.autoscaling", "", "");
    }
    rights
}

pub async fn missing(client: &Client, config: &Config) -> Result<Vec<String>> {
    let reviews = stream::iter(needed(config, client.default_namespace()))
        .map(|right| lacks(client, right))
        .buffered(8);
    Ok(reviews
        .try_collect::<Vec<_>>()
        .await?
        .into_iter()
        .flatten()
        .collect())
}

async fn lacks(client: &Client, right: Right) -> Result<Option<String>> {
    let Right {
        verb,
        resource: written,
        namespace,
        name,
    } = right;
    let (resource, subresource) = written.split_once('/').unwrap_or((written, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name});
    let review: SelfSubjectAccessReview =
        serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}}))?;
    let answer = Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await?;
    let place = if namespace.is_empty() {
        namespace
    } else {
        format!(" in {namespace}")
    };
    Ok((!answer.status.is_some_and(|status| status.allowed))
        .then(|| format!("{verb} {written}{place}")))
}
