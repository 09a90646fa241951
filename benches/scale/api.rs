//! A minimal API server on loopback that serves a generated `World` to trimtab.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::objects::{self, PodStage};
use crate::prometheus;
use crate::world::{Kind, Pod, Workload, World};

const DAY: Duration = Duration::from_secs(86_400);
const EXPIRED: &str = "{\"type\":\"ERROR\",\"object\":{\"status\":\"Failure\",\"message\":\"too old\",\"reason\":\"Expired\",\"code\":410}}\n";
const NOT_FOUND: &str =
    r#"{"kind":"Status","status":"Failure","message":"not found","reason":"NotFound","code":404}"#;

pub struct Api {
    pub world: Mutex<World>,
    /// The first this many metrics polls get samples from the past day. Later polls get the current
    /// time.
    past_samples: u32,
    /// How many times node metrics and pod metrics have been polled.
    polls: [AtomicU64; 2],
    pod_lists: AtomicU64,
    events: mpsc::Sender<String>,
    unsent: Arc<tokio::sync::Mutex<mpsc::Receiver<String>>>,
    lease: Mutex<Option<Bytes>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    #[serde(default)]
    watch: bool,
    timeout_seconds: Option<u64>,
    limit: Option<usize>,
    #[serde(default)]
    r#continue: usize,
    #[serde(default)]
    field_selector: String,
}

