//! How soon a watch finds that its connection is dead, and how soon it is back.
//!
//! By kube's defaults it would be blind for five minutes on a connection that has gone silent, for
//! ever if that happened during a list, and for two minutes after the API server's return.

use std::time::Duration;

use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{Config, DefaultBackoff};

/// The API server ends each watch after this long, and it resumes where it was.
const WATCH_SECONDS: u32 = 60;
/// On any connection to the API server. Longer than a watch, and than the server's own timeout.
pub const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A page of pods takes some 25 kB each while it is parsed, and the allocator keeps that memory.
const PAGE_OBJECTS: u32 = 250;
const MAX_BACKOFF: Duration = Duration::from_secs(3);

pub fn watch_config() -> Config {
    Config::default()
        .timeout(WATCH_SECONDS)
        .page_size(PAGE_OBJECTS)
}

/// The pauses between a watch's attempts.
#[derive(Default)]
pub struct Reconnect(DefaultBackoff);

impl Iterator for Reconnect {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0.next().map(|pause| pause.min(MAX_BACKOFF))
    }
}

impl Backoff for Reconnect {
    fn reset(&mut self) {
        self.0.reset();
    }
}
