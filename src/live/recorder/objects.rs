//! What kube-state-metrics says of nodes and pods, in one page of the past.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::cluster::{ObjectName, Resources};
use crate::live::sources::prometheus::Series;

// `max by` drops the repeats of a kube-state-metrics that is scraped twice.
const ALLOCATABLE: &str =
    r#"max by (node, resource) (kube_node_status_allocatable{resource=~"cpu|memory|pods"})"#;
const ALIASES: &str =
    "max by (node, internal_ip) (kube_node_info) or max by (nodename, instance) (node_uname_info)";
/// A pod that has finished is listed until it is deleted, but holds nothing on its node.
const PODS: &str = r#"max by (namespace, pod, node, created_by_kind, created_by_name) (kube_pod_info{node!=""}) unless on (namespace, pod) (kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1)"#;
const REQUESTS: &str = r#"sum by (namespace, pod, resource) (max by (namespace, pod, container, resource) (kube_pod_container_resource_requests{resource=~"cpu|memory"}))"#;
const SIDECAR_REQUESTS: &str = r#"sum by (namespace, pod, resource) (max by (namespace, pod, container, resource) (kube_pod_init_container_resource_requests{resource=~"cpu|memory"}) and on (namespace, pod, container) kube_pod_init_container_info{restart_policy="Always"})"#;
const INIT_REQUESTS: &str = r#"max by (namespace, pod, resource) (kube_pod_init_container_resource_requests{resource=~"cpu|memory"} unless on (namespace, pod, container) kube_pod_init_container_info{restart_policy="Always"})"#;

#[derive(Default)]
pub struct Objects {
    pub allocatable: Vec<Series>,
    pub aliases: Vec<Series>,
    pub pods: Vec<Series>,
    pub requests: Vec<Series>,
    pub sidecar_requests: Vec<Series>,
    pub init_requests: Vec<Series>,
}

impl Objects {
    pub async fn query(query: impl AsyncFn(&str, &str) -> Result<Vec<Series>>) -> Result<Self> {
        Ok(Self {
            allocatable: query("the nodes' sizes", ALLOCATABLE).await?,
            aliases: query("the nodes' addresses", ALIASES).await?,
            pods: query("the pods' owners", PODS).await?,
            requests: query("the pods' requests", REQUESTS).await?,
            sidecar_requests: query("the sidecars' requests", SIDECAR_REQUESTS).await?,
            init_requests: query("the init containers' requests", INIT_REQUESTS).await?,
        })
    }

    /// Each pod's largest in the page. `None` without the metric; with it, a pod that is missing
    /// requests nothing. The order of init containers is unknown, so sidecars count as the first.
    pub fn effective_requests(&self) -> Option<FxHashMap<ObjectName, Resources>> {
        let mut pods = FxHashMap::<_, [Resources; 3]>::default();
        let parts = [&self.requests, &self.init_requests, &self.sidecar_requests];
        for (part, all) in parts.into_iter().enumerate() {
            for (series, pod) in by_pod(all) {
                let largest = series.points().map(|(_, value)| value).fold(0.0, f64::max);
                set_amount(&mut pods.entry(pod).or_default()[part], series, largest);
            }
        }
        let total =
            |(pod, [main, init, sidecars]): (_, [Resources; 3])| (pod, main.max(init) + sidecars);
        (!self.requests.is_empty()).then(|| pods.into_iter().map(total).collect())
    }
}

/// The series that name a pod, each with that pod.
pub fn by_pod(all: &[Series]) -> impl Iterator<Item = (&Series, ObjectName)> {
    all.iter().filter_map(|series| {
        let pod = ObjectName::new(series.label("namespace")?, series.label("pod")?);
        Some((series, pod))
    })
}

pub fn set_amount(resources: &mut Resources, series: &Series, amount: f64) {
    match series.label("resource") {
        Some("cpu") => resources.millicores = (amount * 1000.0).round() as u64,
        Some("memory") => resources.bytes = amount as u64,
        _ => {}
    }
}
