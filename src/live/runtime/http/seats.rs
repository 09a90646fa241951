//! The connections of one port, and the bytes that each keeps in memory.
//!
//! At a limit, a connection that is already there makes way. Were the newcomer refused instead,
//! slow clients could lock out the scheduler and the kubelet's probes.

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;
use slotmap::{DefaultKey, SlotMap};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 512;
/// This many connections may be on their way to a first request at the cost of those that have made one.
const NEWCOMERS: usize = 64;
/// For all bodies and replies together, apart from the largest one.
const MAX_BYTES: usize = 32 << 20;
/// For the TLS handshake and the head of the first request.
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Go's clients drop an idle connection after 90 s, so they never race with this.
const NEXT_REQUEST_WITHIN: Duration = Duration::from_secs(120);

pub struct Seats {
    port: &'static str,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    taken: SlotMap<DefaultKey, Occupant>,
    bytes: usize,
}

struct Occupant {
    /// When it connected, or last began a request.
    active: Instant,
    has_asked: bool,
    bytes: usize,
    dismissed: CancellationToken,
}

/// One connection's place. Dropping it frees the place.
pub struct Seat {
    seats: Arc<Seats>,
    key: DefaultKey,
    dismissed: CancellationToken,
}

impl Occupant {
    fn deadline(&self) -> Instant {
        self.active
            + if self.has_asked {
                NEXT_REQUEST_WITHIN
            } else {
                FIRST_REQUEST_WITHIN
            }
    }
}

impl Table {
    /// The oldest that has made no request, unless those are few. Then the longest without one.
    fn least_missed(&self) -> Option<DefaultKey> {
        let mute = self.taken.values().filter(|other| !other.has_asked).count();
        let candidates = self
            .taken
            .iter()
            .filter(|(_, other)| other.has_asked == (mute <= NEWCOMERS));
        candidates
            .min_by_key(|(_, other)| other.active)
            .map(|(key, _)| key)
    }

    fn remove(&mut self, key: DefaultKey) -> Option<Occupant> {
        let occupant = self.taken.remove(key)?;
        self.bytes -= occupant.bytes;
        Some(occupant)
    }

    fn is_over_budget(&self) -> bool {
        let largest = || self.taken.values().map(|occupant| occupant.bytes).max();
        self.bytes > MAX_BYTES && self.bytes - largest().unwrap_or(0) > MAX_BYTES
    }
}

impl Seats {
    pub fn new(port: &'static str) -> Arc<Self> {
        Arc::new(Self {
            port,
            table: Mutex::default(),
        })
    }

    /// If the port is full, closes another connection.
    pub fn take(self: &Arc<Self>) -> Arc<Seat> {
        let mut table = self.table.lock();
        if table.taken.len() >= MAX_CONNECTIONS
            && let Some(other) = table.least_missed()
        {
            self.dismiss(&mut table, other, "crowded");
        }
        let dismissed = CancellationToken::new();
        let key = table.taken.insert(Occupant {
            active: Instant::now(),
            has_asked: false,
            bytes: 0,
            dismissed: dismissed.clone(),
        });
        Arc::new(Seat {
            seats: self.clone(),
            key,
            dismissed,
        })
    }

    fn dismiss(&self, table: &mut Table, key: DefaultKey, reason: &'static str) {
        if let Some(occupant) = table.remove(key) {
            counter!("trimtab_connections_closed_total", "port" => self.port, "reason" => reason)
                .increment(1);
            occupant.dismissed.cancel();
        }
    }
}

impl Seat {
    /// Notes that a request has begun.
    pub fn renew(&self) {
        if let Some(own) = self.seats.table.lock().taken.get_mut(self.key) {
            (own.active, own.has_asked) = (Instant::now(), true);
        }
    }

