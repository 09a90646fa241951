//! Unary gRPC calls on a Unix socket.

use std::path::Path;

use anyhow::{Context, Result, bail};
use axum::http::{HeaderMap, Request};
use bytes::{BufMut, BytesMut};
use prost::Message;
use tokio::net::UnixStream;

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// `method` is as `package.Service/Method`.
pub async fn call<Reply: Message + Default>(
    socket: &Path,
    method: &str,
    request: impl Message,
) -> Result<Reply> {
    let stream = UnixStream::connect(socket).await;
    let stream = stream.with_context(|| format!("cannot reach {}", socket.display()))?;
    let (mut client, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let head = Request::post(format!("http://localhost/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("containerd-namespace", "k8s.io");
    let (response, mut body) = client.send_request(head.body(())?, false)?;
    let mut frame = BytesMut::new();
    frame.put_u8(0);
    frame.put_u32(request.encoded_len().try_into()?);
    request.encode(&mut frame)?;
    body.send_data(frame.freeze(), true)?;

    let (head, mut body) = response.await?.into_parts();
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        reply.extend(chunk);
    }
    // A failure may come without a body, and then its status is in the head.
    check_status(&body.trailers().await?.unwrap_or(head.headers))?;
    Ok(Reply::decode(
        reply.get(PREFIX_BYTES..).unwrap_or_default(),
    )?)
}

fn check_status(trailers: &HeaderMap) -> Result<()> {
    let field = |name| trailers.get(name).map_or(&[][..], |it| it.as_bytes());
    if field("grpc-status") != b"0" {
        let message = percent_encoding::percent_decode(field("grpc-message"));
        bail!("{}", message.decode_utf8_lossy());
    }
    Ok(())
}
