//! The admission webhook that hands new pods to the second scheduler. It admits every pod.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State as Shared;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use metrics::counter;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tracing::warn;

use crate::cluster::Name;
use crate::live::api::names::DEFAULT_SCHEDULERS;
use crate::live::api::names::SCHEDULER;
use crate::live::index::Index;
use crate::live::index::scope::Scope;
use crate::live::index::{convert, devices};
use crate::live::runtime::error::describe;
use crate::live::runtime::http;
use crate::live::runtime::object::text;
use crate::live::runtime::tls::TlsFiles;

/// The API server's own limit on an object is 3 MiB.
const MAX_BODY_BYTES: usize = 8 << 20;
/// The API server waits two seconds for the webhook.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    cert_file: PathBuf,
    key_file: PathBuf,
}

fn default_listen() -> SocketAddr {
    (Ipv6Addr::UNSPECIFIED, 9443).into()
}

impl Settings {
    pub fn tls(&self) -> TlsFiles {
        TlsFiles {
            certificate: self.cert_file.clone(),
            key: self.key_file.clone(),
            client_ca: None,
        }
    }
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    operation: String,
    object: Option<Box<RawValue>>,
}

pub struct Webhook {
    pub index: Index,
    pub client: kube::Client,
    pub scope: Scope,
    pub scheduler: Name,
    /// trimtab's pods must start while its scheduler is down.
    pub own_namespace: String,
}

impl Webhook {
    pub fn routes(self) -> Router {
        Router::new()
            .route("/mutate", post(mutate))
            .with_state(Arc::new(self))
    }

    /// The pod's spec, if it has opted in and has no scheduler or node of its own.
    fn candidate(&self, request: Request) -> Option<PodSpec> {
        let object = request.object?;
        http::check_pod_size(object.get().as_bytes()).ok()?;
        let mut pod: Pod = serde_json::from_str(object.get()).ok()?;
        let spec = pod.spec.as_ref()?;
        let open = request.operation == "CREATE"
            && !["kube-system", &self.own_namespace].contains(&request.namespace.as_str())
            && text(&spec.node_name).is_empty()
            && DEFAULT_SCHEDULERS.contains(&text(&spec.scheduler_name));
        pod.metadata.namespace = Some(request.namespace);
        let known = convert::pod(&pod).ok().filter(|_| open)?;
        let catalog = &self.index.cluster.lock().catalog;
        let opted_in = catalog
            .namespaces
            .get(known.name.namespace())?
            .get(SCHEDULER)
            == Some("enabled");
        (opted_in && self.scope.covers(catalog, &known)).then_some(pod.spec?)
    }

    /// In doubt the answer is yes, which leaves the pod to the cluster's scheduler.
    async fn may_use_dra(&self, pod: &PodSpec) -> bool {
        let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, devices::uses_dra(&self.client, pod));
        let answer = async { anyhow::Ok(lookup.await??) };
        answer.await.unwrap_or_else(|cause| {
            warn!(
                cause = describe(&*cause),
                "cannot list DeviceClasses; skipped a pod with extended resources"
            );
            true
        })
    }

    /// The answer to an AdmissionReview.
    pub async fn review(&self, body: &[u8]) -> serde_json::Result<Value> {
        let Review { request } = serde_json::from_slice(body)?;
        let mut response = json!({"uid": request.uid, "allowed": true});
        let outcome = match self.candidate(request) {
            None => "skipped",
            // A pause may be the start of an uninstall.
            Some(_) if self.index.control.is_paused() => "skipped",
            Some(_) if !self.index.second_scheduler.is_up() => "scheduler_down",
            Some(pod) if self.may_use_dra(&pod).await => "skipped",
            Some(_) => {
                let patch =
                    json!([{"op": "add", "path": "/spec/schedulerName", "value": self.scheduler}]);
                response["patchType"] = json!("JSONPatch");
                response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
                "mutated"
            }
        };
        counter!("trimtab_webhook_requests_total", "outcome" => outcome).increment(1);
        Ok(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        )
    }
}

async fn mutate(
    Shared(webhook): Shared<Arc<Webhook>>,
    request: axum::extract::Request,
) -> Result<Json<Value>, (StatusCode, String)> {
    let body = http::read_body(request, MAX_BODY_BYTES)
        .await
        .map_err(|cause| (cause.status(), cause.to_string()))?;
    webhook.review(&body).await.map(Json).map_err(|cause| {
        let message = format!("malformed AdmissionReview: {cause}");
        (StatusCode::BAD_REQUEST, http::truncate_error(message))
    })
}
