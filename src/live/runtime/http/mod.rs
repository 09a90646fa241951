//! A listening port that no client can hold for long, or fill.
//!
//! axum-server accepts, serves and drains the connections. `connection_limit` bounds their number, memory
//! and idle time, and `body` bounds each request.

mod acceptor;
mod body;
mod connection_limit;
mod socket;

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::middleware::from_fn;
use axum_server::Handle;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tower::service_fn;
use tracing::error;

use self::acceptor::{LimitAcceptor, track_request};
pub use self::body::{BodyError, check_pod_size, read_body, truncate_error};
use self::connection_limit::ConnectionLimit;
pub use self::socket::listen;
use super::log::RateLimitedLog;
use super::tls::{Tls, TlsFiles};

/// This is also the most that a connection buffers outside a body.
const MAX_HEAD_BYTES: usize = 64 << 10;

pub struct Port {
    name: &'static str,
    /// The listener is not yet tied to a runtime, so any runtime can serve it.
    listener: std::net::TcpListener,
    tls: Option<Tls>,
}

impl Port {
    /// `section` is the port's section of the config, which names it in errors and metrics.
    pub fn open(section: &'static str, address: SocketAddr, tls: Option<TlsFiles>) -> Result<Self> {
        let tls = tls.map(Tls::load).transpose().context(section)?;
        let listener = listen(address)
            .with_context(|| format!("{section}.listen: cannot listen on {address}"))?;
        // Under the common soft limit of 1,024, full ports would leave no file descriptor for API calls.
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
        let name = self.name;
        if let Err(cause) = self.try_serve(routes, draining).await {
            error!(port = name, %cause, "a listener failed");
        }
    }

    async fn try_serve(self, routes: Router, draining: CancellationToken) -> std::io::Result<()> {
        let name = self.name;
        let handle = ShutdownOnDrop(Handle::new());
        let limit = ConnectionLimit::new(name);
        let log = Mutex::new(RateLimitedLog::default());
        let mut server = axum_server::from_tcp(self.listener)?
            // HTTP/1 carries one request at a time, so the connection limit bounds the requests too.
            .http1_only()
            .handle(handle.0.clone())
            .acceptor(LimitAcceptor(limit.clone()))
            .accept_error_handler(move |client, cause| {
                // A failed handshake concerns only its client.
                if client.is_none() {
                    log.lock()
                        .warn(format!("the {name} port cannot accept: {cause}"));
                }
            });
        server.http_builder().http1().max_buf_size(MAX_HEAD_BYTES);

        let routes = routes.layer(from_fn(track_request));
        let make_service = service_fn(move |_: SocketAddr| {
            let routes = routes.clone();
            async move {
                // In a flood, each new connection gets to run before the next can close it.
                tokio::task::yield_now().await;
                Ok::<_, Infallible>(routes)
            }
        });
        let tls = self.tls.as_ref().map(Tls::acceptor);
        let serving = async {
            match tls {
                Some(tls) => {
                    server
                        .map(|tcp| tls.acceptor(tcp))
                        .serve(make_service)
                        .await
                }
                None => server.serve(make_service).await,
            }
        };
        let drain = async {
            draining.cancelled().await;
            handle.0.graceful_shutdown(None);
        };
        let reload = OptionFuture::from(self.tls.map(Tls::follow_files));
        tokio::select! {
            result = serving => result,
            _ = futures::future::join3(limit.enforce_timeouts(), drain, reload) => Ok(()),
        }
    }
}

/// axum-server detaches its connections, which would otherwise outlive a port whose task is aborted.
struct ShutdownOnDrop(Handle<SocketAddr>);

impl Drop for ShutdownOnDrop {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}
