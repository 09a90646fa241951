//! How a command finds the running trimtab: the leader notes its admin port on the Lease.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use reqwest::Url;

use super::convert::is_object_name;
use super::{lease, within_deadline};

pub enum Address {
    /// Reached through the API server's proxy.
    Pod { name: String, port: u16 },
    /// A server that runs outside the cluster, on the machine of whoever asks.
    Local { port: u16 },
}

impl Address {
    pub fn own(admin: SocketAddr) -> Self {
        let port = admin.port();
        std::env::var("POD_NAME").map_or(Self::Local { port }, |name| Self::Pod { name, port })
    }

    /// Whoever can write the Lease must not be able to send a command to any other host or path.
    fn parse(text: &str) -> Option<Self> {
        let (place, port) = text.rsplit_once(':')?;
        let port = port.parse().ok()?;
        match place.strip_prefix("pod/") {
            Some(name) => is_object_name(name).then(|| Self::Pod {
                name: name.to_owned(),
                port,
            }),
            None => (place == "localhost").then_some(Self::Local { port }),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { name, port } => write!(f, "pod/{name}:{port}"),
            Self::Local { port } => write!(f, "localhost:{port}"),
        }
    }
}

/// Gets a path from the admin port at `url`, or else from the leader's. `Err` inside is its "not found".
pub async fn ask(client: &Client, url: Option<&Url>, path: &str) -> Result<Result<String, String>> {
    if let Some(url) = url {
        return fetch(&format!("{}{path}", url.as_str().trim_end_matches('/'))).await;
    }
    let namespace = client.default_namespace();
    let noted = within_deadline(lease::admin_address(client.clone())).await?;
    match noted.as_deref().and_then(Address::parse) {
        None => {
            bail!("no trimtab is running in namespace {namespace}; name another with --namespace")
        }
        Some(Address::Local { port }) => fetch(&format!("http://localhost:{port}{path}")).await,
        Some(Address::Pod { name, port }) => {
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
        crate::live::install_crypto();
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

    #[test]
    fn a_lease_can_only_point_at_a_pod_or_at_this_machine() {
        for text in ["pod/trimtab-0:9090", "localhost:9090"] {
            assert_eq!(Address::parse(text).unwrap().to_string(), text);
        }
        for text in [
            "elsewhere.invalid:80",
            "pod/../secrets:1",
            "pod/a:b",
            "localhost",
        ] {
            assert!(Address::parse(text).is_none(), "{text}");
        }
    }
}