impl Api {
    pub async fn start(world: World, past_samples: u32) -> Result<(Arc<Self>, SocketAddr)> {
        let (events, unsent) = mpsc::channel(64);
        let api = Arc::new(Self {
            world: Mutex::new(world),
            past_samples,
            polls: Default::default(),
            pod_lists: AtomicU64::new(0),
            events,
            unsent: Arc::new(unsent.into()),
            lease: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let routes = Router::new()
            .nest("/prometheus", prometheus::routes())
            .fallback(answer)
            .with_state(api.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok((api, address))
    }

    /// How often all pods have been listed.
    pub fn pod_lists(&self) -> u64 {
        self.pod_lists.load(Relaxed)
    }

    pub async fn send(&self, events: &[(&str, Pod, PodStage)]) -> Result<()> {
        let line = |(kind, pod, stage): &(&str, Pod, PodStage)| {
            format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", pod.json(*stage))
        };
        Ok(self.events.send(events.iter().map(line).collect()).await?)
    }

    /// Replaces a pod with its successor, which takes five watch events.
    pub async fn replace(&self, new: Pod) -> Result<()> {
        let old = std::mem::replace(&mut self.world.lock().pods[new.slot], new);
        self.send(&[
            ("MODIFIED", old, PodStage::Terminating),
            ("DELETED", old, PodStage::Terminating),
            ("ADDED", new, PodStage::Unbound),
            ("MODIFIED", new, PodStage::Bound),
            ("MODIFIED", new, PodStage::Running),
        ])
        .await
    }

    pub async fn expire_pod_watch(&self) -> Result<()> {
        Ok(self.events.send(EXPIRED.into()).await?)
    }

    async fn watch(&self, resource: &str, seconds: u64) -> Body {
        let end = Instant::now() + Duration::from_secs(seconds);
        if resource != "pods" {
            let silence = stream::pending::<Result<String, Infallible>>();
            return Body::from_stream(silence.take_until(tokio::time::sleep_until(end)));
        }
        let unsent = Some(self.unsent.clone().lock_owned().await);
        Body::from_stream(stream::unfold(unsent, move |unsent| async move {
            let mut unsent = unsent.filter(|_| Instant::now() < end)?;
            let lines = timeout_at(end, unsent.recv()).await.ok()??;
            let goes_on = lines != EXPIRED;
            Some((Ok::<_, Infallible>(lines), goes_on.then_some(unsent)))
        }))
    }

    fn list(&self, resource: &str, parameters: &Parameters) -> String {
        let world = self.world.lock();
        let (from, limit) = (
            parameters.r#continue,
            parameters.limit.unwrap_or(usize::MAX),
        );
        let page = |count: usize, item: &dyn Fn(usize) -> String| {
            let to = count.min(from.saturating_add(limit));
            self.pod_lists
                .fetch_add((resource == "pods" && to == count).into(), Relaxed);
            let next = if to < count {
                to.to_string()
            } else {
                String::new()
            };
            let items = (from..to).map(item).collect::<Vec<_>>().join(",");
            format!(
                r#"{{"metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":[{items}]}}"#
            )
        };
        let of_workloads = |wanted: fn(&&Workload) -> bool, item: fn(&Workload) -> String| {
            let workloads: Vec<_> = world.workloads.iter().filter(wanted).collect();
            page(workloads.len(), &|index| item(workloads[index]))
        };
        match resource {
            "nodes" => page(world.nodes, &|index| objects::node(index, world.pools)),
            "pods" => page(world.pods.len(), &|slot| {
                world.pods[slot].json(PodStage::Running)
            }),
            "namespaces" => page(
                world
                    .workloads
                    .last()
                    .map_or(0, |last| last.namespace() + 1),
                &objects::namespace,
            ),
            "deployments" => of_workloads(
                |each| each.kind == Kind::Deployment,
                |each| each.controller(false),
            ),
            "replicasets" => of_workloads(
                |each| each.kind == Kind::Deployment,
                |each| each.controller(true),
            ),
            "statefulsets" => of_workloads(
                |each| each.kind == Kind::StatefulSet,
                |each| each.controller(false),
            ),
            "poddisruptionbudgets" => of_workloads(|each| each.has_pdb(), Workload::pdb),
            _ => page(
                parameters.field_selector.ends_with("=trimtab-state").into(),
                &|_| objects::shared_state(),
            ),
        }
    }

    /// Returns all metrics in one page, as metrics-server does.
    fn metrics(&self, of_pods: bool) -> Body {
        let sample = self.polls[usize::from(of_pods)].fetch_add(1, Relaxed);
        let to_come = u64::from(self.past_samples).saturating_sub(sample) as u32;
        let at = Timestamp::now() - DAY * to_come / self.past_samples.max(1);
        let at = at.strftime("%FT%TZ").to_string();
        let world = self.world.lock();
        let items: Box<dyn Iterator<Item = String> + Send> = if of_pods {
            Box::new(
                world
                    .pods
                    .clone()
                    .into_iter()
                    .map(move |pod| pod.metrics(&at, sample)),
            )
        } else {
            let nodes = world.node_usage(sample).into_iter().enumerate();
            Box::new(nodes.map(move |(node, used)| objects::node_metrics(node, &at, used)))
        };
        streamed(r#"{"items":["#, items, "]}")
    }
}

/// A JSON list that is written as it is read.
pub fn streamed(
    opening: &'static str,
    items: impl Iterator<Item = String> + Send + 'static,
    closing: &'static str,
) -> Body {
    let chunks = stream::iter(items).chunks(100).enumerate();
    let chunks = chunks
        .map(|(index, items)| if index == 0 { "" } else { "," }.to_owned() + &items.join(","));
    let [opening, closing] = [opening, closing].map(|text| stream::iter([text.to_owned()]));
    Body::from_stream(
        opening
            .chain(chunks)
            .chain(closing)
            .map(Ok::<_, Infallible>),
    )
}

async fn answer(
    State(api): State<Arc<Api>>,
    method: Method,
    uri: Uri,
    Query(parameters): Query<Parameters>,
    body: Bytes,
) -> Response {
    let (path, resource) = (
        uri.path(),
        uri.path().rsplit('/').next().unwrap_or_default(),
    );
    // No pod of the generated world fails, so that selection is served as an empty, silent resource.
    let resource = match parameters.field_selector.as_str() {
        "status.phase=Failed" => "failed pods",
        _ => resource,
    };
    if path.contains("/leases") {
        let mut lease = api.lease.lock();
        if method != Method::GET {
            *lease = Some(body);
        }
        return lease
            .clone()
            .ok_or((StatusCode::NOT_FOUND, NOT_FOUND))
            .into_response();
    }
    match resource {
        "trimtab-state" => objects::shared_state().into_response(),
        "trimtab-pause" => (StatusCode::NOT_FOUND, NOT_FOUND).into_response(),
        _ if method != Method::GET => body.into_response(),
        _ if parameters.watch => api
            .watch(resource, parameters.timeout_seconds.unwrap_or(60))
            .await
            .into_response(),
        _ if path.contains("metrics.k8s.io") => api.metrics(resource == "pods").into_response(),
        _ => api.list(resource, &parameters).into_response(),
    }
}
