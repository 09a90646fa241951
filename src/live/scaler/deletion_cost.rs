//! Sets pods' deletion costs, so that a scale-in removes those on the hottest nodes.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::fair::concurrently;
use super::service::ScaledService;
use crate::cluster::{Cluster, Timestamp};
use crate::decide::scale::Decision;
use crate::live::api::names::DELETION_COST;
use crate::live::runtime::clock::now;
use crate::live::runtime::object::{self, text};

/// This is below the default of 0, and unusual enough to be told from a cost that someone else has set.
const DELETE_FIRST: &str = "-7146";
/// A node is hot when its CPU utilization is this far above the cluster's.
const HOT_ABOVE_MEAN: f32 = 0.1;

/// Sets a pod's deletion cost, or removes it because the pod's node has cooled.
pub struct CostPatch {
    name: String,
    uid: Option<String>,
    cost: Option<&'static str>,
}

/// Returns the patches to make before acting on a decision. Only a scale-in has any.
pub fn plan(service: &ScaledService, cluster: &Cluster, decision: Decision) -> Vec<CostPatch> {
    let surplus = service.target.replicas.saturating_sub(decision.replicas);
    if service.writes && surplus > 0 {
        choose(cluster, &service.target.pods, surplus as usize, now())
    } else {
        Vec::new()
    }
}

/// Tries every patch, whatever becomes of the others. `may_write` is checked right before each.
pub async fn apply(
    pods: &Api<Pod>,
    patches: Vec<CostPatch>,
    may_write: impl Fn() -> Result<()>,
) -> Result<()> {
    let writes = patches.iter().map(|patch| patch.send(pods, &may_write));
    let results = concurrently(writes.collect()).await;
    let mut errors = results.into_iter().filter_map(Result::err);
    match errors.next() {
        None => Ok(()),
        Some(first) => {
            let failed = 1 + errors.count();
            Err(first.context(format!("{failed} of {} patches failed", patches.len())))
        }
    }
}

fn cost(pod: &ObjectMeta) -> Option<&str> {
    Some(pod.annotations.as_ref()?.get(DELETION_COST)?)
}

/// Leaves alone a service whose owner sets costs.
fn choose(
    cluster: &Cluster,
    pods: &[ObjectMeta],
    surplus: usize,
    now: Timestamp,
) -> Vec<CostPatch> {
    if pods
        .iter()
        .filter_map(cost)
        .any(|cost| cost != DELETE_FIRST)
    {
        return Vec::new();
    }
    let heat = |pod: &ObjectMeta| {
        let pod = cluster.pod(cluster.pod_id(&object::uid(pod))?);
        let (node, pool) = (
            cluster.node(pod.node()),
            cluster.pool_of(&pod.spec().template),
        );
        let above_mean = node.load().latest / node.capacity().cpu - pool.totals.utilization();
        (cluster.is_measured(node, now) && above_mean > HOT_ABOVE_MEAN).then_some(above_mean)
    };
    let mut ranked: Vec<_> = pods.iter().map(|pod| (heat(pod), pod)).collect();
    ranked.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)));
    let patch = |(rank, (heat, pod)): (usize, (Option<f32>, &ObjectMeta))| {
        let wanted = (rank < surplus && heat.is_some()).then_some(DELETE_FIRST);
        (wanted != cost(pod)).then(|| CostPatch {
            name: text(&pod.name).to_owned(),
            uid: pod.uid.clone(),
            cost: wanted,
        })
    };
    ranked.into_iter().enumerate().filter_map(patch).collect()
}

