//! Binds a pod to the node that the scheduler chose, with the decision as an annotation.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Binding, Node, ObjectReference, Pod};
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use serde::de::IgnoredAny;
use tracing::debug;

use super::http::RequestError;
use super::protocol::{BindRequest, ErrorReply};
use super::{Extender, Mode, to_json};
use crate::cluster::Uid;
use crate::cluster::is_object_name;
use crate::live::api::names::DECISION;
use crate::live::runtime::clock::now;

/// By this time the scheduler has fallen back on its own binder.
const DEADLINE: Duration = Duration::from_secs(10);

impl Extender {
    pub(super) async fn bind(&self, body: &[u8]) -> Result<Vec<u8>, RequestError> {
        let request: BindRequest = serde_json::from_slice(body)
            .context("malformed request")
            .map_err(RequestError::Malformed)?;
        let bound = tokio::time::timeout(DEADLINE, self.create_binding(&request))
            .await
            .context("the API server did not answer");
        // On failure the pod stays assumed, since the scheduler's own binder is about to try the same node.
        bound
            .flatten()
            .with_context(|| format!("cannot bind {}/{}", request.pod_namespace, request.pod_name))
            .map_err(RequestError::Failed)?;
        to_json(&ErrorReply {
            error: String::new(),
        })
    }

    async fn create_binding(&self, request: &BindRequest) -> Result<()> {
        let BindRequest {
            pod_name,
            pod_namespace,
            pod_uid,
            node,
        } = request;
        // These become parts of a URL.
        for (field, value) in [
            ("PodNamespace", pod_namespace),
            ("PodName", pod_name),
            ("Node", node),
        ] {
            ensure!(
                is_object_name(value),
                "{field} is not a valid Kubernetes name"
            );
        }
        ensure!(!pod_uid.is_empty(), "PodUID is empty");

        let uid = Uid(pod_uid.as_str().into());
        let chosen = {
            let mut cluster = self.index.cluster.lock();
            cluster
                .node_id(node)
                .inspect(|&chosen| cluster.finish_binding(&uid, chosen, now()))
        };
        // The API server would bind to a node that does not exist, and the pod would be lost.
        if chosen.is_none() {
            let found = Api::<Node>::all(self.client.clone())
                .get_metadata_opt(node)
                .await?;
            ensure!(found.is_some(), "node {node} does not exist");
        }

        let summary = self
            .decisions
            .lock()
            .get(&uid)
            .map(|decision| decision.summary(chosen));
        let shadow = if self.mode == Mode::Shadow {
            " mode=shadow"
        } else {
            ""
        };
        let summary = summary.unwrap_or_else(|| "policy=none".to_owned()) + shadow;
        debug!(
            namespace = pod_namespace,
            pod = pod_name,
            node,
            decision = summary,
            "binding"
        );
        let binding = Binding {
            metadata: ObjectMeta {
                name: Some(pod_name.clone()),
                uid: Some(pod_uid.clone()),
                annotations: Some([(DECISION.to_owned(), summary)].into()),
                ..ObjectMeta::default()
            },
            target: ObjectReference {
                kind: Some("Node".into()),
                name: Some(node.clone()),
                ..ObjectReference::default()
            },
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), pod_namespace);
        match pods
            .create_subresource::<_, IgnoredAny>(
                "binding",
                pod_name,
                &PostParams::default(),
                &binding,
            )
            .await
        {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) => anyhow::bail!("{}", status.message),
            Err(other) => Err(other.into()),
        }
    }
}
