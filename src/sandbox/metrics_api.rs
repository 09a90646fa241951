//! `metrics.k8s.io/v1beta1` as metrics-server answers it, behind the real aggregation layer.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use super::background::Background;
use super::load::{ApiFaults, Snapshot};
use super::object_info::{NodeInfo, PodInfo};
use super::process::START_TIMEOUT;
use super::tls::Identity;
use super::{Load, Usage, wait_until};

pub(super) const SERVICE: &str = "metrics-server";
pub(super) const NAMESPACE: &str = "kube-system";
const GROUP: &str = "metrics.k8s.io";
const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";
const WINDOW: &str = "15s";

/// Serves the API, and returns once the API server passes requests on to it.
pub(super) async fn start(
    client: Client,
    background: &Background,
    identity: &Identity,
    load: Load,
) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let tls = RustlsConfig::from_pem_file(&identity.cert_file, &identity.key_file).await?;
    background.spawn("the metrics API", async move {
        let server = axum_server::from_tcp_rustls(listener, tls)?;
        Ok(server.serve(router(load).into_make_service()).await?)
    });

    register(&client, identity, port)
        .await
        .context("registering the metrics API")?;
    wait_until("the metrics API is served", START_TIMEOUT, async || {
        client.list_api_group_resources(GROUP_VERSION).await?;
        // kubectl reads this other list, which the API server fills a moment later.
        let groups = client.list_api_groups_aggregated().await?.items;
        let mut versions = groups
            .iter()
            .filter(|group| {
                let metadata = group.metadata.as_ref();
                metadata.is_some_and(|metadata| metadata.name.as_deref() == Some(GROUP))
            })
            .flat_map(|group| &group.versions);
        Ok(versions.any(|version| !version.resources.is_empty()))
    })
    .await
}

async fn register(client: &Client, identity: &Identity, port: u16) -> Result<()> {
    let service: Service = serde_json::from_value(json!({
        "metadata": {"name": SERVICE},
        // An IP address is accepted as the name, and saves the API server a DNS query.
        "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
    }))?;
    let api_service: APIService = serde_json::from_value(json!({
        "metadata": {"name": format!("v1beta1.{GROUP}")},
        "spec": {
            "group": GROUP,
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": NAMESPACE, "name": SERVICE, "port": port},
            "caBundle": ByteString(identity.ca_pem.clone().into_bytes()),
        },
    }))?;
    let params = PostParams::default();
    let services = Api::namespaced(client.clone(), NAMESPACE);
    services.create(&params, &service).await?;
    let api_services = Api::all(client.clone());
    api_services.create(&params, &api_service).await?;
    Ok(())
}

fn router(load: Load) -> Router {
    let resources = Router::new()
        .route("/", get(discovery))
        .route("/nodes", get(nodes))
        .route("/nodes/{name}", get(nodes))
        .route("/pods", get(pods))
        .route("/namespaces/{namespace}/pods", get(pods))
        .route("/namespaces/{namespace}/pods/{name}", get(pods));
    Router::new()
        .nest(&format!("/apis/{GROUP_VERSION}"), resources)
        .with_state(load)
}

/// Answers even while the API is made to fail, so that it recovers the moment it is told to.
async fn discovery() -> Json<Value> {
    let resource = |name: &str, kind: &str, namespaced: bool| {
        json!({
            "name": name,
            "singularName": "",
            "kind": kind,
            "namespaced": namespaced,
            "verbs": ["get", "list"],
        })
    };
    Json(json!({
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": GROUP_VERSION,
        "resources": [resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)],
    }))
}

#[derive(Deserialize)]
struct Target {
    namespace: Option<String>,
    name: Option<String>,
}

impl Target {
    fn covers(&self, namespace: &str, name: &str) -> bool {
        self.namespace.as_ref().is_none_or(|only| only == namespace)
            && self.name.as_ref().is_none_or(|only| only == name)
    }

