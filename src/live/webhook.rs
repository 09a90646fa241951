//! The admission webhook that hands new pods to the second scheduler. It admits every pod.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State as Shared};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use metrics::counter;
use serde::Deserialize;
use serde_json::{Value, json};

use super::convert::{self, text};
use super::port::TlsFiles;
use super::scope::Scope;
use super::state::State;
use crate::cluster::Name;

const OPT_IN: (&str, &str) = ("trimtab.dev/scheduler", "enabled");
/// The API server's own limit on an object is 3 MiB.
const LARGEST_BODY: usize = 8 << 20;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    cert_file: PathBuf,
    key_file: PathBuf,
}

fn default_listen() -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, 9443).into()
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
    #[serde(default)]
    object: Value,
}

pub struct Webhook {
    pub state: Arc<State>,
    pub scope: Scope,
    pub scheduler: Name,
    /// trimtab's pods must start while its scheduler is down.
    pub own_namespace: String,
}

impl Webhook {
    pub fn routes(self) -> Router {
        Router::new()
            .route("/mutate", post(mutate))
            .layer(DefaultBodyLimit::max(LARGEST_BODY))
            .with_state(Arc::new(self))
    }

    fn concerns(&self, request: Request) -> Option<()> {
        let mut pod: Pod = serde_json::from_value(request.object).ok()?;
        let spec = pod.spec.as_ref()?;
        let open = request.operation == "CREATE"
            && !["kube-system", &self.own_namespace].contains(&request.namespace.as_str())
            && text(&spec.node_name).is_empty()
            && matches!(text(&spec.scheduler_name), "" | "default-scheduler");
        pod.metadata.namespace = Some(request.namespace);
        let pod = convert::pod(&pod).ok().filter(|_| open)?;
        let catalog = &self.state.cluster().catalog;
        let opted_in =
            catalog.namespaces.get(pod.name.namespace())?.get(OPT_IN.0) == Some(OPT_IN.1);
        (opted_in && self.scope.covers(catalog, &pod)).then_some(())
    }
}

async fn mutate(
    Shared(webhook): Shared<Arc<Webhook>>,
    Json(Review { request }): Json<Review>,
) -> Json<Value> {
    let mut response = json!({"uid": request.uid, "allowed": true});
    let outcome = match webhook.concerns(request) {
        None => "skipped",
        // A pause may be the start of an uninstall.
        Some(()) if webhook.state.control.lock().paused => "skipped",
        Some(()) if !webhook.state.second_scheduler_is_up() => "scheduler_down",
        Some(()) => {
            let patch =
                json!([{"op": "add", "path": "/spec/schedulerName", "value": webhook.scheduler}]);
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
            "mutated"
        }
    };
    counter!("trimtab_webhook_requests_total", "outcome" => outcome).increment(1);
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}
