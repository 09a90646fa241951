//! A TCP proxy on loopback that a test can partition, reset or redirect.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Sandbox;
use super::background::Background;

pub struct TcpProxy {
    addr: SocketAddr,
    upstream: watch::Sender<SocketAddr>,
    is_cut: watch::Sender<bool>,
    background: Background,
}

impl TcpProxy {
    pub async fn to(upstream: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await?
            .into_std()?;
        let proxy = Self {
            addr: listener.local_addr()?,
            upstream: watch::Sender::new(upstream),
            is_cut: watch::Sender::new(false),
            background: Background::start()?,
        };
        let (upstream, is_cut) = (proxy.upstream.subscribe(), proxy.is_cut.clone());
        proxy.background.spawn("a TCP proxy", async move {
            let listener = TcpListener::from_std(listener)?;
            loop {
                let (near, _) = listener.accept().await?;
                tokio::spawn(relay(near, *upstream.borrow(), is_cut.subscribe()));
            }
        });
        Ok(proxy)
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Keeps connections open but forwards nothing, as in a network partition.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    /// Closes every connection, and relays new ones.
    pub fn reset(&self) {
        self.is_cut.send_replace(false);
    }

    /// Redirects new connections only, like a Service whose endpoints change.
    pub fn plug_into(&self, upstream: SocketAddr) {
        self.upstream.send_replace(upstream);
    }
}

async fn relay(
    mut near: TcpStream,
    far: SocketAddr,
    mut is_cut: watch::Receiver<bool>,
) -> Result<()> {
    let mut far = TcpStream::connect(far).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    if !*is_cut.borrow() {
        tokio::select! {
            biased;
            _ = is_cut.changed() => {}
            _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return Ok(()),
        }
    }
    is_cut.wait_for(|is_cut| !is_cut).await?;
    Ok(())
}

impl Sandbox {
    /// A TCP proxy to the API server, and a copy of a kubeconfig that connects through it.
    pub async fn through_a_cable(&self, kubeconfig: &Path) -> Result<(TcpProxy, PathBuf)> {
        let proxy = TcpProxy::to(self.api_addr()).await?;
        let copy = self.edit_kubeconfig(kubeconfig, |kubeconfig| {
            kubeconfig["clusters"][0]["cluster"]["server"] =
                format!("https://{}", proxy.addr()).into();
        })?;
        Ok((proxy, copy))
    }
}
