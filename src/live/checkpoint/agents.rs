//! Finds a node's agent, and calls it over mutual TLS.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use reqwest::{Certificate, Identity, Method, RequestBuilder};
use serde::de::DeserializeOwned;

use super::{NodeFacts, PORT, Progress, Settings};
use crate::live::index::convert::LeanPod;
use crate::live::runtime::object::text;

const LABELS: &str = "app.kubernetes.io/name=trimtab-checkpoint";
/// The name in the certificate.
const HOST: &str = "trimtab-checkpoint";
/// A step of the reconciler has ten seconds, and must still get to create the pod.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Agents {
    settings: Settings,
    pods: Api<LeanPod>,
}

pub struct AgentClient {
    http: reqwest::Client,
    /// The image that it runs, which its node therefore has.
    pub image: String,
}

impl Agents {
    pub fn new(settings: Settings, client: Client) -> Self {
        Self {
            settings,
            pods: Api::default_namespaced(client),
        }
    }

    pub async fn on(&self, node: &str) -> Result<AgentClient> {
        let on_node = format!("spec.nodeName={node},status.phase=Running");
        let selection = ListParams::default().labels(LABELS).fields(&on_node);
        let found = self.pods.list(&selection).await?.items.pop();
        let pod = Pod::from(found.with_context(|| format!("{node} runs no checkpoint agent"))?);
        let address: IpAddr = text(&pod.status.unwrap_or_default().pod_ip).parse()?;
        let container = pod.spec.unwrap_or_default().containers.into_iter().next();

        // The files are read for each client, so that a new certificate needs no restart.
        let read = |name| {
            let path = self.settings.tls_dir.join(name);
            std::fs::read(&path).with_context(|| path.display().to_string())
        };
        let identity = [read("tls.crt")?, read("tls.key")?].join(&b'\n');
        let http = reqwest::Client::builder()
            .no_proxy()
            .resolve(HOST, SocketAddr::new(address, PORT))
            .tls_certs_only(Certificate::from_pem_bundle(&read("ca.crt")?)?)
            .identity(Identity::from_pem(&identity)?);
        Ok(AgentClient {
            http: http.build()?,
            image: container.and_then(|it| it.image).unwrap_or_default(),
        })
    }
}

impl AgentClient {
    pub async fn node_facts(&self) -> Result<NodeFacts> {
        send(self.request(Method::GET, "node").timeout(CALL_TIMEOUT)).await
    }

    /// Has the agent do its part of a move, if it has yet to. The target learns here which pod is the copy.
    pub async fn advance(&self, migration: &str, copy: Option<&str>) -> Result<Progress> {
        let request = self.request(Method::POST, &format!("moves/{migration}"));
        send(request.json(&copy).timeout(CALL_TIMEOUT)).await
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        (self.http).request(method, format!("https://{HOST}:{PORT}/{path}"))
    }
}

pub(super) async fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.send().await.map_err(reqwest::Error::without_url);
    let response = response.context("the agent does not answer")?;
    ensure!(response.status().is_success(), response.text().await?);
    Ok(response.json().await?)
}
