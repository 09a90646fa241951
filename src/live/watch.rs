//! Follows the API server, turning each event straight into the compact state.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::Result;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};

use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::warn;

use super::convert;
use super::reconnect::{self, Reconnect};
use super::state::{State, now};
use super::telemetry::Complaint;
use crate::cluster::{ObjectName, PodSpec, Uid, Unbound};

/// Resolves once nodes and pods have their first full list.
pub type Synced = Shared<BoxFuture<'static, ()>>;

/// An object as it now is; `None` if it is gone.
pub struct Change<K> {
    pub name: ObjectName,
    pub uid: Uid,
    pub object: Option<K>,
}

/// How long the server's readiness waits for a watch.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    UntilListed,
    /// Placement works without it, so a missing permission must not keep the server unready.
    UntilTried,
}

pub struct Watches<'a> {
    pub tasks: &'a mut JoinSet<()>,
    pub client: &'a Client,
    pub state: &'a Arc<State>,
}

impl Watches<'_> {
    pub fn nodes_and_pods(&mut self) -> Synced {
        // A pod that finishes leaves this selection, which arrives as a deletion.
        let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
        let listed = [
            self.follow(
                "nodes",
                Api::all(self.client.clone()),
                "",
                Awaited::UntilListed,
                apply_node,
            ),
            self.follow(
                "pods",
                Api::all(self.client.clone()),
                unfinished,
                Awaited::UntilListed,
                apply_pod,
            ),
        ];
        futures::future::join_all(listed).map(drop).boxed().shared()
    }

    /// Hands every change to `apply`. The receiver resolves after the first full list.
    pub fn follow<K>(
        &mut self,
        what: &'static str,
        api: Api<K>,
        fields: &str,
        awaited: Awaited,
        mut apply: impl FnMut(&State, Change<K>) -> Result<()> + Send + 'static,
    ) -> oneshot::Receiver<()>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (listed, first_list) = oneshot::channel();
        let state = self.state.clone();
        state.wait_for(what);
        state.unlisted.lock().insert(what);
        let mut events = watcher::watcher(api, reconnect::watch_config().fields(fields))
            .backoff(Reconnect::default())
            .boxed();
        self.tasks.spawn(async move {
            let (mut listed, mut complaint, mut known) =
                (Some(listed), Complaint::default(), Known::default());
            while let Some(event) = events.next().await {
                let event = match event {
                    Ok(event) => event,
                    Err(cause) => {
                        complaint.warn(format!("cannot watch {what}: {}", describe(cause)));
                        if awaited == Awaited::UntilTried {
                            state.arrived(what);
                        }
                        continue;
                    }
                };
                let complete = matches!(event, Event::InitDone);
                for change in known.changes(event) {
                    let name = change.name.clone();
                    if let Err(cause) = apply(&state, change) {
                        warn!(what, %name, cause = format!("{cause:#}"), "ignoring an object");
                    }
                }
                if complete {
                    state.arrived(what);
                    state.unlisted.lock().remove(what);
                    listed.take().map(|listed| listed.send(()));
                }
            }
        });
        first_list
    }
}

fn describe(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.message,
        other => other.to_string(),
    }
}

/// The objects seen so far, to find those that were deleted while the watch was down.
#[derive(Default)]
struct Known {
    /// Each with the list that was last begun when it was seen. A hash table would double under churn.
    objects: BTreeMap<ObjectName, (Uid, u32)>,
    lists: u32,
}

impl Known {
    fn changes<K: Resource>(&mut self, event: Event<K>) -> Vec<Change<K>> {
        let gone = |(name, (uid, _))| Change {
            name,
            uid,
            object: None,
        };
        match event {
            Event::Init => {
                self.lists += 1;
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let (name, uid) = (
                    convert::object_name(object.meta()),
                    convert::uid(object.meta()),
                );
                // The strings first seen are those that the cluster shares.
                let entry = self.objects.entry(name);
                let name = entry.key().clone();
                let known = entry.or_insert((uid.clone(), self.lists));
                let replaced =
                    (known.0 != uid).then(|| std::mem::replace(known, (uid, self.lists)));
                known.1 = self.lists;
                let (uid, namesake) = (
                    known.0.clone(),
                    replaced.map(|old| gone((name.clone(), old))),
                );

                let object = Some(object);
                namesake
                    .into_iter()
                    .chain([Change { name, uid, object }])
                    .collect()
            }
            Event::Delete(object) => self
                .objects
                .remove_entry(&convert::object_name(object.meta()))
                .map(gone)
                .into_iter()
                .collect(),
            Event::InitDone => self
                .objects
                .extract_if(.., |_, (_, seen)| *seen != self.lists)
                .map(gone)
                .collect(),
        }
    }
}

fn apply_node(state: &State, change: Change<Node>) -> Result<()> {
    match change.object.as_ref().map(convert::node).transpose()? {
        Some(node) => _ = state.cluster().apply_node(node),
        None => state.cluster().remove_node(change.name.name()),
    }
    Ok(())
}

fn apply_pod(state: &State, change: Change<convert::LeanPod>) -> Result<()> {
    let Some(pod) = change.object.map(Pod::from) else {
        state.cluster().remove_pod(&change.uid, now());
        return Ok(());
    };
    if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) {
        let spec = PodSpec {
            name: change.name,
            uid: change.uid,
            ..convert::pod(&pod)?
        };
        state.cluster().apply_pod(spec, node, now());
    } else {
        let scheduler = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.scheduler_name.as_deref())
            .unwrap_or_default()
            .into();
        let waiting = Unbound {
            workload: convert::workload(&pod.metadata),
            scheduler,
        };
        state.cluster().catalog.unbound.insert(change.uid, waiting);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relist_reveals_what_was_deleted_or_replaced_unseen() {
        let pod = |name: &str, uid: &str| -> Pod {
            serde_json::from_value(serde_json::json!({"metadata": {"name": name, "uid": uid}}))
                .unwrap()
        };
        let mut known = Known::default();
        let events = [
            Event::Apply(pod("kept", "1")),
            Event::Apply(pod("deleted", "2")),
            Event::Apply(pod("replaced", "3")),
            Event::Init,
            Event::InitApply(pod("kept", "1")),
            Event::InitApply(pod("replaced", "4")),
            Event::InitDone,
        ];
        let changes = events.into_iter().flat_map(|event| known.changes(event));
        let seen: Vec<_> = changes
            .map(|change| {
                format!(
                    "{}{}",
                    if change.object.is_some() { '+' } else { '-' },
                    change.uid.0
                )
            })
            .collect();
        assert_eq!(seen, ["+1", "+2", "+3", "+1", "-3", "+4", "-2"]);
    }
}
