//! Anyone may call the admin port, and its answers cost CPU that the scheduler's calls need.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Semaphore;

const MAX_QUEUE: usize = 16;
/// After each request the next one waits this many times as long as it took.
const REST: u32 = 10;
const MAX_REST: Duration = Duration::from_secs(2);

/// Runs requests one at a time, with a rest after each.
pub struct Pace {
    queue: Arc<Semaphore>,
    turn: Arc<Semaphore>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            queue: Arc::new(Semaphore::new(MAX_QUEUE)),
            turn: Arc::new(Semaphore::new(1)),
        }
    }
}

impl Pace {
    /// The work runs in a task of its own, so a caller that hangs up does not free its turn early.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let place = self
            .queue
            .clone()
            .try_acquire_owned()
            .context("too many requests are waiting")?;
        let turn = self.turn.clone().acquire_owned().await?;
        let (sender, answer) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let started = Instant::now();
            let _ = sender.send(work.await);
            tokio::time::sleep(MAX_REST.min(REST * started.elapsed())).await;
            drop((turn, place));
        });
        Ok(answer.await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_past_the_queue_are_refused() {
        let pace = Pace::default();
        let answers = futures::future::join_all((0..20).map(|_| pace.run(async {}))).await;
        assert_eq!(
            answers.iter().filter(|answer| answer.is_ok()).count(),
            MAX_QUEUE
        );
    }
}
