//! The RBAC permissions that a config requires, and which of them the service account lacks.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::setup::Setup;
use crate::live::rebalancer::Mode;
use crate::live::scaler;
use crate::live::sources::usage::SourceKind;

/// The chart grants its roles from the same file.
const RULES: &str = include_str!("../../../manifests/chart/files/rbac.yaml");

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
#[serde(rename_all = "camelCase")]
enum Feature {
    Place,
    MetricsApi,
    Own,
    Plan,
    Evict,
    Surge,
    ChangeOwners,
    Recreate,
    Recommend,
    Scale,
    Record,
    DeviceClasses,
    WatchSchedulerLease,
    HoldSchedulerLease,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    resource_names: Option<Vec<String>>,
    verbs: Vec<String>,
    /// By default a rule is required by the feature that grants it.
    required_by: Option<Vec<Feature>>,
}

/// Where a feature's rules apply. An empty field stands for all.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    namespace: &'a str,
    name: &'a str,
}

/// The `resourceAttributes` of an access review.
#[derive(Eq, Hash, PartialEq, Serialize)]
struct Permission {
    verb: String,
    group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

impl Feature {
    /// Returns no scope if the config does not use the feature.
    fn scopes<'a>(self, setup: &'a Setup, own_namespace: &'a str) -> Vec<Scope<'a>> {
        let cluster_wide_if = |is_used: bool| Vec::from_iter(is_used.then(Scope::default));
        let namespaced = |namespace| Scope {
            namespace,
            name: "",
        };
        let is_active = setup.rebalancer == Mode::Active;
        match self {
            Self::Place => vec![Scope::default()],
            Self::MetricsApi => cluster_wide_if(setup.usage == SourceKind::MetricsApi),
            Self::Own => vec![namespaced(own_namespace)],
            Self::Plan => cluster_wide_if(setup.rebalancer != Mode::Off),
            Self::Evict => cluster_wide_if(is_active),
            Self::Surge => cluster_wide_if(is_active && setup.rules.allow.any_surge()),
            Self::Recreate if is_active => {
                let namespaces = setup.rules.allow.recreate_in.iter();
                namespaces.map(|namespace| namespaced(namespace)).collect()
            }
            Self::Recommend => cluster_wide_if(setup.scaling != scaler::Mode::Off),
            Self::Scale => cluster_wide_if(setup.scaling == scaler::Mode::Active),
            Self::DeviceClasses => cluster_wide_if(
                setup.has_webhook || (is_active && setup.second_scheduler.is_some()),
            ),
            Self::WatchSchedulerLease => {
                Vec::from_iter(setup.second_scheduler.as_ref().map(|scheduler| Scope {
                    namespace: &scheduler.lease_namespace,
                    name: &scheduler.lease_name,
                }))
            }
            Self::ChangeOwners | Self::Record | Self::Recreate | Self::HoldSchedulerLease => {
                Vec::new()
            }
        }
    }
}

impl Rule {
    fn permissions(&self, scope: Scope) -> Vec<Permission> {
        let default_names = [scope.name.to_owned()];
        let names = self.resource_names.as_deref().unwrap_or(&default_names);
        let mut permissions = Vec::new();
        for group in &self.api_groups {
            for resource in &self.resources {
                for name in names {
                    let permission = |verb: &String| {
                        Permission::new(verb, group, resource, scope.namespace, name)
                    };
                    permissions.extend(self.verbs.iter().map(permission));
                }
            }
        }
        permissions
    }
}

impl Permission {
    fn new(verb: &str, group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (group, resource, name) = match resource {
            // An account that may scale only some kinds is valid, so the usual kind stands for the wildcard.
            "*" => ("apps", "deployments", name),
            // The API server authorizes a request for a Namespace within that namespace.
            "namespaces" => (group, resource, namespace),
            _ => (group, resource, name),
        };
        Self {
            verb: verb.into(),
            group: group.into(),
            resource: resource.into(),
            subresource: subresource.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Writes the resource as `kubectl auth can-i` takes it: `resource[.group][/subresource]`.
    fn describe(&self) -> String {
        let mut text = format!("{} {}", self.verb, self.resource);
        for (separator, part) in [
            (".", &self.group),
            ("/", &self.subresource),
            (" in ", &self.namespace),
        ] {
            if !part.is_empty() {
                text.extend([separator, part.as_str()]);
            }
        }
        text
    }
}

fn required(setup: &Setup, own_namespace: &str) -> Result<IndexSet<Permission>> {
    let features: BTreeMap<Feature, Vec<Rule>> =
        serde_saphyr::from_str(RULES).context("the built-in RBAC rules are malformed")?;
    let mut permissions = IndexSet::new();
    for (granted_by, rules) in &features {
        for rule in rules {
            let required_by = rule.required_by.as_deref();
            let scopes = required_by
                .unwrap_or(std::slice::from_ref(granted_by))
                .iter()
                .flat_map(|feature| feature.scopes(setup, own_namespace));
            permissions.extend(scopes.flat_map(|scope| rule.permissions(scope)));
        }
    }
    Ok(permissions)
}

/// Fails if any review does, since a partial list would read as the whole.
pub async fn missing(client: &Client, setup: &Setup) -> Result<Vec<String>> {
    let reviews = stream::iter(required(setup, client.default_namespace())?)
        .map(|permission| describe_if_denied(client, permission))
        .buffered(8);
    let denied: Vec<_> = reviews.try_collect().await?;
    Ok(denied.into_iter().flatten().collect())
}

/// Whether the account may do this to pods in every namespace.
pub async fn allows_on_pods(client: &Client, verb: &str) -> Result<bool> {
    let permission = Permission::new(verb, "", "pods", "", "");
    Ok(describe_if_denied(client, permission).await?.is_none())
}

async fn describe_if_denied(client: &Client, permission: Permission) -> Result<Option<String>> {
    let review: SelfSubjectAccessReview =
        serde_json::from_value(json!({"spec": {"resourceAttributes": permission}}))?;
    let answer = Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await?;
    let is_allowed = answer.status.is_some_and(|status| status.allowed);
    Ok((!is_allowed).then(|| permission.describe()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::config::Config;

    fn requires(config: &str, permission: &str) -> bool {
        let setup = Config::read(config.as_bytes()).unwrap().setup();
        let required = required(&setup, "home").unwrap();
        required.iter().any(|each| each.describe() == permission)
    }

    #[test]
    fn the_scaler_needs_to_write_events_without_the_rebalancer_too() {
        let writes_events = |scaling: &str| {
            let config = format!("{{rebalancer: {{mode: off}}, scaling: {{mode: {scaling}}}}}");
            requires(&config, "create events.events.k8s.io")
        };
        assert_eq!(["off", "recommend"].map(writes_events), [false, true]);
    }

    #[test]
    fn a_rule_that_every_mode_is_granted_is_required_only_where_it_is_used() {
        let config = |mode| format!("rebalancer: {{mode: {mode}, allow: {{recreateIn: [batch]}}}}");
        for permission in ["update podmigrations.trimtab.dev/status", "get namespaces"] {
            assert!(requires(&config("active"), permission), "{permission}");
            assert!(!requires(&config("dry-run"), permission), "{permission}");
        }
        assert!(!requires(
            &config("active"),
            "get podmigrations.trimtab.dev"
        ));
    }

    #[test]
    fn the_scale_wildcard_is_checked_on_deployments() {
        assert!(requires(
            "scaling: {mode: active}",
            "patch deployments.apps/scale"
        ));
    }
}
