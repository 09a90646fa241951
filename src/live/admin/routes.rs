//! The admin port. It changes nothing, and shows names and figures but no specs.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

use super::diagnostics::Diagnostics;
use super::doctor::{self, Report};
use super::finding::Check;
use super::rebalancing;
use super::throttle::throttle;
use crate::live::runtime::error::describe;
use crate::live::{extender, rebalancer};

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv6Addr::UNSPECIFIED, 9090).into(),
        }
    }
}

pub fn routes(diagnostics: Arc<Diagnostics>, metrics: PrometheusHandle) -> Router {
    let render = async move |State(diagnostics): Shared| {
        diagnostics.set_gauges();
        let scaler_gauges = diagnostics.scaler.as_ref().map(|scaler| scaler.gauges());
        metrics.render() + &scaler_gauges.unwrap_or_default()
    };
    let pages = Router::new()
        .route("/", get(page))
        .route(
            "/doctor",
            get(async |State(diagnostics): Shared| Json(examine(&diagnostics).await)),
        )
        .route(
            "/explain/node/{name}",
            get(async |State(diagnostics): Shared, Path(name)| {
                explanation(diagnostics.explain_node(name).await)
            }),
        )
        .route(
            "/explain/workload/{namespace}/{name}",
            get(
                async |State(diagnostics): Shared, Path((namespace, name))| {
                    explanation(diagnostics.explain_workload(namespace, name).await)
                },
            ),
        )
        .route(
            "/explain/pod/{namespace}/{name}",
            get(
                async |State(diagnostics): Shared, Path((namespace, name))| {
                    explanation(diagnostics.explain_pod(namespace, name).await)
                },
            ),
        );
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        // Scrapes have a queue of their own, so that requests for the pages cannot delay them.
        .merge(throttle(Router::new().route("/metrics", get(render))))
        .merge(throttle(pages))
        .with_state(diagnostics)
}

type Shared = State<Arc<Diagnostics>>;

async fn readiness(State(diagnostics): Shared) -> (StatusCode, String) {
    match diagnostics.index.readiness.waiting_for().join(", ") {
        waiting if waiting.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        waiting => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("waiting for {waiting}\n"),
        ),
    }
}

async fn examine(diagnostics: &Diagnostics) -> Report {
    let Diagnostics {
        index,
        sources,
        client,
        setup,
        models,
        rebalancer,
        ..
    } = diagnostics;
    let mut report = doctor::examine(index, sources, client, setup, &models.status()).await;
    if diagnostics.election.is_leader() {
        report.findings.push(doctor::retries(&rebalancer.errors()));
        if setup.rebalancer != rebalancer::Mode::Off {
            (report.findings).push(rebalancing::hourly_cap(&rebalancer.demand(), setup));
        }
    }
    if setup.extender == extender::Mode::Shadow {
        let verdict = diagnostics.extender.shadow_tally().verdict();
        report.findings.push(Check("shadow").ok(verdict));
    }
    report
}

async fn page(State(diagnostics): Shared) -> Response {
    let policy = [(
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'",
    )];
    match tokio::task::spawn_blocking(move || diagnostics.page().into_string()).await {
        Ok(page) => (policy, Html(page)).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn explanation(text: anyhow::Result<Option<String>>) -> Response {
    let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    match text {
        Ok(Some(text)) => (plain, text).into_response(),
        Ok(None) => (StatusCode::NOT_FOUND, "it does not exist, or has finished").into_response(),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, plain, describe(&*cause)).into_response(),
    }
}
