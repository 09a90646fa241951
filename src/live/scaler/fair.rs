//! Runs a round's requests so that one namespace's slow ones keep no other namespace waiting.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

/// This many requests are in flight at once for a namespace that is alone, or for the pods of one target.
const MAX_CONCURRENCY: usize = 32;
const MIN_SHARE: usize = 4;
const MAX_NAMESPACES_AT_ONCE: usize = 16;

/// Returns every result, in order.
pub async fn concurrently<T>(futures: Vec<impl Future<Output = T>>) -> Vec<T> {
    in_order(at_most(MAX_CONCURRENCY, futures.into_iter().enumerate().collect()).await)
}

/// As `concurrently`, but each namespace has slots of its own, and fills them in the order given.
pub async fn by_namespace<T>(futures: Vec<(&str, impl Future<Output = T>)>) -> Vec<T> {
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for (index, (namespace, future)) in futures.into_iter().enumerate() {
        queues.entry(namespace).or_default().push((index, future));
    }
    let share = (MAX_CONCURRENCY / queues.len().max(1)).max(MIN_SHARE);
    let mut namespaces = Vec::new();
    for queue in queues.into_values() {
        namespaces.push(at_most(share, queue));
    }
    let done = stream::iter(namespaces).buffer_unordered(MAX_NAMESPACES_AT_ONCE);
    in_order(done.concat().await)
}

/// A slow future takes one slot, and holds back none after it.
async fn at_most<T>(
    slots: usize,
    futures: Vec<(usize, impl Future<Output = T>)>,
) -> Vec<(usize, T)> {
    let mut numbered = Vec::new();
    for (index, future) in futures {
        numbered.push(async move { (index, future.await) });
    }
    let done = stream::iter(numbered).buffer_unordered(slots);
    done.collect().await
}

pub fn in_order<T>(mut done: Vec<(usize, T)>) -> Vec<T> {
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test]
    async fn a_namespace_is_served_while_all_of_anothers_requests_hang() {
        // The crowd's requests end only after the other namespace's, which comes last.
        let served = &Semaphore::new(0);
        let request = async |index: usize| {
            if index < 128 {
                _ = served.acquire().await;
            } else {
                served.close();
            }
            index
        };
        let namespace = |index| if index < 128 { "crowd" } else { "other" };
        let requests = (0..=128).map(|index| (namespace(index), request(index)));
        let done = by_namespace(requests.collect());
        let done = tokio::time::timeout(std::time::Duration::from_secs(60), done).await;
        assert_eq!(done.unwrap(), Vec::from_iter(0..=128));
    }
}
