//! What Surge has to read: whether it is safe to start, and how a detached pod stands.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Pod, ResourceQuota, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::actuator::Answer;
use super::serving;
use crate::cluster::{Selector, parse_quantity};
use crate::decide::rebalance::migration::Detached;
use crate::live::api::names::DETACHED_FROM;
use crate::live::api::names::{MIGRATION_LABEL, TEMPLATE_HASH};
use crate::live::index::cluster::SharedCluster;
use crate::live::index::convert;
use crate::live::index::convert::selectors::{equalities, label_selector};
use crate::live::runtime::object::is_object_name;
use crate::live::runtime::object::{list, text};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// Refuses if anything would lose sight of the pod with its hash, or a quota has no room for a second.
pub async fn preflight(client: &Client, pod: &Pod) -> Result<Answer<()>> {
    let (namespace, all) = (text(&pod.metadata.namespace), &ListParams::default());
    let services = Api::<Service>::namespaced(client.clone(), namespace);
    let pdbs = Api::<PodDisruptionBudget>::namespaced(client.clone(), namespace);
    let policies = Api::<NetworkPolicy>::all(client.clone());
    let quotas = Api::<ResourceQuota>::namespaced(client.clone(), namespace);
    let listed = tokio::try_join!(
        services.list(all),
        pdbs.list(all),
        policies.list(all),
        quotas.list(all),
    );
    let (services, pdbs, policies, quotas) = match Answer::of(listed)? {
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
    let policies = policies
        .iter()
        .filter(|policy| pod_selectors(policy).map(label_selector).any(by_hash));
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
    for quota in &quotas {
        if let Some(resource) = exhausted(quota, pod)? {
            return Ok(Answer::Refused(format!(
                "ResourceQuota {} has no {resource} left for a second pod",
                quota.name_any()
            )));
        }
    }
    Ok(Answer::Done(()))
}

/// The pods that a policy governs, and those that it lets in or out.
fn pod_selectors(policy: &NetworkPolicy) -> impl Iterator<Item = &LabelSelector> {
    policy.spec.iter().flat_map(|spec| {
        let sources = list(&spec.ingress).iter().flat_map(|rule| list(&rule.from));
        let destinations = list(&spec.egress).iter().flat_map(|rule| list(&rule.to));
        sources
            .chain(destinations)
            .flat_map(|peer| &peer.pod_selector)
            .chain(&spec.pod_selector)
    })
}

/// Scopes are ignored, which can only refuse too much.
fn exhausted<'a>(quota: &'a ResourceQuota, pod: &Pod) -> Result<Option<&'a str>> {
    let (Some(spec), Some(status)) = (&pod.spec, &quota.status) else {
        return Ok(None);
    };
    for (resource, hard) in status.hard.iter().flatten() {
        let needed = match (resource.as_str(), resource.strip_prefix("limits.")) {
            ("pods" | "count/pods", _) => 1.0,
            (_, Some(limited)) => convert::limit(spec, limited)?,
            (other, None) => convert::request(spec, None, other.trim_start_matches("requests."))?,
        };
        let used = status
            .used
            .as_ref()
            .and_then(|used| used.get(resource))
            .map_or(Ok(0.0), |used| parse_quantity(&used.0))?;
        // Thousandths are not exact in binary.
        if needed > 0.0 && parse_quantity(&hard.0).is_ok_and(|hard| used + needed > hard + 1e-6) {
            return Ok(Some(resource));
        }
    }
    Ok(None)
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
    let replica_set = Api::<ReplicaSet>::namespaced(client.clone(), namespace)
        .get_opt(replica_set)
        .await?;
    let deployment = Api::<Deployment>::namespaced(client.clone(), namespace)
        .get_opt(&owner.name)
        .await?;
    // Without its Deployment, the garbage collector takes the pod.
    let Some(
        deployment @ Deployment {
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
    let pods = Api::<Pod>::namespaced(client.clone(), namespace)
        .list(&ListParams::default().labels_from(&selector))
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
