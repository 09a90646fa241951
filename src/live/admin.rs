//! The read-only port for probes and Prometheus.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

use super::state::{State, now};
use super::telemetry;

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

pub fn routes(state: Arc<State>, metrics: PrometheusHandle) -> Router {
    let readiness = {
        let state = state.clone();
        async move || match state.waiting_for().join(", ") {
            waiting if waiting.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
            waiting => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("waiting for {waiting}\n"),
            ),
        }
    };
    let render = async move || {
        telemetry::report_cluster(&state.cluster(), now());
        metrics.render()
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render))
}
