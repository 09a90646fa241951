//! Warnings from loops that can fail again and again.

use std::time::{Duration, Instant};

use tracing::warn;

/// Keeps a loop that fails the same way every second from flooding the log.
#[derive(Default)]
pub struct RateLimitedLog(Option<(String, Instant)>);

impl RateLimitedLog {
    pub fn warn(&mut self, message: String) {
        if self
            .0
            .as_ref()
            .is_none_or(|(last, at)| *last != message || at.elapsed() > Duration::from_secs(600))
        {
            warn!("{message}");
            self.0 = Some((message, Instant::now()));
        }
    }
}
