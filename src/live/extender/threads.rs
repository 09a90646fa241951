//! A separate runtime for the scheduler's calls, since a relist blocks the main one's threads for many
//! milliseconds at a time.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// Decisions are made one at a time. The second thread answers while the first reads a huge body.
const THREADS: usize = 2;

pub struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(THREADS)
            .thread_name("extender")
            .enable_all()
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Threads {
    /// Dropping a runtime would block, which the task that owns this must not.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
