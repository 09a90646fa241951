//! Service account credentials, to run a program with the RBAC permissions that its pod would have.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::Sandbox;
use super::scratch::write_file;

impl Sandbox {
    /// A kubeconfig for an existing service account, with that account's namespace.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let issued: Value = Api::<ServiceAccount>::namespaced(self.client(), namespace)
            .create_subresource("token", account, &PostParams::default(), &request)
            .await
            .with_context(|| format!("getting a token for {namespace}/{account}"))?;

        self.edit_kubeconfig(self.kubeconfig(), |kubeconfig| {
            kubeconfig["users"] =
                json!([{"name": account, "user": {"token": issued["status"]["token"]}}]);
            let context = &mut kubeconfig["contexts"][0]["context"];
            context["user"] = json!(account);
            context["namespace"] = json!(namespace);
        })
    }

    /// Writes a changed copy of one of the sandbox's kubeconfigs.
    pub(super) fn edit_kubeconfig(
        &self,
        original: &Path,
        edit: impl FnOnce(&mut Value),
    ) -> Result<PathBuf> {
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(original)?)?;
        edit(&mut kubeconfig);
        write_file(
            &self.scratch.folder("account")?,
            "kubeconfig",
            &format!("{kubeconfig:#}"),
        )
    }
}
