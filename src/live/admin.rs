//! The read-only port for probes and Prometheus.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

use super::lease::Election;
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

pub fn routes(state: Arc<State>, election: Arc<Election>, metrics: PrometheusHandle) -> Router {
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
        let control = state.control.lock().clone();
        let in_flight = state
            .steering
            .lock()
            .migrations()
            .filter(|migration| migration.phase().is_in_flight())
            .count();
        gauge!("trimtab_leader").set(u8::from(election.is_leader()));
        gauge!("trimtab_paused").set(u8::from(control.paused));
        gauge!("trimtab_breaker_tripped").set(u8::from(control.breaker.is_some()));
        gauge!("trimtab_migrations_in_flight").set(in_flight as f64);
        metrics.render()
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(render))
}
