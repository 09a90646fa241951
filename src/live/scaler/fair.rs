//! Runs a round's requests so that one namespace's slow ones keep no other namespace waiting.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::ObjectName;

/// This many requests are in flight at once for a namespace that is alone, or for the pods of one target.
const MAX_CONCURRENCY: usize = 32;
const MIN_SHARE: usize = 4;
const MAX_NAMESPACES_AT_ONCE: usize = 16;
/// A request is slow if it takes one part in this many of a turn.
const SLOW_PART: u32 = 5;

pub const TURN_IS_OVER: &str =
    "other ServiceScalers' slow requests have used up this namespace's turn";

/// One kind of request, which each round makes for many ServiceScalers. A namespace's slow ones get one turn a
/// round. Those that were slow before go last, so they hold up none that are prompt, and take it in turns.
pub struct Turns {
    length: Duration,
    /// When each was last slow, unless it has been prompt since.
    slow_at: Mutex<BTreeMap<ObjectName, Instant>>,
}

impl Turns {
    pub fn new(length: Duration) -> Self {
        let slow_at = Mutex::default();
        Self { length, slow_at }
    }

    /// Returns every result in order, with `None` for a request that was not made.
    pub async fn run<T>(
        &self,
        requests: Vec<(ObjectName, impl Future<Output = T>)>,
    ) -> Vec<Option<T>> {
        let before = std::mem::take(&mut *self.slow_at.lock());
        let (names, requests): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let mut queue = Vec::from_iter(requests.into_iter().enumerate());
        queue.sort_by_key(|&(index, _)| before.get(&names[index]));
        let turn_ends = &Mutex::new(BTreeMap::new());
        let mut turns = Vec::new();
        for (index, request) in queue {
            let (name, began_slow) = (&names[index], before.get(&names[index]).copied());
            let turn = async move {
                let began = Instant::now();
                if turn_ends
                    .lock()
                    .get(name.namespace())
                    .is_some_and(|&end| began >= end)
                {
                    self.slow_at
                        .lock()
                        .extend(began_slow.map(|at| (name.clone(), at)));
                    return (index, None);
                }
                let answer = request.await;
                if began.elapsed() >= self.length / SLOW_PART {
                    self.slow_at.lock().insert(name.clone(), began);
                    turn_ends
                        .lock()
                        .entry(name.namespace())
                        .or_insert(began + self.length);
                }
                (index, Some(answer))
            };
            turns.push((name.namespace(), turn));
        }
        in_order(by_namespace(turns).await)
    }
}

/// Returns every result, in order.
pub async fn concurrently<T>(futures: Vec<impl Future<Output = T>>) -> Vec<T> {
    in_order(at_most(MAX_CONCURRENCY, futures.into_iter().enumerate().collect()).await)
}

/// As `concurrently`, but each namespace has slots of its own, and fills them in the order given.
async fn by_namespace<T>(futures: Vec<(&str, impl Future<Output = T>)>) -> Vec<T> {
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

fn in_order<T>(mut done: Vec<(usize, T)>) -> Vec<T> {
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

    #[tokio::test]
    async fn slow_requests_cost_a_round_one_turn_and_keep_no_prompt_one_waiting_for_good() {
        let turns = Turns::new(Duration::from_millis(50));
        let mut rounds = Vec::new();
        for _ in 0..4 {
            let request = |index| {
                let takes = Duration::from_millis(if index < 96 { 50 } else { 0 });
                (
                    ObjectName::new("crowd", &format!("s{index}")),
                    tokio::time::sleep(takes),
                )
            };
            let made = turns.run((0..=96).map(request).collect()).await;
            rounds.push([0, 32, 64, 96].map(|index| u8::from(made[index].is_some())));
        }
        assert_eq!(
            rounds,
            [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1]]
        );
    }
}
