//! The series of kube-state-metrics that describe past nodes and pods.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::cluster::{ObjectName, Resources};
use crate::live::sources::prometheus::{Prometheus, Series, When};
use crate::live::sources::usage::queries::pod_labels;

// `max by` drops the duplicates of a kube-state-metrics that is scraped twice.
const ALLOCATABLE: &str = "max by (node, resource) (kube_node_status_allocatable)";
const RESERVED: &str = r#"max by (node, resource) (kube_node_status_capacity{resource=~"cpu|memory"}) - max by (node, resource) (kube_node_status_allocatable{resource=~"cpu|memory"})"#;
const TAINTS: &str = "max by (node, key, value, effect) (kube_node_spec_taint)";
const LABELS: &str = "kube_node_labels";
const ADDRESSES: &str = "max by (node, internal_ip, provider_id) (kube_node_info) or max by (nodename, instance) (node_uname_info)";
/// A pod that has finished is listed until it is deleted, but holds nothing on its node.
const PODS: &str = r#"max by (namespace, pod, node, created_by_kind, created_by_name) (kube_pod_info{node!=""}) unless on (namespace, pod) (kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1)"#;
const REQUESTS: &str = r#"sum by (namespace, pod, resource) (max by (namespace, pod, container, resource) (kube_pod_container_resource_requests{resource=~"cpu|memory"}))"#;
const SIDECAR_REQUESTS: &str = r#"sum by (namespace, pod, resource) (max by (namespace, pod, container, resource) (kube_pod_init_container_resource_requests{resource=~"cpu|memory"}) and on (namespace, pod, container) kube_pod_init_container_info{restart_policy="Always"})"#;
const INIT_REQUESTS: &str = r#"max by (namespace, pod, resource) (kube_pod_init_container_resource_requests{resource=~"cpu|memory"} unless on (namespace, pod, container) kube_pod_init_container_info{restart_policy="Always"})"#;

#[derive(Default)]
pub struct KubeState {
    pub allocatable: Vec<Series>,
    pub reserved: Vec<Series>,
    pub taints: Vec<Series>,
    pub labels: Vec<Series>,
    pub addresses: Vec<Series>,
    pub pods: Vec<Series>,
    pub requests: Vec<Series>,
    pub sidecar_requests: Vec<Series>,
    pub init_requests: Vec<Series>,
    pub oom_kills: Vec<Series>,
}

/// A container that restarts shows the kill as its last state, and one that does not as its state.
fn oom_kills_query() -> String {
    let metrics = [
        "kube_pod_container_status_last_terminated_reason",
        "kube_pod_container_status_terminated_reason",
        "kube_pod_init_container_status_last_terminated_reason",
    ];
    let killed = metrics.map(|metric| format!(r#"{metric}{{reason="OOMKilled"}} > 0"#));
    format!(
        "max by (namespace, pod, container) ({})",
        killed.join(" or ")
    )
}

#[derive(Default)]
struct PodRequests {
    containers: Resources,
    init_containers: Resources,
    sidecars: Resources,
}

impl KubeState {
    pub async fn query(prometheus: &Prometheus, when: When) -> Result<Self> {
        let query = async |what: &str, query: &str| {
            let series = prometheus.query(query, when).await;
            series.with_context(|| format!("cannot get {what} from Prometheus"))
        };
        Ok(Self {
            allocatable: query("the nodes' sizes", ALLOCATABLE).await?,
            reserved: query("the nodes' capacity", RESERVED).await?,
            taints: query("the nodes' taints", TAINTS).await?,
            labels: query("the nodes' labels", LABELS).await?,
            addresses: query("the nodes' addresses", ADDRESSES).await?,
            pods: query("the pods' owners", PODS).await?,
            requests: query("the pods' requests", REQUESTS).await?,
            sidecar_requests: query("the sidecars' requests", SIDECAR_REQUESTS).await?,
            init_requests: query("the init containers' requests", INIT_REQUESTS).await?,
            oom_kills: query("the OOM kills", &oom_kills_query()).await?,
        })
    }

    /// Returns each pod's largest requests in the page, or `None` if the metric is absent. A pod
    /// that is missing from the result requests nothing.
    pub fn effective_requests(&self) -> Option<FxHashMap<ObjectName, Resources>> {
        if self.requests.is_empty() {
            return None;
        }
        let mut pods = FxHashMap::<_, PodRequests>::default();
        let mut add = |reply: &[Series], field: fn(&mut PodRequests) -> &mut Resources| {
            for (series, pod) in by_pod(reply) {
                let largest = series.points().map(|(_, value)| value).fold(0.0, f64::max);
                set_amount(field(pods.entry(pod).or_default()), series, largest);
            }
        };
        add(&self.requests, |pod| &mut pod.containers);
        add(&self.init_requests, |pod| &mut pod.init_containers);
        add(&self.sidecar_requests, |pod| &mut pod.sidecars);
        // The order of init containers is unknown, so sidecars are assumed to start first.
        let total = |pod: PodRequests| pod.containers.max(pod.init_containers) + pod.sidecars;
        let totals = pods.into_iter().map(|(name, pod)| (name, total(pod)));
        Some(totals.collect())
    }
}

/// The series that name a pod, each with that pod.
pub fn by_pod(all: &[Series]) -> impl Iterator<Item = (&Series, ObjectName)> {
    all.iter().filter_map(|series| {
        let (namespace, name) = pod_labels(series)?;
        Some((series, ObjectName::new(namespace, name)))
    })
}

pub fn set_amount(resources: &mut Resources, series: &Series, amount: f64) {
    match series.label("resource") {
        Some("cpu") => resources.millicores = (amount * 1000.0).round() as u64,
        Some("memory") => resources.bytes = amount as u64,
        _ => {}
    }
}
