//! The objects and images that a pod names, which may have gone since it started.

use std::collections::BTreeSet;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, ServiceAccount};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Checked, Preflight, items, refuse_if, unless_forbidden};
use crate::cluster::is_object_name;
use crate::live::runtime::lean::{self, Lean, Metadata};
use crate::live::runtime::object::{list, text};

impl Preflight<'_> {
    /// Admission refuses a pod that names one of these in vain.
    pub(super) async fn check_admission_references(&self, pod: &Pod) -> Checked {
        let spec = pod.spec.clone().unwrap_or_default();
        let client = || self.client.clone();
        tokio::try_join!(
            require::<ServiceAccount>(
                Api::namespaced(client(), self.namespace),
                &spec.service_account_name
            ),
            require::<PriorityClass>(Api::all(client()), &spec.priority_class_name),
            require::<RuntimeClass>(Api::all(client()), &spec.runtime_class_name),
        )?;
        Ok(())
    }

    /// The kubelet starts no container without its ConfigMaps. trimtab never looks at Secrets.
    pub(super) async fn check_config_maps(&self, pod: &Pod) -> Checked {
        let mut needed = BTreeSet::new();
        find_config_maps(&json!(pod.spec), &mut needed);
        // A controller puts this one into every namespace.
        needed.remove("kube-root-ca.crt");
        if needed.is_empty() {
            return Ok(());
        }
        let api = Api::<Metadata<ConfigMap>>::namespaced(self.client.clone(), self.namespace);
        let Some(present) = unless_forbidden(api.list(&ListParams::default()).await)? else {
            return Ok(());
        };
        for config_map in present {
            needed.remove(&config_map.name_any());
        }
        refuse_if(
            needed
                .first()
                .map(|name| format!("its ConfigMap {name} is gone")),
        )
    }

    /// An image that is never pulled has to be on the target already.
    pub(super) async fn check_images(&self, pod: &Pod) -> Checked {
        let containers = pod
            .spec
            .iter()
            .flat_map(|spec| list(&spec.init_containers).iter().chain(&spec.containers));
        let unpulled = containers.filter(|it| text(&it.image_pull_policy) == "Never");
        let images: Vec<_> = unpulled.map(|it| text(&it.image)).collect();
        if images.is_empty() {
            return Ok(());
        }
        let target = &self.plan.target;
        let nodes = Api::<Lean<Node, IgnoredAny, Value>>::all(self.client.clone());
        let status = nodes.get(target).await?.status.unwrap_or_default();
        let names = || {
            items(&status["images"])
                .iter()
                .flat_map(|it| items(&it["names"]))
                .filter_map(Value::as_str)
        };
        let missing = images
            .into_iter()
            .find(|image| !names().any(|name| is_same_image(image, name)));
        refuse_if(missing.map(|image| {
            format!("its image {image} is never pulled, and {target} does not list it")
        }))
    }
}

async fn require<K>(api: Api<Metadata<K>>, name: &Option<String>) -> Checked
where
    K: Resource<DynamicType = ()> + Clone + Debug,
{
    let Some(name) = name.as_deref().filter(|name| is_object_name(name)) else {
        return Ok(());
    };
    let is_gone =
        unless_forbidden(lean::find(&api, name).await)?.is_some_and(|found| found.is_none());
    refuse_if(is_gone.then(|| format!("its {} {name} is gone", K::kind(&()))))
}

/// Volumes, projections and both forms of environment refer to a ConfigMap in the same way.
fn find_config_maps(part: &Value, needed: &mut BTreeSet<String>) {
    for key in ["configMap", "configMapRef", "configMapKeyRef"] {
        if part[key]["optional"] != true {
            needed.extend(part[key]["name"].as_str().map(String::from));
        }
    }
    let fields = part
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    for inner in fields.chain(items(part)) {
        find_config_maps(inner, needed);
    }
}

/// A node lists an image with its registry and its tag, which a pod may leave out.
fn is_same_image(wanted: &str, listed: &str) -> bool {
    let names = [listed, listed.trim_end_matches(":latest")];
    names.into_iter().any(|name| {
        let prefix = name.strip_suffix(wanted);
        matches!(prefix, Some("" | "docker.io/" | "docker.io/library/"))
    })
}
