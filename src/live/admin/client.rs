//! How a command finds the running trimtab: the leader notes its admin port on the Lease.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use reqwest::Url;

use crate::live::runtime::address::AdminAddress;
use crate::live::runtime::{lease, within_deadline};

/// Gets a path from the admin port at `url`, or else from the leader's. `Err` inside is its "not found".
pub async fn ask(client: &Client, url: Option<&Url>, path: &str) -> Result<Result<String, String>> {
    if let Some(url) = url {
        return fetch(&format!("{}{path}", url.as_str().trim_end_matches('/'))).await;
    }
    let namespace = client.default_namespace();
    let noted = within_deadline(lease::admin_address(client.clone())).await?;
    match noted.as_deref().and_then(AdminAddress::parse) {
        None => {
            bail!("no trimtab is running in namespace {namespace}; name another with --namespace")
        }
        Some(AdminAddress::Local { port }) => {
            fetch(&format!("http://localhost:{port}{path}")).await
        }
        Some(AdminAddress::Pod { name, port }) => {
            let request = axum::http::Request::get(format!(
                "/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{path}"
            ))
            .body(Vec::new())?;
            let advice = || {
                format!(
                    "cannot reach pod {name} through the API server; run `kubectl -n {namespace} port-forward {name} {port}` and pass --url http://localhost:{port}"
                )
            };
            let proxied = within_deadline(async {
                let response = client.send(request.map(Into::into)).await?;
                let status = response.status();
                answer(
                    status,
                    String::from_utf8(response.into_body().collect_bytes().await?.to_vec())?,
                )
            });
            proxied.await.with_context(advice)
        }
    }
}

async fn fetch(url: &str) -> Result<Result<String, String>> {
    let response = reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(15))
        .build()?
        .get(url)
        .send()
        .await
        .context("cannot reach trimtab's admin port; name it with --url")?;
    answer(response.status(), response.text().await?)
}

fn answer(status: reqwest::StatusCode, body: String) -> Result<Result<String, String>> {
    // The API server's own "not found", for a pod that is gone, is JSON.
    if status == reqwest::StatusCode::NOT_FOUND && !body.is_empty() && !body.starts_with('{') {
        return Ok(Err(body));
    }
    ensure!(status.is_success(), "it answered {status}: {}", body.trim());
    Ok(Ok(body))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The real proxy refuses to dial loopback, so this API server is a mock.
    #[tokio::test]
    async fn the_leaders_pod_is_asked_through_the_api_servers_proxy() -> Result<()> {
        use axum::routing::get;
        let lease = serde_json::json!({"metadata": {"annotations": {"trimtab.dev/admin": "pod/trimtab-0:9090"}}, "spec": {"holderIdentity": "it"}});
        let api = axum::Router::new()
            .route(
                "/apis/coordination.k8s.io/v1/namespaces/default/leases/trimtab",
                get(axum::Json(lease)),
            )
            .route(
                "/api/v1/namespaces/default/pods/trimtab-0:9090/proxy/doctor",
                get("well"),
            );
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        crate::live::runtime::tls::install_crypto();
        let client = Client::try_from(kube::Config::new(
            format!("http://{}", listener.local_addr()?).parse()?,
        ))?;
        tokio::spawn(axum::serve(listener, api).into_future());
        assert_eq!(ask(&client, None, "/doctor").await?, Ok("well".into()));
        let unreachable = ask(&client, None, "/elsewhere").await.unwrap_err();
        assert!(
            unreachable
                .to_string()
                .contains("port-forward trimtab-0 9090")
        );
        Ok(())
    }
}
