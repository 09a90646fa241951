//! Usage from `metrics.k8s.io`, which metrics-server provides.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Client;
use kube::api::ListParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::clock_skew::checked_reading;
use super::containers::ContainerUsage;
use crate::cluster::{ObjectName, Reading, Sample, Usage, parse_quantity};
use crate::live::index::Index;
use crate::live::runtime::clock::{now, timestamp};
use crate::live::sources::streamed;

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

/// Each item is reduced to its reading as it is parsed, which keeps a large list small.
#[derive(Deserialize)]
#[serde(from = "Item")]
struct Entry(Option<(ObjectName, Reading)>);

impl From<Item> for Entry {
    fn from(item: Item) -> Self {
        let name = ObjectName::new(&item.metadata.namespace, &item.metadata.name);
        Self(item.reading().map(|reading| (name, reading)))
    }
}

/// A NodeMetrics, which has `usage`, or a PodMetrics, which has `containers`.
#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    timestamp: Option<Time>,
    usage: Option<ResourceList>,
    containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    namespace: String,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    name: String,
    usage: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceList {
    cpu: String,
    memory: String,
}

impl ResourceList {
    /// An unreadable quantity becomes NaN, which the cluster refuses and counts.
    fn usage(&self) -> Usage {
        let number = |text: &str| parse_quantity(text).map_or(f32::NAN, |value| value as f32);
        Usage {
            cpu: number(&self.cpu),
            memory: number(&self.memory),
        }
    }
}

impl Item {
    fn reading(&self) -> Option<Reading> {
        let parts = self.usage.iter().chain(
            self.containers
                .iter()
                .flatten()
                .map(|container| &container.usage),
        );
        let usage = parts.map(ResourceList::usage).reduce(|mut sum, part| {
            sum += part;
            sum
        })?;
        Some(checked_reading(
            timestamp(self.timestamp.as_ref()?.0),
            usage,
            now(),
        ))
    }
}

pub async fn sample(client: &Client, index: &Index) -> Result<Sample> {
    let (nodes, pods) = tokio::join!(list(client, "nodes"), list(client, "pods"));
    let nodes = nodes?;
    // The nodes' usage is enough to rank by, so a failure to list the pods' is only noted.
    let pods = index.polls.note("pod_usage", pods).unwrap_or_default();

    let cluster = index.cluster.snapshot();
    Ok(Sample {
        nodes: nodes
            .into_iter()
            .filter_map(|(name, reading)| Some((cluster.node_id(name.name())?, reading)))
            .collect(),
        pods: pods
            .into_iter()
            .filter_map(|(name, reading)| Some((cluster.pod_named(&name)?, reading)))
            .collect(),
    })
}

pub(super) async fn list(client: &Client, plural: &str) -> Result<Vec<(ObjectName, Reading)>> {
    let entries: Vec<Entry> = items(client, plural).await?;
    Ok(entries.into_iter().filter_map(|entry| entry.0).collect())
}

pub(super) async fn containers(client: &Client) -> Result<Vec<ContainerUsage>> {
    let mut all = Vec::new();
    for item in items::<Item>(client, "pods").await? {
        let pod = ObjectName::new(&item.metadata.namespace, &item.metadata.name);
        all.extend(
            item.containers
                .into_iter()
                .flatten()
                .map(|it| ContainerUsage {
                    pod: pod.clone(),
                    container: it.name.into(),
                    usage: it.usage.usage(),
                }),
        );
    }
    Ok(all)
}

async fn items<T>(client: &Client, plural: &str) -> Result<Vec<T>>
where
    T: DeserializeOwned + Send + 'static,
{
    let request = kube::core::Request::new(format!("/apis/metrics.k8s.io/v1beta1/{plural}"))
        .list(&ListParams::default())?;
    let listed = async {
        let body = Box::pin(client.request_stream(request).await?);
        let chunks = stream::try_unfold(body, async |mut body| {
            let chunk = body.fill_buf().await?.to_vec();
            body.consume_unpin(chunk.len());
            Ok((!chunk.is_empty()).then_some((chunk, body)))
        });
        streamed::parse(chunks, |json| {
            Ok(serde_json::from_reader::<_, List<T>>(json)?)
        })
        .await
    };
    let listed = timeout(DEADLINE, listed).await.map_err(anyhow::Error::from);
    let list = listed.flatten().with_context(|| {
        format!("cannot list {plural} from metrics.k8s.io; is metrics-server running?")
    })?;
    Ok(list.items.unwrap_or_default())
}
