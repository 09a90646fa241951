//! The wire format of kube-scheduler's extender API (`k8s.io/kube-scheduler/extender/v1`).

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::decide::shortlist::{self, FilterStatus};

/// Ten times the largest cluster that Kubernetes supports.
pub const MAX_NODES: usize = 50_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Arguments<'a> {
    pod: Option<Pod>,
    #[serde(borrow)]
    nodes: Option<NodeList<'a>>,
    #[serde(borrow)]
    node_names: Option<Vec<NodeName<'a>>>,
}

/// This is a wrapper because serde only borrows a `Cow` that is a field.
#[derive(Clone, Deserialize, Serialize)]
struct NodeName<'a>(#[serde(borrow)] Cow<'a, str>);

/// Whole nodes stay unparsed, so that they go back exactly as they came.
#[derive(Deserialize, Serialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// A filter or prioritize call, with either node names or whole nodes.
pub struct Request<'a> {
    pub pod: Pod,
    names: Vec<NodeName<'a>>,
    whole_nodes: Option<Vec<&'a RawValue>>,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        // Validating the whole body as UTF-8 is much faster than validating each name.
        let body = str::from_utf8(body).context("malformed request")?;
        let Arguments {
            pod,
            nodes,
            node_names,
        } = serde_json::from_str(body).context("malformed request")?;
        let pod = pod.context("the request has no Pod")?;
        let (names, whole_nodes) = match (node_names, nodes) {
            (Some(names), _) => (names, None),
            (None, Some(NodeList { items })) => {
                let items = items.unwrap_or_default();
                (
                    items
                        .iter()
                        .map(|node| name_of(node))
                        .collect::<Result<_>>()?,
                    Some(items),
                )
            }
            (None, None) => bail!("the request has neither NodeNames nor Nodes"),
        };
        ensure!(
            names.len() <= MAX_NODES,
            "the request offers {} nodes; the limit is {MAX_NODES}",
            names.len()
        );
        Ok(Self {
            pod,
            names,
            whole_nodes,
        })
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(|name| &*name.0)
    }

    /// A long reply leaves out the nodes that score 0, which is what the scheduler assumes for them.
    pub fn scored(&self, scores: &[u8]) -> Vec<HostPriority<'_>> {
        let hosts = self.names().zip(scores);
        hosts
            .filter(|&(_, &score)| score > 0 || !shortlist::is_long(scores.len()))
            .map(|(host, &score)| HostPriority { host, score })
            .collect()
    }

    /// Answers in the form that was asked: the scheduler reads the other one as rejecting every node.
    pub fn filtered(&self, statuses: &[FilterStatus]) -> FilterResult<'_> {
        fn kept<T: Clone>(nodes: &[T], statuses: &[FilterStatus]) -> Vec<T> {
            nodes
                .iter()
                .zip(statuses)
                .filter(|(_, status)| status.passes())
                .map(|(node, _)| node.clone())
                .collect()
        }
        FilterResult {
            nodes: self.whole_nodes.as_ref().map(|nodes| NodeList {
                items: Some(kept(nodes, statuses)),
            }),
            node_names: self
                .whole_nodes
                .is_none()
                .then(|| kept(&self.names, statuses)),
            failed_nodes: BTreeMap::new(),
            failed_and_unresolvable_nodes: self
                .names()
                .zip(statuses)
                .filter_map(|(name, status)| Some((name, status.reason()?)))
                .collect(),
            error: "",
        }
    }
}

fn name_of(node: &RawValue) -> Result<NodeName<'_>> {
    #[derive(Deserialize)]
    struct Node<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    #[derive(Deserialize)]
    struct Metadata<'a> {
        #[serde(borrow)]
        name: NodeName<'a>,
    }
    Ok(serde_json::from_str::<Node>(node.get())
        .context("malformed node in Nodes")?
        .metadata
        .name)
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterResult<'a> {
    nodes: Option<NodeList<'a>>,
    node_names: Option<Vec<NodeName<'a>>>,
    /// This is always empty: preemption ignores extenders, and would nominate a node listed here again.
    failed_nodes: BTreeMap<&'a str, String>,
    failed_and_unresolvable_nodes: BTreeMap<&'a str, String>,
    error: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostPriority<'a> {
    host: &'a str,
    score: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindRequest {
    pub pod_name: String,
    pub pod_namespace: String,
    #[serde(rename = "PodUID")]
    pub pod_uid: String,
    pub node: String,
}

/// The reply to bind, and to any call that failed.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ErrorReply {
    pub error: String,
}
