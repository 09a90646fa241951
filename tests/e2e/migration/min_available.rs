//! Tracks each workload's minimum number of available pods, to show that it never ran short.

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use parking_lot::Mutex;

use super::*;

/// The fewest serving pods that each workload has had at any moment, from a watch that misses none.
pub struct MinAvailable(Arc<Mutex<BTreeMap<String, usize>>>);

impl MinAvailable {
    pub async fn start(sandbox: &Sandbox) -> Self {
        let marks = Arc::new(Mutex::new(BTreeMap::new()));
        let mut events = watcher(Api::<Pod>::all(sandbox.client()), Default::default())
            .default_backoff()
            .boxed();
        let (mut pods, mut listed) = (BTreeMap::new(), false);
        let (started, has_started) = tokio::sync::oneshot::channel();
        let (mut started, shared) = (Some(started), marks.clone());
        tokio::spawn(async move {
            while let Some(Ok(event)) = events.next().await {
                match event {
                    watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) => {
                        _ = pods.insert(pod.uid(), pod)
                    }
                    watcher::Event::Delete(pod) => _ = pods.remove(&pod.uid()),
                    watcher::Event::Init => {}
                    watcher::Event::InitDone => listed = true,
                }
                if listed {
                    let mut marks = shared.lock();
                    pods.values().for_each(|pod| {
                        _ = marks
                            .entry(pod.labels()["app"].clone())
                            .or_insert(usize::MAX)
                    });
                    for (app, mark) in marks.iter_mut() {
                        *mark = pods
                            .values()
                            .filter(|pod| pod.labels()["app"] == *app && is_serving(pod))
                            .count()
                            .min(*mark);
                    }
                    started.take().map(|started| started.send(()));
                }
            }
            shared.lock().clear();
        });
        has_started.await.unwrap();
        Self(marks)
    }

    pub fn of(&self, app: &str) -> usize {
        self.0.lock()[app]
    }
}
