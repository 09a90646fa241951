//! A listening port that no client can hold for long, or fill.
//!
//! `seats` bounds its connections and their memory, and `body` what one request may send.

mod body;
mod seats;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::HttpBody;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::{Extension, Router};
use axum_server::accept::Accept;
use axum_server::tls_rustls::RustlsAcceptor;
use futures::future::OptionFuture;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower::Layer;
use tracing::error;

pub use self::body::{Unread, abridged, check_pod_bulk, read_body};
use self::seats::{Seat, Seats};
use super::log::RateLimitedLog;
use super::tls::Tls;
use super::tls::TlsFiles;

/// Also the most that a connection buffers outside a body.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A caller that finds this queue full tries again only after a second, which is all the time that the scheduler gives.
const BACKLOG: u32 = 1024;
/// A listener that is out of descriptors fails at once, again and again.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

pub struct Port {
    name: &'static str,
    /// Not yet tied to a runtime, so that any can serve it.
    listener: std::net::TcpListener,
    tls: Option<Tls>,
}

impl Port {
    /// `section` is the config's, for errors and metrics.
    pub fn open(section: &'static str, address: SocketAddr, tls: Option<TlsFiles>) -> Result<Self> {
        let tls = tls.map(Tls::load).transpose().context(section)?;
        let listener = listen(address)
            .with_context(|| format!("{section}.listen: cannot listen on {address}"))?;
        // A soft limit of 1,024 is common, and full ports would leave none for the API server.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        let _ = setrlimit(Resource::Nofile, descriptors);
        Ok(Self {
            name: section,
            listener,
            tls,
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Returns once `draining` is cancelled and the requests in progress are answered.
    pub async fn serve(self, routes: Router, draining: CancellationToken) {
        let Self {
            name,
            listener,
            tls,
        } = self;
        let listener = match TcpListener::from_std(listener) {
            Ok(listener) => listener,
            Err(cause) => return error!(port = name, %cause, "a listener failed"),
        };
        let host = Host {
            routes: routes.layer(from_fn(keep_seat)),
            tls: tls.as_ref().map(Tls::acceptor),
            draining: draining.clone(),
        };
        let (seats, mut connections) = (Seats::new(name), JoinSet::new());
        let accepting = async {
            let mut log = RateLimitedLog::default();
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        _ = connections.spawn(host.clone().attend(stream, seats.take()))
                    }
                    Err(cause) => {
                        log.warn(format!("the {name} port cannot accept: {cause}"));
                        tokio::time::sleep(AFTER_FAILED_ACCEPT).await;
                    }
                }
                while connections.try_join_next().is_some() {}
                // In a flood, each newcomer gets its turn before the next can push it out.
                tokio::task::yield_now().await;
            }
        };
        let reloading = OptionFuture::from(tls.map(Tls::follow_files));
        draining
            .run_until_cancelled(futures::future::join(accepting, reloading))
            .await;
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}

fn listen(address: SocketAddr) -> std::io::Result<std::net::TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}

/// What every connection of a port needs.
#[derive(Clone)]
struct Host {
    routes: Router,
    tls: Option<RustlsAcceptor>,
    draining: CancellationToken,
}

impl Host {
    /// A connection that breaks concerns only its client, so nothing is reported.
    async fn attend(self, stream: TcpStream, seat: Arc<Seat>) {
        let _ = stream.set_nodelay(true);
        let attending = async {
            let Some(tls) = &self.tls else {
                return self.converse(stream, &seat).await;
            };
            let handshake = self.draining.run_until_cancelled(tls.accept(stream, ()));
            if let Some(Ok((stream, _))) = handshake.await {
                self.converse(stream, &seat).await;
            }
        };
        tokio::select! {
            () = attending => {}
            () = seat.lost() => {}
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        seat: &Arc<Seat>,
    ) {
        // One request at a time, so the limit on connections is the limit on requests too.
        let mut http = Builder::new(TokioExecutor::new()).http1_only();
        http.http1().max_buf_size(MAX_HEAD_BYTES);
        let service = TowerToHyperService::new(Extension(seat.clone()).layer(self.routes.clone()));
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = self.draining.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}

async fn keep_seat(
    Extension(seat): Extension<Arc<Seat>>,
    request: Request,
    next: Next,
) -> Response {
    seat.renew();
    let response = next.run(request).await;
    // The client may never read it.
    seat.hold(response.body().size_hint().lower() as usize);
    response
}
