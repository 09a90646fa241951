//! Limits the connections of one port: their number, the bytes that they buffer, and their idle time.
//!
//! This is our own, because at a limit it closes an old connection. tower's limits queue or refuse the
//! new one, with which slow clients could lock out the scheduler and the kubelet's probes.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;
use slotmap::{DefaultKey, SlotMap};
use tokio::time::{Instant, sleep_until};

const MAX_CONNECTIONS: usize = 512;
/// This many connections may await their first request at the cost of those that have made one.
const RESERVED_FOR_NEW: usize = 64;
/// This covers all bodies and responses together, apart from the largest one.
const MAX_BYTES: usize = 32 << 20;
/// This covers the TLS handshake and the head of the first request together.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Go's clients drop an idle connection after 90 s, so they never race with this timeout.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct ConnectionLimit {
    port: &'static str,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    open: SlotMap<DefaultKey, Connection>,
    bytes: usize,
}

struct Connection {
    /// When it connected, or last began a request.
    last_active: Instant,
    bytes: usize,
    /// Wakes the connection's task, whose next read fails if it has been closed.
    reader: Option<Waker>,
    /// Ends the connection even while it is not reading. The first request sets it.
    abort: Option<Box<dyn FnOnce() + Send>>,
}

/// One connection's share of the limit. Dropping it frees the share.
pub struct Permit {
    limit: Arc<ConnectionLimit>,
    key: DefaultKey,
}

impl Connection {
    fn is_new(&self) -> bool {
        self.abort.is_none()
    }

    fn deadline(&self) -> Instant {
        if self.is_new() {
            self.last_active + FIRST_REQUEST_TIMEOUT
        } else {
            self.last_active + IDLE_TIMEOUT
        }
    }
}

impl Table {
    /// Picks the oldest new connection if there are many of those, and otherwise the longest idle of the rest.
    fn victim(&self) -> Option<DefaultKey> {
        let new = self.open.values().filter(|each| each.is_new()).count();
        let too_many_new = new > RESERVED_FOR_NEW;
        self.open
            .iter()
            .filter(|(_, each)| each.is_new() == too_many_new)
            .min_by_key(|(_, each)| each.last_active)
            .map(|(key, _)| key)
    }

    fn remove(&mut self, key: DefaultKey) -> Option<Connection> {
        let connection = self.open.remove(key)?;
        self.bytes -= connection.bytes;
        Some(connection)
    }

    fn is_over_memory_limit(&self) -> bool {
        let largest = || self.open.values().map(|each| each.bytes).max();
        self.bytes > MAX_BYTES && self.bytes - largest().unwrap_or(0) > MAX_BYTES
    }
}

impl ConnectionLimit {
    pub fn new(port: &'static str) -> Arc<Self> {
        Arc::new(Self {
            port,
            table: Mutex::default(),
        })
    }

    /// Admits a connection. If the port is full, it closes another.
    pub fn admit(self: &Arc<Self>) -> Arc<Permit> {
        let mut table = self.table.lock();
        if table.open.len() >= MAX_CONNECTIONS
            && let Some(victim) = table.victim()
        {
            self.close(&mut table, victim, "crowded");
        }
        let key = table.open.insert(Connection {
            last_active: Instant::now(),
            bytes: 0,
            reader: None,
            abort: None,
        });
        Arc::new(Permit {
            limit: self.clone(),
            key,
        })
    }

    /// Closes silent connections for as long as it is polled.
    ///
    /// The libraries' timeouts do not fit. axum-server times the handshake and the first request apart,
    /// hyper does not time a client that stops reading, and neither reports what it closes.
    pub async fn enforce_timeouts(&self) {
        loop {
            sleep_until(self.close_expired(Instant::now())).await;
        }
    }

    /// Returns the earliest time at which another connection can expire, even one that is yet to come.
    fn close_expired(&self, now: Instant) -> Instant {
        let mut table = self.table.lock();
        let expired = table.open.iter().filter(|(_, each)| each.deadline() <= now);
        for key in Vec::from_iter(expired.map(|(key, _)| key)) {
            self.close(&mut table, key, "silent");
        }
        let deadlines = table.open.values().map(Connection::deadline);
        deadlines.fold(now + FIRST_REQUEST_TIMEOUT, Instant::min)
    }

    fn close(&self, table: &mut Table, key: DefaultKey, reason: &'static str) {
        let Some(connection) = table.remove(key) else {
            return;
        };
        counter!("trimtab_connections_closed_total", "port" => self.port, "reason" => reason)
            .increment(1);
        if let Some(abort) = connection.abort {
            abort();
        } else if let Some(reader) = connection.reader {
            reader.wake();
        }
    }
}

impl Permit {
    /// Restarts the idle timeout. From now on the limit closes this connection by calling `abort`.
    pub fn begin_request(&self, abort: impl FnOnce() + Send + 'static) {
        match self.limit.table.lock().open.get_mut(self.key) {
            Some(own) => {
                own.last_active = Instant::now();
                own.abort.get_or_insert_with(|| Box::new(abort));
            }
            None => abort(),
        }
    }

