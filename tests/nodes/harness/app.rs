//! Deployments, bare pods and Services that run `workload.rs`.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::Api;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::images::Image;
use super::process::eventually;
use super::traffic::http_get;

const PORT: u16 = 8080;

#[derive(Clone)]
pub struct App {
    pub namespace: String,
    /// Also the value of its pods' label `app`.
    pub name: String,
    pub request_millicores: u32,
    /// Its CPU limit is its request.
    pub is_limited: bool,
    /// The Service that it calls for each request.
    pub calls: Option<SocketAddr>,
    /// The CPU time that serving one request takes.
    pub request_cost: Duration,
    /// An app that burns CPU serves nothing, and has no probe.
    pub burn: Option<Burn>,
    /// How long it serves after SIGTERM. Zero loses the requests that kube-proxy still sends it.
    pub shutdown_delay: Duration,
    /// How long its preStop hook sleeps.
    pub pre_stop: Option<Duration>,
    /// Each pod fails its readiness probe until [`Cluster::release_readiness`].
    pub hold_readiness: bool,
}

/// A trace of CPU use, which repeats.
#[derive(Clone)]
pub struct Burn {
    pub millicores: Vec<u32>,
    pub step: Duration,
    pub start: SystemTime,
}

impl App {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            request_millicores: 10,
            is_limited: false,
            calls: None,
            request_cost: Duration::from_micros(200),
            burn: None,
            shutdown_delay: Duration::from_secs(6),
            pre_stop: None,
            hold_readiness: false,
        }
    }

    pub fn selector(&self) -> String {
        format!("app={}", self.name)
    }

    pub fn deployment(&self, replicas: usize) -> Value {
        let labels = json!({"app": self.name});
        let spec = json!({
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": self.pod_spec()},
        });
        self.object("apps/v1", "Deployment", spec)
    }

    pub fn bare_pod(&self) -> Value {
        self.object("v1", "Pod", self.pod_spec())
    }

    fn object(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let labels = json!({"app": self.name});
        let metadata = json!({"namespace": self.namespace, "name": self.name, "labels": labels});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn pod_spec(&self) -> Value {
        let requests = json!({"cpu": format!("{}m", self.request_millicores), "memory": "16Mi"});
        let mut container =
            json!({"name": "app", "image": Image::WORKLOAD, "resources": {"requests": requests}});
        let mut args = vec![
            format!("--request-cost={}us", self.request_cost.as_micros()),
            format!("--shutdown-delay={}ms", self.shutdown_delay.as_millis()),
        ];
        if self.is_limited {
            container["resources"]["limits"] = requests;
        }
        args.extend(self.calls.map(|callee| format!("--call={callee}")));
        if self.hold_readiness {
            args.push("--hold-readiness".into());
        }
        if let Some(burn) = &self.burn {
            let trace: Vec<_> = burn.millicores.iter().map(u32::to_string).collect();
            let start = burn.start.duration_since(UNIX_EPOCH).unwrap_or_default();
            args.push(format!("--burn={}", trace.join(",")));
            args.push(format!("--burn-step={}ms", burn.step.as_millis()));
            args.push(format!("--burn-start={}", start.as_secs()));
        } else {
            args.push(format!("--port={PORT}"));
            container["readinessProbe"] = json!({
                "httpGet": {"path": "/readyz", "port": PORT},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
            });
        }
        if let Some(sleep) = self.pre_stop {
            container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": sleep.as_secs()}}});
        }
        container["args"] = json!(args);
        json!({"containers": [container]})
    }
}

impl Cluster {
    /// Creates a Service for the app, and returns its address once a request through it succeeds.
    pub async fn expose(&self, app: &App) -> Result<SocketAddr> {
        let spec = json!({"selector": {"app": app.name}, "ports": [{"port": PORT}]});
        self.apply(&[app.object("v1", "Service", spec)]).await?;
        let services = Api::<Service>::namespaced(self.client(), &app.namespace);
        let ip = services
            .get(&app.name)
            .await?
            .spec
            .and_then(|spec| spec.cluster_ip);
        let address = SocketAddr::new(ip.context("the Service has no address")?.parse()?, PORT);
        eventually("the Service answers", async || http_get(address, "/").await).await?;
        Ok(address)
    }

    /// Waits until one of the app's pods runs, and lets it pass its readiness probe.
    pub async fn release_readiness(&self, app: &App, pod: &str) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.client(), &app.namespace);
        eventually(&format!("{pod} answers"), async || {
            let ip = pods.get(pod).await?.status.and_then(|status| status.pod_ip);
            let address = SocketAddr::new(ip.context("it has no address")?.parse()?, PORT);
            http_get(address, "/release").await.map(drop)
        })
        .await
    }
}