impl CostPatch {
    async fn send(&self, pods: &Api<Pod>, may_write: impl Fn() -> Result<()>) -> Result<()> {
        may_write()?;
        let patch =
            json!({"metadata": {"uid": self.uid, "annotations": {DELETION_COST: self.cost}}});
        pods.patch_metadata(&self.name, &PatchParams::default(), &Patch::Merge(patch))
            .await
            .with_context(|| format!("pod {}", self.name))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Arc;
    use std::time::Duration;

    use axum::http::{Request, Response};
    use futures::FutureExt;
    use kube::client::Body;
    use parking_lot::Mutex;

    use super::*;
    use crate::cluster::fixture::{Fixture, pod, template};

    #[test]
    fn pods_on_hot_nodes_leave_first_unless_their_owner_sets_costs() {
        let nodes = [("cool", 1.0), ("hot", 7.0), ("hottest", 9.0), ("idle", 0.0)];
        let mut world = Fixture::measured(&nodes);
        let names = ["on-cool", "on-hot", "on-hottest"];
        for (name, (node, _)) in names.into_iter().zip(nodes) {
            world.run(pod(name, &template("web", 100)), node);
        }
        let patches = |surplus, cost_on_cool: Option<&str>| {
            let mut pods = names.map(|name| ObjectMeta {
                name: Some(name.into()),
                uid: Some(name.into()),
                ..ObjectMeta::default()
            });
            pods[0].annotations =
                cost_on_cool.map(|cost| [(DELETION_COST.into(), cost.into())].into());
            let patches = choose(&world.cluster, &pods, surplus, world.now);
            Vec::from_iter(patches.into_iter().map(|it| (it.name, it.cost)))
        };
        let marked = |name: &str| (name.to_owned(), Some(DELETE_FIRST));
        assert_eq!(patches(3, None), ["on-hottest", "on-hot"].map(marked));
        assert_eq!(
            patches(1, Some(DELETE_FIRST)),
            [marked("on-hottest"), ("on-cool".to_owned(), None)]
        );
        assert!(patches(1, Some("5")).is_empty());
    }

    /// An API server that forbids the pod `forbidden`, never answers about `hung`, and lists the
    /// names of the other pods that it patches.
    fn api_server() -> (Api<Pod>, Arc<Mutex<Vec<String>>>) {
        let patched = Arc::new(Mutex::new(Vec::new()));
        let log = patched.clone();
        let serve = move |request: Request<Body>| {
            let name = request.uri().path().rsplit('/').next().unwrap().to_owned();
            let status = match &*name {
                "hung" => return std::future::pending().boxed(),
                "forbidden" => 403,
                _ => {
                    log.lock().push(name);
                    200
                }
            };
            let body = Body::from(br#"{"metadata": {}}"#.to_vec());
            let response = Response::builder().status(status).body(body).unwrap();
            std::future::ready(Ok::<_, Infallible>(response)).boxed()
        };
        let client = kube::Client::new(tower::service_fn(serve), "default");
        (Api::default_namespaced(client), patched)
    }

    fn patches(names: [&str; 3]) -> Vec<CostPatch> {
        let patch = |name: &str| CostPatch {
            name: name.into(),
            uid: None,
            cost: Some(DELETE_FIRST),
        };
        names.map(patch).into()
    }

    #[tokio::test]
    async fn a_forbidden_patch_holds_up_no_other_pods_cost() {
        let (pods, patched) = api_server();
        let result = apply(&pods, patches(["forbidden", "a", "b"]), || Ok(())).await;
        let message = format!("{:#}", result.unwrap_err());
        assert!(
            message.starts_with("1 of 3 patches failed: pod forbidden"),
            "{message}"
        );
        assert_eq!(*patched.lock(), ["a", "b"]);
    }

    #[tokio::test]
    async fn a_hung_patch_holds_up_no_other_pods_cost() {
        let (pods, patched) = api_server();
        let applied = apply(&pods, patches(["hung", "a", "b"]), || Ok(()));
        assert!(
            tokio::time::timeout(Duration::from_secs(1), applied)
                .await
                .is_err()
        );
        assert_eq!(*patched.lock(), ["a", "b"]);
    }

    #[tokio::test]
    async fn no_cost_is_set_without_the_right_to_write() {
        let (pods, patched) = api_server();
        let paused = || anyhow::bail!("paused");
        assert!(
            apply(&pods, patches(["a", "b", "c"]), paused)
                .await
                .is_err()
        );
        assert!(patched.lock().is_empty());
    }
}