    /// Sets how much this connection buffers. Past the memory limit, it closes the others that buffer most.
    pub fn set_buffered(&self, bytes: usize) {
        let mut table = self.limit.table.lock();
        let Some(own) = table.open.get_mut(self.key) else {
            return;
        };
        let before = std::mem::replace(&mut own.bytes, bytes);
        table.bytes = table.bytes - before + bytes;
        while table.is_over_memory_limit() {
            let others = table.open.iter().filter(|(key, _)| *key != self.key);
            let Some((largest, _)) = others.max_by_key(|(_, other)| other.bytes) else {
                return;
            };
            self.limit.close(&mut table, largest, "memory");
        }
    }

    /// Is ready once the limit has closed this connection.
    pub fn poll_closed(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut table = self.limit.table.lock();
        let Some(own) = table.open.get_mut(self.key) else {
            return Poll::Ready(());
        };
        if own.is_new() {
            own.reader = Some(context.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limit.table.lock().remove(self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    fn is_closed(permit: &Permit) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        permit.poll_closed(&mut context).is_ready()
    }

    fn closed(permits: &[Arc<Permit>]) -> Vec<usize> {
        (0..permits.len())
            .filter(|&index| is_closed(&permits[index]))
            .collect()
    }

    #[test]
    fn a_connection_that_has_made_a_request_is_aborted_even_if_it_is_not_reading() {
        let port = ConnectionLimit::new("test");
        let expire = || port.close_expired(Instant::now() + IDLE_TIMEOUT);
        let aborts = |is_expired_first| {
            let permit = port.admit();
            let aborted = Arc::new(AtomicBool::new(false));
            let flag = aborted.clone();
            if is_expired_first {
                expire();
            }
            permit.begin_request(move || flag.store(true, Ordering::Relaxed));
            expire();
            aborted.load(Ordering::Relaxed)
        };
        assert!(aborts(false));
        assert!(aborts(true));
    }

    #[test]
    fn a_silent_connection_has_10_s_for_its_first_request_and_120_s_for_the_next() {
        let port = ConnectionLimit::new("test");
        // Gives the seconds that a connection has left after `seconds` of silence, unless that closes it.
        let left_after = |permit: &Permit, seconds| {
            let last_active = port.table.lock().open[permit.key].last_active;
            let now = last_active + Duration::from_secs(seconds);
            port.close_expired(now);
            let deadline = port.table.lock().open.get(permit.key).map(Connection::deadline);
            assert_eq!(deadline.is_none(), is_closed(permit));
            Some((deadline? - now).as_secs())
        };
        let silent = port.admit();
        assert_eq!(left_after(&silent, 9), Some(1));
        assert_eq!(left_after(&silent, 10), None);
        let idle = port.admit();
        idle.begin_request(|| {});
        assert_eq!(left_after(&idle, 90), Some(30));
        idle.begin_request(|| {});
        assert_eq!(left_after(&idle, 0), Some(120));
        assert_eq!(left_after(&idle, 120), None);
    }

    #[test]
    fn the_longest_idle_connection_is_closed_and_one_that_has_left_is_not_counted() {
        let port = ConnectionLimit::new("test");
        let mut permits: Vec<_> = (0..MAX_CONNECTIONS).map(|_| port.admit()).collect();
        permits.pop();
        permits.push(port.admit());
        assert!(closed(&permits).is_empty());
        permits[0].begin_request(|| {});
        permits.push(port.admit());
        assert_eq!(closed(&permits), [1]);
    }

    #[test]
    fn connections_without_a_request_close_each_other_once_they_are_more_than_a_few() {
        let port = ConnectionLimit::new("test");
        let mut permits: Vec<_> = (0..MAX_CONNECTIONS).map(|_| port.admit()).collect();
        permits.iter().for_each(|permit| permit.begin_request(|| {}));
        permits.extend((0..2 * MAX_CONNECTIONS).map(|_| port.admit()));
        let (served, new) = permits.split_at(MAX_CONNECTIONS);
        assert_eq!(closed(served), Vec::from_iter(0..=RESERVED_FOR_NEW));
        assert_eq!(closed(new), Vec::from_iter(0..new.len() - RESERVED_FOR_NEW - 1));
    }

    #[test]
    fn the_other_connection_that_buffers_most_is_closed_for_a_body_that_is_arriving() {
        let port = ConnectionLimit::new("test");
        let permits = [(); 4].map(|()| port.admit());
        for (permit, mib) in permits.iter().zip([1, 128, 31]) {
            permit.set_buffered(mib << 20);
        }
        assert!(closed(&permits).is_empty());
        permits[3].set_buffered(1);
        assert_eq!(closed(&permits), [1]);
        permits[3].set_buffered(128 << 20);
        assert_eq!(closed(&permits), [1]);
        drop(permits);
        assert_eq!(port.table.lock().bytes, 0);
    }
}
