//! Applies the connection limit to axum-server's connections.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::Extension;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::middleware::{AddExtension, Next};
use axum::response::Response;
use axum_server::ConnectionShutdown;
use axum_server::accept::Accept;
use tokio::io::{AsyncRead, Join, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tower::Layer;

use super::connection_limit::{ConnectionLimit, Permit};

/// Gives each connection a permit, before any TLS handshake.
#[derive(Clone)]
pub struct LimitAcceptor(pub Arc<ConnectionLimit>);

impl<S> Accept<TcpStream, S> for LimitAcceptor {
    type Stream = Join<ClosableReader, OwnedWriteHalf>;
    type Service = AddExtension<S, Arc<Permit>>;
    type Future = Ready<io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let _ = stream.set_nodelay(true);
        let permit = self.0.admit();
        let service = Extension(permit.clone()).layer(service);
        let (socket, writer) = stream.into_split();
        let reader = ClosableReader { socket, permit };
        ready(Ok((tokio::io::join(reader, writer), service)))
    }
}

/// Fails once the limit has closed the connection. axum-server's own handle to close one arrives only
/// with the first request.
pub struct ClosableReader {
    socket: OwnedReadHalf,
    permit: Arc<Permit>,
}

impl AsyncRead for ClosableReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.permit.poll_closed(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

pub async fn track_request(
    Extension(permit): Extension<Arc<Permit>>,
    Extension(shutdown): Extension<ConnectionShutdown>,
    request: Request,
    next: Next,
) -> Response {
    permit.begin_request(move || shutdown.shutdown());
    let response = next.run(request).await;
    // The response counts as buffered, because the client may never read it.
    permit.set_buffered(response.body().size_hint().lower() as usize);
    response
}