    fn answer(&self, kind: &str, mut items: Vec<Value>) -> Result<Json<Value>, ApiError> {
        let Some(name) = &self.name else {
            return Ok(Json(json!({
                "kind": format!("{kind}List"),
                "apiVersion": GROUP_VERSION,
                "metadata": {},
                "items": items,
            })));
        };
        let not_found = || ApiError(StatusCode::NOT_FOUND, format!("{kind} {name:?} not found"));
        let mut item = items.pop().ok_or_else(not_found)?;
        item["kind"] = kind.into();
        item["apiVersion"] = GROUP_VERSION.into();
        Ok(Json(item))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selectors {
    label_selector: String,
    field_selector: String,
}

impl Selectors {
    /// The labels to require. Any other kind of selector is refused rather than ignored.
    fn labels(&self) -> Result<Vec<(&str, &str)>, ApiError> {
        let terms = self.label_selector.split_terminator(',');
        terms
            .map(|term| term.split_once("==").or_else(|| term.split_once('=')))
            .map(|term| term.filter(|(key, _)| !key.ends_with('!')))
            .collect::<Option<_>>()
            .filter(|_| self.field_selector.is_empty())
            .ok_or_else(|| {
                let message = "the sandbox selects metrics only by label=value";
                ApiError(StatusCode::BAD_REQUEST, message.into())
            })
    }
}

fn has_labels(labels: &BTreeMap<String, String>, required: &[(&str, &str)]) -> bool {
    let has = |&(key, value): &(&str, &str)| labels.get(key).is_some_and(|own| own == value);
    required.iter().all(has)
}

async fn nodes(
    State(load): State<Load>,
    Path(target): Path<Target>,
    Query(selectors): Query<Selectors>,
) -> Result<Json<Value>, ApiError> {
    let faults = faults(&load).await;
    let (snapshot, labels) = (sample(&load, faults.fails)?, selectors.labels()?);
    let items = (snapshot.nodes.iter())
        .filter(|(node, _)| target.covers("", &node.name) && has_labels(&node.labels, &labels))
        .map(|(node, usage)| {
            let mut item = node_metrics(node, *usage, snapshot.taken);
            if let Some(text) = faults.cpu_texts.get(&node.name) {
                item["usage"]["cpu"] = json!(text);
            }
            item
        });
    target.answer("NodeMetrics", items.collect())
}

async fn pods(
    State(load): State<Load>,
    Path(target): Path<Target>,
    Query(selectors): Query<Selectors>,
) -> Result<Json<Value>, ApiError> {
    let faults = faults(&load).await;
    let snapshot = sample(&load, faults.fails || faults.fails_for_pods)?;
    let labels = selectors.labels()?;
    let items = (snapshot.pods.iter())
        .filter(|(pod, _)| target.covers(&pod.namespace, &pod.name))
        .filter(|(pod, _)| has_labels(&pod.labels, &labels))
        .map(|(pod, usage)| pod_metrics(pod, *usage, snapshot.taken));
    target.answer("PodMetrics", items.collect())
}

/// Waits for any injected stall to end, then returns the active faults.
async fn faults(load: &Load) -> ApiFaults {
    while load.api_faults().stalls {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    load.api_faults()
}

fn sample(load: &Load, fails: bool) -> Result<Snapshot, ApiError> {
    if fails {
        let message = "the server is currently unable to handle the request";
        return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, message.into()));
    }
    Ok(load.reported())
}

fn node_metrics(node: &NodeInfo, usage: Usage, taken: Timestamp) -> Value {
    json!({
        "metadata": {"name": node.name, "labels": node.labels},
        "timestamp": whole_seconds(taken),
        "window": WINDOW,
        "usage": quantities(usage),
    })
}

fn pod_metrics(pod: &PodInfo, usage: Usage, taken: Timestamp) -> Value {
    let share = quantities(pod.container_share(usage));
    let containers = pod.containers.iter();
    let containers = containers.map(|container| json!({"name": container.name, "usage": share}));
    json!({
        "metadata": {"name": pod.name, "namespace": pod.namespace, "labels": pod.labels},
        "timestamp": whole_seconds(taken),
        "window": WINDOW,
        "containers": containers.collect::<Vec<_>>(),
    })
}

fn quantities(usage: Usage) -> Value {
    json!({
        "cpu": format!("{:.0}n", usage.cores * 1e9),
        "memory": format!("{}Ki", usage.memory_bytes / 1024),
    })
}

fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

struct ApiError(StatusCode, String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "status": "Failure",
            "code": code.as_u16(),
            "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
            "message": message,
        });
        (code, Json(status)).into_response()
    }
}
