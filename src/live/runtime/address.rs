//! Where a replica's admin port can be reached. The leader notes this on the Lease.

use std::fmt;
use std::net::SocketAddr;

use crate::cluster::is_object_name;

pub enum AdminAddress {
    /// Reached through the API server's proxy.
    Pod { name: String, port: u16 },
    /// A server that runs outside the cluster, on the machine of whoever asks.
    Local { port: u16 },
}

impl AdminAddress {
    pub fn own(admin: SocketAddr) -> Self {
        let port = admin.port();
        std::env::var("POD_NAME").map_or(Self::Local { port }, |name| Self::Pod { name, port })
    }

    /// Whoever can write the Lease must not be able to send a command to any other host or path.
    pub fn parse(text: &str) -> Option<Self> {
        let (place, port) = text.rsplit_once(':')?;
        let port = port.parse().ok()?;
        match place.strip_prefix("pod/") {
            Some(name) => is_object_name(name).then(|| Self::Pod {
                name: name.to_owned(),
                port,
            }),
            None => (place == "localhost").then_some(Self::Local { port }),
        }
    }
}

impl fmt::Display for AdminAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { name, port } => write!(f, "pod/{name}:{port}"),
            Self::Local { port } => write!(f, "localhost:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_can_only_point_at_a_pod_or_at_this_machine() {
        for text in ["pod/trimtab-0:9090", "localhost:9090"] {
            assert_eq!(AdminAddress::parse(text).unwrap().to_string(), text);
        }
        for text in [
            "elsewhere.invalid:80",
            "pod/../secrets:1",
            "pod/a:b",
            "localhost",
        ] {
            assert!(AdminAddress::parse(text).is_none(), "{text}");
        }
    }
}
