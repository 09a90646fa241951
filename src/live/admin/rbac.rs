//! The permissions that a config needs, and which of them the account lacks.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;

use super::setup::Setup;
use crate::live::rebalancer::Mode;
use crate::live::scaler;
use crate::live::sources::usage::SourceKind;

struct Right {
    verb: &'static str,
    /// As `kubectl auth can-i` takes it: `resource[.group][/subresource]`.
    resource: &'static str,
    /// Empty for all.
    namespace: String,
    name: String,
}

const LEASES: &str = "leases.coordination.k8s.io";

/// Each verb on each resource, from lists with spaces between.
#[derive(Default)]
struct Needs(Vec<Right>);

impl Needs {
    fn everywhere(&mut self, verbs: &'static str, resources: &'static str) {
        self.within(verbs, resources, "", "");
    }

    fn within(
        &mut self,
        verbs: &'static str,
        resources: &'static str,
        namespace: &str,
        name: &str,
    ) {
        for resource in resources.split(' ') {
            self.0.extend(verbs.split(' ').map(|verb| Right {
                verb,
                resource,
                namespace: namespace.into(),
                name: name.into(),
            }));
        }
    }
}

/// `home` is trimtab's own namespace.
fn needed(setup: &Setup, home: &str) -> Vec<Right> {
    let mut needs = Needs::default();
    needs.everywhere("get list watch", "nodes pods");
    needs.everywhere("list watch", "namespaces podmigrations.trimtab.dev");
    needs.everywhere("create", "pods/binding");
    needs.within("create", "configmaps leases.coordination.k8s.io", home, "");
    needs.within("get update", LEASES, home, "trimtab");
    needs.within("get list watch", "configmaps", home, "trimtab-pause");
    needs.within("get list watch patch", "configmaps", home, "trimtab-state");
    if setup.usage == SourceKind::MetricsApi {
        needs.everywhere("list", "nodes.metrics.k8s.io pods.metrics.k8s.io");
    }
    if let Some(scheduler) = &setup.second_scheduler {
        needs.within(
            "list watch",
            LEASES,
            &scheduler.lease_namespace,
            &scheduler.lease_name,
        );
    }
    let (mode, allow) = (setup.rebalancer, &setup.allow);
    if mode != Mode::Off {
        needs.everywhere("list watch", "deployments.apps replicasets.apps statefulsets.apps horizontalpodautoscalers.autoscaling");
        needs.everywhere(
            "list watch",
            "poddisruptionbudgets.policy persistentvolumes persistentvolumeclaims",
        );
    }
    if mode != Mode::Off || setup.scaling != scaler::Mode::Off {
        needs.everywhere("create", "events.events.k8s.io");
    }
    if mode == Mode::Active {
        needs.everywhere("create patch delete", "podmigrations.trimtab.dev");
        needs.everywhere("update", "podmigrations.trimtab.dev/status");
        needs.everywhere("create", "pods/eviction");
        if allow.surge {
            needs.everywhere("patch", "pods");
            needs.everywhere("get", "deployments.apps replicasets.apps");
            needs.everywhere(
                "list",
                "services networkpolicies.networking.k8s.io resourcequotas",
            );
        }
        for namespace in &allow.recreate_in {
            needs.within("create", "pods", namespace, "");
            needs.within("get", "namespaces", namespace, namespace);
            needs.within("list", "configmaps services", namespace, "");
        }
    }
    if setup.scaling != scaler::Mode::Off {
        needs.everywhere("list", "servicescalers.trimtab.dev");
        needs.everywhere("patch", "servicescalers.trimtab.dev/status");
        needs.everywhere("get", "deployments.apps/scale");
    }
    if setup.scaling == scaler::Mode::Active {
        needs.everywhere("patch", "deployments.apps/scale pods");
        needs.everywhere("list", "horizontalpodautoscalers.autoscaling");
    }
    needs.0
}

pub async fn missing(client: &Client, setup: &Setup) -> Result<Vec<String>> {
    let reviews = stream::iter(needed(setup, client.default_namespace()))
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
    let attributes = json!({
        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        "namespace": namespace, "name": name,
    });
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::config::Config;

    #[test]
    fn the_scaler_needs_to_write_events_without_the_rebalancer_too() {
        let writes_events = |scaling: &str| {
            let text = format!("{{rebalancer: {{mode: off}}, scaling: {{mode: {scaling}}}}}");
            let rbac = needed(&Config::read(text.as_bytes()).unwrap().setup(), "home");
            rbac.iter().any(|it| it.resource.starts_with("events."))
        };
        assert_eq!(["off", "recommend"].map(writes_events), [false, true]);
    }
}
