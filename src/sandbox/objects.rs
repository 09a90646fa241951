//! Applies objects of any kind.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Api;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use super::{Sandbox, wait_until};

impl Sandbox {
    /// Applies a manifest, in `default` unless it names a namespace. Fields applied before and now left out are removed.
    pub async fn apply(&self, manifest: Value) -> Result<()> {
        let object: DynamicObject = serde_json::from_value(manifest)?;
        let kind =
            GroupVersionKind::try_from(object.types.as_ref().context("no apiVersion and kind")?)?;
        let (resource, capabilities) = pinned_kind(&self.client(), &kind).await?;
        let api = match capabilities.scope {
            Scope::Cluster => Api::<DynamicObject>::all_with(self.client(), &resource),
            Scope::Namespaced => Api::namespaced_with(
                self.client(),
                object.metadata.namespace.as_deref().unwrap_or("default"),
                &resource,
            ),
        };
        let name = object.metadata.name.as_deref().context("no name")?;
        api.patch(
            name,
            &PatchParams::apply("sandbox").force(),
            &Patch::Apply(&object),
        )
        .await
        .with_context(|| format!("applying {} {name}", kind.kind))?;
        Ok(())
    }

    /// Applies the CRD that every install has, PodMigration, and returns once it is served.
    pub async fn install_crds(&self) -> Result<()> {
        self.apply(serde_saphyr::from_str(include_str!(
            "../../manifests/crds/podmigrations.yaml"
        ))?)
        .await?;
        let kind = GroupVersionKind::gvk("trimtab.dev", "v1alpha1", "PodMigration");
        wait_until("the CRDs are served", Duration::from_secs(30), async || {
            Ok(pinned_kind(&self.client(), &kind).await.map(|_| true)?)
        })
        .await
    }
}
