//! One namespace's queries neither read another's series nor take its rounds.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use trimtab::sandbox::{PrometheusSpec, Sandbox, wait_until};

use super::sample_app::*;
use crate::harness::*;

async fn two_namespaces() -> Result<Sandbox> {
    let sandbox = cluster(&[("only", 0.5)]).await?;
    install_scaler_crd(&sandbox).await?;
    for namespace in ["default", "kube-public"] {
        let web = workload("web").uses("50m", "10Mi").namespace(namespace);
        sandbox.create(&web.on_node("only").deployment()?).await?;
    }
    Ok(sandbox)
}

fn querying(namespace: &str, name: &str, queries: Value) -> Value {
    let spec = json!({"target": {"name": "web"}, "maxReplicas": 5, "queries": queries});
    let mut scaler = scaler(name, spec);
    scaler["metadata"]["namespace"] = namespace.into();
    scaler
}

#[tokio::test]
async fn a_confined_query_sees_only_its_own_namespace() -> Result<()> {
    let sandbox = two_namespaces().await?;
    let series = |_| "revenue{namespace=\"kube-public\"} 4242.5\n".to_owned();
    let prometheus = PrometheusSpec::default().extra_series(series);
    let prometheus = sandbox.start_prometheus(prometheus).await?;
    let spies = [
        r#"sum(revenue{namespace="kube-public"})"#,
        r#"max({__name__=~"rev.*"})"#,
    ];
    for (name, query) in ["by-name", "by-pattern"].into_iter().zip(spies) {
        apply(
            &sandbox,
            querying("default", name, json!({"rate": query, "errors": query})),
        )
        .await?;
    }
    let owner = querying("kube-public", "owner", json!({"errors": spies[1]}));
    apply(&sandbox, owner).await?;
    let scaling = json!({"mode": "recommend", "interval": "300ms", "namespaceLabel": "namespace"});
    let settings = json!({"prometheus": {"url": prometheus.url()}, "scaling": scaling});
    let _trimtab = start_with_chart_rbac(&sandbox, &settings.to_string()).await?;

    let shows_value = |status: &Value| status.to_string().contains("4242.5");
    status(&sandbox, "kube-public/owner", shows_value).await?;
    for name in ["by-name", "by-pattern"] {
        // A later generation is judged on answers from after the series appeared.
        apply(
            &sandbox,
            querying(
                "default",
                name,
                json!({"queue": spies[1], "errors": spies[0]}),
            ),
        )
        .await?;
        let finds_nothing = |it: &Value| {
            it.to_string()
                .contains("queries.queue: it matches no series")
        };
        assert!(!shows_value(&status(&sandbox, name, finds_nothing).await?));
    }
    Ok(())
}

#[tokio::test]
async fn a_namespace_gets_its_rounds_beside_128_scalers_whose_queries_hang() -> Result<()> {
    let sandbox = two_namespaces().await?;
    let [hung, answered] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let counts = (hung.clone(), answered.clone());
    let query = async move |form: String| {
        if form.contains("slow") {
            counts.0.fetch_add(1, Ordering::Relaxed);
            std::future::pending::<()>().await;
        }
        counts
            .1
            .fetch_add(usize::from(form.contains("prompt")), Ordering::Relaxed);
        let result = json!([{"metric": {}, "value": [0, "1"]}]);
        Json(json!({"status": "success", "data": {"resultType": "vector", "result": result}}))
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let routes = Router::new().route("/api/v1/query", post(query));
    tokio::spawn(axum::serve(listener, routes).into_future());

    let crowd =
        (0..128).map(|it| querying("default", &format!("slow-{it}"), json!({"rate": "slow"})));
    try_join_all(crowd.map(|it| apply(&sandbox, it))).await?;
    apply(
        &sandbox,
        querying("kube-public", "calm", json!({"rate": "prompt"})),
    )
    .await?;
    let scaling = json!({"mode": "recommend", "interval": "1s"});
    let settings =
        json!({"usage": {"interval": "200ms"}, "prometheus": {"url": url}, "scaling": scaling});
    let _trimtab = start_with_chart_rbac(&sandbox, &settings.to_string()).await?;

    condition(&sandbox, "kube-public/calm", "Ready", "Ready").await?;
    wait_until("it has had eight rounds", TIMEOUT, async || {
        Ok(answered.load(Ordering::Relaxed) >= 8)
    })
    .await?;
    // Had a round waited for the crowd, each of them would have asked eight times.
    assert!((1..128).contains(&hung.load(Ordering::Relaxed)), "{hung:?}");
    Ok(())
}
