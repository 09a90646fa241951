//! How a command finds the running trimtab: the leader notes its admin port on the Lease.

use std::fmt;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use reqwest::Url;

use super::convert::is_object_name;
use super::lease;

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
    let noted = lease::admin_address(client.clone()).await?;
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
            let response = client
                .send(request.map(Into::into))
                .await
                .with_context(advice)?;
            let status = response.status();
            let body = String::from_utf8(response.into_body().collect_bytes().await?.to_vec())?;
            answer(status, body).with_context(advice)
        }
    }
}

async fn fetch(url: &str) -> Result<Result<String, String>> {
    let response = reqwest::Client::builder()
        .no_proxy()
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
