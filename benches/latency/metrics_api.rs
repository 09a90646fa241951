//! Stands in for metrics-server, so that the real HPA controller reads the same samples as trimtab.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{Cluster, eventually, prometheus_url};
use crate::migration::NAMESPACE;

const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selectors {
    label_selector: String,
}

/// Serves the pods' CPU on loopback, and returns once the API server passes requests on to it.
pub async fn start(cluster: &Cluster) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let pem = cluster.dir().join("apiserver.pem");
    let tls = RustlsConfig::from_pem_file(&pem, &pem).await?;
    let pods = json!({"name": "pods", "singularName": "", "kind": "PodMetrics", "namespaced": true, "verbs": ["list"]});
    let resources = json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": [pods]});
    let root = format!("/apis/{GROUP_VERSION}");
    let routes = Router::new()
        .route(&root, get(Json(resources)))
        .route(&format!("{root}/namespaces/{NAMESPACE}/pods"), get(list))
        .with_state(reqwest::Client::builder().no_proxy().build()?);
    tokio::spawn(axum_server::from_tcp_rustls(listener, tls)?.serve(routes.into_make_service()));

    let service = json!({"namespace": "kube-system", "name": "metrics-server", "port": port});
    cluster.apply(&[
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "kube-system", "name": "metrics-server"},
            "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
        }),
        json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1beta1.metrics.k8s.io"},
            "spec": {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100, "service": service, "insecureSkipTLSVerify": true},
        }),
    ]).await?;
    let get = format!("get --raw={root}");
    eventually("the metrics API answers", async || {
        cluster.kubectl(&get).await.map(drop)
    })
    .await
}

async fn list(
    State(http): State<reqwest::Client>,
    Query(selectors): Query<Selectors>,
) -> Result<Json<Value>, StatusCode> {
    let app = selectors.label_selector.trim_start_matches("app=");
    let series = format!(r#"container_cpu_usage_seconds_total{{container="app",pod=~"{app}-.*"}}"#);
    let query = format!("sum by (pod) (irate({series}[1m]) and {series})");
    let request = http.get(format!("{}/api/v1/query", prometheus_url()));
    let reply = async {
        request
            .query(&[("query", query)])
            .send()
            .await?
            .json()
            .await
    };
    let reply: Value = reply.await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let item = |series: &Value| {
        let cores: f64 = series["value"][1].as_str()?.parse().ok()?;
        Some(json!({
            "metadata": {"name": series["metric"]["pod"], "namespace": NAMESPACE},
            "timestamp": format!("{:.0}", jiff::Timestamp::now()),
            "window": "3s",
            "containers": [{"name": "app", "usage": {"cpu": format!("{:.0}n", cores * 1e9)}}],
        }))
    };
    let items = reply["data"]["result"].as_array().into_iter().flatten();
    let items = Vec::from_iter(items.filter_map(item));
    Ok(Json(
        json!({"kind": "PodMetricsList", "apiVersion": GROUP_VERSION, "metadata": {}, "items": items}),
    ))
}
