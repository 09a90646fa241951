//! What Surge has to read: whether it is safe to start, and how a detached pod stands.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Pod, Service, ServiceSpec};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicySpec};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use super::actuator::Answer;
use super::{pods, serving};
use crate::cluster::is_object_name;
use crate::cluster::{Operator, Selector};
use crate::decide::rebalance::migration::Detached;
use crate::live::api::names::{DETACHED_FROM, MIGRATION_LABEL, TEMPLATE_HASH};
use crate::live::index::cluster::SharedCluster;
use crate::live::index::convert;
use crate::live::index::convert::selectors::{equalities, label_selector};
use crate::live::runtime::lean::Lean;
use crate::live::runtime::object::{list, text};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// Refuses if anything would lose sight of the pod with its hash.
pub async fn preflight(client: &Client, pod: &Pod) -> Result<Answer<()>> {
    let (namespace, all) = (text(&pod.metadata.namespace), &ListParams::default());
    let services = Api::<Lean<Service, ServiceSpec>>::namespaced(client.clone(), namespace);
    let pdbs = Api::<Lean<PodDisruptionBudget, PodDisruptionBudgetSpec>>::namespaced(
        client.clone(),
        namespace,
    );
    let policies = Api::<Lean<NetworkPolicy, NetworkPolicySpec>>::all(client.clone());
    let listed = tokio::try_join!(services.list(all), pdbs.list(all), policies.list(all),);
    let (services, pdbs, policies) = match Answer::of(listed)? {
        Answer::Done(listed) => listed,
        Answer::Refused(why) => return Ok(Answer::Refused(why)),
    };

    let labels = convert::labels(&pod.metadata.labels);
    let by_hash = |selector: Selector| selector.has_key(TEMPLATE_HASH) && selector.matches(&labels);
    let services = services.iter().filter(|service| {
        service
            .spec
            .as_ref()
            .is_some_and(|spec| by_hash(equalities(&spec.selector)))
    });
    let pdbs = pdbs.iter().filter(|pdb| {
        pdb.spec
            .iter()
            .flat_map(|spec| &spec.selector)
            .map(label_selector)
            .any(by_hash)
    });
    // Otherwise one policy could block every Surge in the cluster.
    let names_a_hash = |selector: &Selector| {
        let mut terms = selector.0.iter();
        terms.any(|(key, operator)| **key == *TEMPLATE_HASH && matches!(operator, Operator::In(_)))
    };
    let policies = policies.iter().filter(|policy| {
        let is_local = text(&policy.metadata.namespace) == namespace;
        pod_selectors(policy, is_local)
            .map(label_selector)
            .filter(|selector| is_local || names_a_hash(selector))
            .any(by_hash)
    });
    let dependants = services.map(|service| ("Service", service.name_any()));
    let dependants = dependants.chain(pdbs.map(|pdb| ("PodDisruptionBudget", pdb.name_any())));
    if let Some((kind, name)) = dependants
        .chain(policies.map(|policy| ("NetworkPolicy", policy.name_any())))
        .next()
    {
        return Ok(Answer::Refused(format!(
            "{kind} {name} selects on {TEMPLATE_HASH}"
        )));
    }
    Ok(Answer::Done(()))
}

/// The selectors of a policy that can match the pod: those of the pods that it governs,
/// and of those that it lets in or out.
fn pod_selectors(
    policy: &Lean<NetworkPolicy, NetworkPolicySpec>,
    is_local: bool,
) -> impl Iterator<Item = &LabelSelector> {
    policy.spec.iter().flat_map(move |spec| {
        let sources = list(&spec.ingress).iter().flat_map(|rule| list(&rule.from));
        let destinations = list(&spec.egress).iter().flat_map(|rule| list(&rule.to));
        sources
            .chain(destinations)
            .filter(move |peer| is_local || peer.namespace_selector.is_some())
            .flat_map(|peer| &peer.pod_selector)
            .chain(spec.pod_selector.iter().filter(move |_| is_local))
    })
}

/// The part that the specs of a Deployment and a ReplicaSet share.
#[derive(Clone, Debug, Deserialize)]
struct ScaleSpec {
    replicas: Option<i32>,
    selector: LabelSelector,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Availability {
    observed_generation: Option<i64>,
    available_replicas: Option<i32>,
}

/// What its Deployment and its ReplicaSet make of a detached pod now.
pub async fn detached_state(
    client: &Client,
    cluster: &SharedCluster,
    pod: &Pod,
) -> Result<Detached> {
    let stranded = Detached {
        superfluous: false,
        wanted_back: false,
        scaled_away: false,
    };
    let namespace = text(&pod.metadata.namespace);
    let Some(replica_set) = pod
        .annotations()
        .get(DETACHED_FROM)
        .filter(|name| is_object_name(name))
    else {
        return Ok(stranded);
    };
    // Its Deployment was deleted with `--cascade=orphan`, which leaves the ReplicaSet as it was.
    let Some(owner) = pod
        .owner_references()
        .iter()
        .find(|owner| owner.kind == "Deployment")
    else {
        return Ok(Detached {
            wanted_back: true,
            ..stranded
        });
    };
    let replica_set = Api::<Lean<ReplicaSet, ScaleSpec>>::namespaced(client.clone(), namespace)
        .get_opt(replica_set)
        .await?;
    let deployment =
        Api::<Lean<Deployment, ScaleSpec, Availability>>::namespaced(client.clone(), namespace)
            .get_opt(&owner.name)
            .await?;
    // Without its Deployment, the garbage collector takes the pod.
    let Some(
        deployment @ Lean {
            spec: Some(spec),
            status: Some(status),
            ..
        },
    ) = &deployment
    else {
        return Ok(stranded);
    };
    if status.observed_generation < deployment.metadata.generation {
        return Ok(stranded);
    }

    // The status may still count the detached pod, so the others are counted too.
    let selector = kube::core::Selector::try_from(spec.selector.clone())?;
    let pods = pods::list(
        client,
        namespace,
        &ListParams::default().labels_from(&selector),
    )
    .await?;
    let is_sibling = |other: &Pod| {
        !other.labels().contains_key(MIGRATION_LABEL)
            && convert::workload(&other.metadata) == convert::workload(&pod.metadata)
    };
    let siblings: Vec<_> = pods.into_iter().filter(is_sibling).collect();
    let wanted = spec.replicas.unwrap_or(1);
    Ok(Detached {
        superfluous: status.available_replicas.unwrap_or(0) >= wanted
            && serving::at_least(client, cluster, &siblings, wanted as usize).await?,
        scaled_away: wanted == 0 && replica_set.is_some(),
        wanted_back: replica_set.is_some_and(|set| {
            set.annotations().get(REVISION) == deployment.annotations().get(REVISION)
                && set.metadata.deletion_timestamp.is_none()
                && set
                    .spec
                    .as_ref()
                    .is_some_and(|spec| spec.replicas.unwrap_or(1) > 0)
        }),
    })
}
