//! Ends the process if the extender stops answering. The scheduler skips a dead extender at once,
//! but waits out its timeout on every call to a hung one.
//!
//! The extender is alive while its threads can take a request's locks, or answer any request. The
//! port is not probed, since a client could crowd the probe out.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, process, thread};

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tracing::error;

use super::Extender;

const TICK: Duration = Duration::from_secs(1);
const LIMIT: Limit = Limit {
    ticks: 5,
    cpu: Duration::from_secs(10),
};

/// How long the heartbeat may be missing: first for `ticks`, and then for `cpu`.
#[derive(Clone, Copy)]
struct Limit {
    ticks: u32,
    /// The watchdog spins until it has had this much CPU time. A thread that is only slow gets as
    /// much meanwhile, however busy, throttled or suspended the process is.
    cpu: Duration,
}

/// Watches the extender while `runtime` lives, and returns its routes.
pub fn watched_routes(extender: Arc<Extender>, runtime: &Handle) -> io::Result<Router> {
    let heartbeat = Arc::new(AtomicU64::new(0));
    let watched = Arc::downgrade(&heartbeat);
    thread::Builder::new()
        .name("watchdog".into())
        .spawn(move || {
            if wait_for_hang(&watched, LIMIT) {
                exit();
            }
        })?;
    runtime.spawn(probe(extender.clone(), heartbeat.clone()));
    // In a flood the probe can wait long for its turn.
    let count_answer = map_response(move |response: Response| {
        heartbeat.fetch_add(1, Relaxed);
        std::future::ready(response)
    });
    Ok(extender.routes().layer(count_answer))
}

async fn probe(extender: Arc<Extender>, heartbeat: Arc<AtomicU64>) {
    loop {
        tokio::time::sleep(TICK / 2).await;
        drop(extender.index.control.lock());
        drop(extender.index.cluster.lock());
        drop(extender.scorer.lock());
        drop(extender.decisions.lock());
        drop(extender.shortlisted.lock());
        heartbeat.fetch_add(1, Relaxed);
    }
}

/// Returns false if the heartbeat is dropped, which is the server shutting down.
fn wait_for_hang(heartbeat: &Weak<AtomicU64>, limit: Limit) -> bool {
    let read = || heartbeat.upgrade().map(|beats| beats.load(Relaxed));
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    while let Some(beats) = read() {
        let is_silent = || read() == Some(beats);
        for _ in 0..limit.ticks {
            if is_silent() {
                thread::sleep(TICK);
            }
        }
        let deadline = cpu_time() + limit.cpu;
        while is_silent() {
            if cpu_time() > deadline {
                return true;
            }
        }
    }
    false
}

/// Each step has a thread of its own, since the log may be what hangs, and so may an exit handler.
fn exit() -> ! {
    _ = thread::Builder::new().spawn(|| {
        error!("the extender has stopped answering; exiting, so that the scheduler does not wait for it");
    });
    thread::sleep(TICK);
    _ = thread::Builder::new().spawn(|| process::exit(1));
    thread::sleep(5 * TICK);
    process::abort()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_that_stops_is_a_hang_and_one_that_is_dropped_is_not() {
        let limit = Limit {
            ticks: 1,
            cpu: Duration::from_millis(10),
        };
        let heartbeat = Arc::new(AtomicU64::new(0));
        let watched = Arc::downgrade(&heartbeat);
        assert!(wait_for_hang(&watched, limit));
        drop(heartbeat);
        assert!(!wait_for_hang(&watched, limit));
    }
}
