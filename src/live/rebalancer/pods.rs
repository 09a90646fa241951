//! Reads pods from the API server, in a way that no one pod can make fail.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};

use crate::live::index::convert::LeanPod;
use crate::live::runtime::readable::Readable;

/// A pod that cannot be read comes with its metadata alone, so it does not count as Ready.
fn or_metadata(pod: Readable<LeanPod>) -> Pod {
    pod.0.map_or_else(
        |unreadable| Pod {
            metadata: unreadable.metadata,
            ..Pod::default()
        },
        Pod::from,
    )
}

pub async fn get(client: &Client, namespace: &str, name: &str) -> kube::Result<Option<Pod>> {
    let found = Api::namespaced(client.clone(), namespace)
        .get_opt(name)
        .await?;
    Ok(found.map(or_metadata))
}

pub async fn list(
    client: &Client,
    namespace: &str,
    selection: &ListParams,
) -> kube::Result<Vec<Pod>> {
    let listed = Api::namespaced(client.clone(), namespace)
        .list(selection)
        .await?;
    Ok(listed.into_iter().map(or_metadata).collect())
}
