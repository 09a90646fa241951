//! A relay on loopback that a test can cut, mend or plug in elsewhere.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::Sandbox;
use super::background::Background;

pub struct TcpProxy {
    addr: SocketAddr,
    far_end: watch::Sender<SocketAddr>,
    is_cut: watch::Sender<bool>,
    background: Background,
}

impl TcpProxy {
    pub async fn to(far_end: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await?
            .into_std()?;
        let cable = Self {
            addr: listener.local_addr()?,
            far_end: watch::Sender::new(far_end),
            is_cut: watch::Sender::new(false),
            background: Background::start()?,
        };
        let (far_end, is_cut) = (cable.far_end.subscribe(), cable.is_cut.clone());
        cable.background.spawn("a cable", async move {
            let listener = TcpListener::from_std(listener)?;
            loop {
                let (near, _) = listener.accept().await?;
                tokio::spawn(relay(near, *far_end.borrow(), is_cut.subscribe()));
            }
        });
        Ok(cable)
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Keeps connections open and passes nothing on, as a lost network does.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    /// Closes every connection, and relays new ones.
    pub fn reset(&self) {
        self.is_cut.send_replace(false);
    }

    /// Only new connections go there, as with a Service whose endpoints change.
    pub fn plug_into(&self, far_end: SocketAddr) {
        self.far_end.send_replace(far_end);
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
    /// A cable to the API server, and a copy of a kubeconfig that goes through it.
    pub async fn through_a_cable(&self, kubeconfig: &Path) -> Result<(TcpProxy, PathBuf)> {
        let cable = TcpProxy::to(self.api_addr()).await?;
        let copy = self.edit_kubeconfig(kubeconfig, |kubeconfig| {
            kubeconfig["clusters"][0]["cluster"]["server"] =
                format!("https://{}", cable.addr()).into();
        })?;
        Ok((cable, copy))
    }
}
