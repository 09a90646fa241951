//! Bounded polling.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Polls until `condition` gives `Ok(true)`. An error means "not yet"; on timeout the last one
/// is quoted, so `ensure!` makes a condition explain itself.
pub async fn wait_until(
    description: &str,
    timeout: Duration,
    mut condition: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let mut obstacle = String::new();
    while let Ok(outcome) = timeout_at(deadline, condition()).await {
        match outcome {
            Ok(true) => return Ok(()),
            Ok(false) => obstacle.clear(),
            Err(error) => obstacle = format!(": {error:#}"),
        }
        if Instant::now() >= deadline {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    bail!("timed out after {timeout:?} waiting until {description}{obstacle}")
}
