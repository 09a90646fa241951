//! Follows the API server, turning each event straight into the compact state.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::warn;

use super::convert;
use super::state::{State, now};
use crate::cluster::{Name, Uid};

/// Resolves once every watch has its first full list.
pub type Synced = Shared<BoxFuture<'static, ()>>;

/// A kind of object, and where it goes in the state.
pub trait Watched:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static
{
    type Key: Clone + Eq + Hash + Send;
    const PLURAL: &'static str;

    fn key(&self) -> Self::Key;
    fn apply(self, state: &State) -> anyhow::Result<()>;
    fn remove(key: &Self::Key, state: &State);
}

impl Watched for Node {
    type Key = Name;
    const PLURAL: &'static str = "nodes";

    fn key(&self) -> Name {
        self.name_any().into()
    }

    fn apply(self, state: &State) -> anyhow::Result<()> {
        let node = convert::node(&self)?;
        state.cluster().apply_node(node);
        Ok(())
    }

    fn remove(name: &Name, state: &State) {
        state.cluster().remove_node(name);
    }
}

impl Watched for Pod {
    type Key = Uid;
    const PLURAL: &'static str = "pods";

    fn key(&self) -> Uid {
        convert::uid(&self.metadata)
    }

    fn apply(self, state: &State) -> anyhow::Result<()> {
        if let Some(node) = self
            .spec
            .as_ref()
            .and_then(|spec| spec.node_name.as_deref())
        {
            let pod = convert::pod(&self)?;
            state.cluster().apply_pod(pod, node, now());
        }
        Ok(())
    }

    fn remove(uid: &Uid, state: &State) {
        state.cluster().remove_pod(uid, now());
    }
}

pub fn start(tasks: &mut JoinSet<()>, client: &Client, state: &Arc<State>) -> Synced {
    // A pod that finishes leaves this selection, which arrives as a deletion.
    let unfinished =
        watcher::Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let listed = [
        follow::<Node>(
            tasks,
            Api::all(client.clone()),
            watcher::Config::default(),
            state,
        ),
        follow::<Pod>(tasks, Api::all(client.clone()), unfinished, state),
    ];
    futures::future::join_all(listed).map(drop).boxed().shared()
}

pub fn follow<K: Watched>(
    tasks: &mut JoinSet<()>,
    api: Api<K>,
    config: watcher::Config,
    state: &Arc<State>,
) -> oneshot::Receiver<()> {
    let (listed, first_list) = oneshot::channel();
    let state = state.clone();
    state.wait_for(K::PLURAL);
    tasks.spawn(async move {
        let mut listed = Some(listed);
        let mut known = FxHashSet::default();
        // What was known before a relist and is not in it was deleted while the watch was down.
        let mut unconfirmed = FxHashSet::default();
        let mut events = watcher::watcher(api, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unconfirmed.extend(known.drain()),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let (key, name) = (object.key(), object.name_any());
                    unconfirmed.remove(&key);
                    known.insert(key);
                    if let Err(cause) = object.apply(&state) {
                        warn!(
                            kind = K::PLURAL,
                            name,
                            cause = format!("{cause:#}"),
                            "ignoring an object"
                        );
                    }
                }
                Ok(Event::Delete(object)) => {
                    known.remove(&object.key());
                    K::remove(&object.key(), &state);
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unconfirmed)
                        .iter()
                        .for_each(|key| K::remove(key, &state));
                    state.arrived(K::PLURAL);
                    listed.take().map(|listed| listed.send(()));
                }
                Err(cause) => warn!(kind = K::PLURAL, %cause, "a watch failed; retrying"),
            }
        }
    });
    first_list
}
