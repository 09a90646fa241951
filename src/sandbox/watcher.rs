//! Reduces a watch to a stream of applied and removed objects.

use std::collections::HashSet;
use std::fmt::Debug;
use std::mem;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::live::runtime::reconnect::Reconnect;

pub(super) enum Change<K> {
    Applied(K),
    Removed { uid: String },
}

/// Watches all objects of a kind. Those missing after a relist are reported as removed.
pub(super) async fn watch_all<K>(
    client: &Client,
    config: watcher::Config,
    mut handle: impl FnMut(Change<K>),
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = watcher::watcher(Api::<K>::all(client.clone()), config);
    let mut events = events.backoff(Reconnect::default()).boxed();
    let (mut present, mut unconfirmed) = (HashSet::new(), HashSet::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unconfirmed.extend(mem::take(&mut present)),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let uid = object.uid().unwrap_or_default();
                unconfirmed.remove(&uid);
                present.insert(uid);
                handle(Change::Applied(object));
            }
            Ok(Event::InitDone) => {
                for uid in unconfirmed.drain() {
                    handle(Change::Removed { uid });
                }
            }
            Ok(Event::Delete(object)) => {
                let uid = object.uid().unwrap_or_default();
                present.remove(&uid);
                handle(Change::Removed { uid });
            }
            Err(error) => tracing::warn!("watching {}: {error}", K::plural(&())),
        }
    }
}