    /// Sets what this connection keeps in memory. Past the budget, the others that keep most are closed.
    pub fn hold(&self, bytes: usize) {
        let mut table = self.seats.table.lock();
        let Some(own) = table.taken.get_mut(self.key) else {
            return;
        };
        let before = std::mem::replace(&mut own.bytes, bytes);
        table.bytes = table.bytes - before + bytes;
        while table.is_over_budget() {
            let others = table.taken.iter().filter(|(key, _)| *key != self.key);
            let Some((heaviest, _)) = others.max_by_key(|(_, other)| other.bytes) else {
                return;
            };
            self.seats.dismiss(&mut table, heaviest, "memory");
        }
    }

    /// Resolves when the connection has to close.
    pub async fn lost(&self) {
        while let Some(deadline) = self.deadline() {
            if deadline <= Instant::now() {
                let mut table = self.seats.table.lock();
                return self.seats.dismiss(&mut table, self.key, "silent");
            }
            self.dismissed
                .run_until_cancelled(sleep_until(deadline))
                .await;
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let table = self.seats.table.lock();
        table.taken.get(self.key).map(Occupant::deadline)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.table.lock().remove(self.key);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn closed(seats: &[Arc<Seat>]) -> Vec<usize> {
        (0..seats.len())
            .filter(|&index| seats[index].dismissed.is_cancelled())
            .collect()
    }

    #[tokio::test]
    async fn a_silent_connection_has_10_s_for_its_first_request_and_120_s_for_the_next() {
        let port = Seats::new("test");
        // Ages a connection, and gives the seconds that it has left, unless that closes it.
        let left_after = |seat: &Seat, seconds| {
            let active = port.table.lock().taken[seat.key].active;
            port.table.lock().taken[seat.key].active = active - Duration::from_secs(seconds);
            let is_lost = seat.lost().now_or_never().is_some();
            assert_eq!(is_lost, seat.dismissed.is_cancelled());
            Some((seat.deadline()? - active).as_secs())
        };
        let [mute, idle] = [(); 2].map(|()| port.take());
        assert_eq!(left_after(&mute, 10), None);
        idle.renew();
        assert_eq!(left_after(&idle, 90), Some(30));
        idle.renew();
        assert_eq!(left_after(&idle, 0), Some(120));
        assert_eq!(left_after(&idle, 120), None);
    }

    #[test]
    fn the_quietest_connection_makes_way_and_one_that_has_left_is_not_counted() {
        let port = Seats::new("test");
        let mut seats: Vec<_> = (0..MAX_CONNECTIONS).map(|_| port.take()).collect();
        seats.pop();
        seats.push(port.take());
        assert!(closed(&seats).is_empty());
        seats[0].renew();
        seats.push(port.take());
        assert_eq!(closed(&seats), [1]);
    }

    #[test]
    fn bare_connections_push_out_each_other_once_they_are_more_than_a_few() {
        let port = Seats::new("test");
        let mut seats: Vec<_> = (0..MAX_CONNECTIONS).map(|_| port.take()).collect();
        seats.iter().for_each(|seat| seat.renew());
        seats.extend((0..2 * MAX_CONNECTIONS).map(|_| port.take()));
        let (served, bare) = seats.split_at(MAX_CONNECTIONS);
        assert_eq!(closed(served), Vec::from_iter(0..=NEWCOMERS));
        assert_eq!(closed(bare), Vec::from_iter(0..bare.len() - NEWCOMERS - 1));
    }

    #[test]
    fn the_heaviest_other_connection_makes_way_for_a_body_that_is_arriving() {
        let port = Seats::new("test");
        let seats = [(); 4].map(|()| port.take());
        for (seat, mib) in seats.iter().zip([1, 128, 31]) {
            seat.hold(mib << 20);
        }
        assert!(closed(&seats).is_empty());
        seats[3].hold(1);
        assert_eq!(closed(&seats), [1]);
        seats[3].hold(128 << 20);
        assert_eq!(closed(&seats), [1]);
        drop(seats);
        assert_eq!(port.table.lock().bytes, 0);
    }
}
