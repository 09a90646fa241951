//! Loopback ports for programs that bind them later.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ephemeral ports, which any outgoing connection could take in the meantime.
const PORTS: Range<u32> = 11_000..16_000;

/// A port that no other sandbox on this machine picks while this value lives.
pub struct Port {
    addr: SocketAddr,
    /// An abstract socket is a machine-wide lock that ends with its process and leaves no file.
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        // Ports are not reused at once, so that a stopped server's clients do not reach a new
        // server.
        static ATTEMPTS: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id().wrapping_mul(97);
        PORTS
            .map(|_| first.wrapping_add(ATTEMPTS.fetch_add(1, Ordering::Relaxed)))
            .map(|offset| PORTS.start + offset % (PORTS.end - PORTS.start))
            .find_map(|number| Self::claim(number).ok())
            .with_context(|| format!("no free loopback port in {PORTS:?}"))
    }

    fn claim(number: u32) -> Result<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("trimtab-sandbox-port-{number}"))?;
        let claim = UnixDatagram::bind_addr(&name)?;
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, u16::try_from(number)?));
        // The probe never listens, so a copy held by a forked child blocks nobody.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(addr)?;
        Ok(Self {
            addr,
            _claim: claim,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}
