//! The admin port. It changes nothing, and shows names and figures but no specs.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

use super::insight::Insight;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, 9090).into(),
        }
    }
}

type Shared = State<Arc<Insight>>;

pub fn routes(insight: Insight, metrics: PrometheusHandle) -> Router {
    let render = async move |State(insight): Shared| {
        insight.set_gauges();
        metrics.render()
    };
    Router::new()
        .route("/", get(page))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render))
        .route(
            "/doctor",
            get(async |State(insight): Shared| Json(insight.examine().await)),
        )
        .route(
            "/explain/node/{name}",
            get(async |State(insight): Shared, Path(name)| {
                explanation(insight.explain_node(name).await)
            }),
        )
        .route(
            "/explain/pod/{namespace}/{name}",
            get(async |State(insight): Shared, Path((namespace, name))| {
                explanation(insight.explain_pod(namespace, name).await)
            }),
        )
        .with_state(Arc::new(insight))
}

async fn readiness(State(insight): Shared) -> (StatusCode, String) {
    match insight.state.waiting_for().join(", ") {
        waiting if waiting.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        waiting => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("waiting for {waiting}\n"),
        ),
    }
}

async fn page(State(insight): Shared) -> Response {
    let policy = [(
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'",
    )];
    (policy, Html(insight.page().into_string())).into_response()
}

fn explanation(text: anyhow::Result<Option<String>>) -> Response {
    let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    match text {
        Ok(Some(text)) => (plain, text).into_response(),
        Ok(None) => (StatusCode::NOT_FOUND, "it does not exist, or has finished").into_response(),
        Err(cause) => {
            (StatusCode::SERVICE_UNAVAILABLE, plain, format!("{cause:#}")).into_response()
        }
    }
}
