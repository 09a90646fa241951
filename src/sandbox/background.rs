//! A thread for the simulated parts, so that they go on while the caller blocks.

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

/// Dropping it ends every task and closes their sockets.
pub(super) struct Background(Option<Runtime>);

impl Background {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("sandbox")
            .enable_all()
            .build()
            .context("starting the sandbox's runtime")?;
        Ok(Self(Some(runtime)))
    }

    pub fn spawn(
        &self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        if let Some(runtime) = &self.0 {
            runtime.spawn(async move {
                if let Err(error) = task.await {
                    tracing::error!("{name} stopped: {error:#}");
                }
            });
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // A plain drop blocks, which panics inside another runtime.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
