//! What one request may send, and how long it may take.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::StatusCode;
use futures::TryStreamExt;

use super::seats::Seat;

const BODY_WITHIN: Duration = Duration::from_secs(10);
/// The API server's own limit on an object is 3 MiB.
const MAX_POD_BYTES: usize = 4 << 20;
/// Parsed as a container, the three bytes of `{},` take some two thousand.
const MAX_OBJECTS_IN_POD: usize = 20_000;
const MAX_ERROR_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error("the body is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the body did not arrive within {BODY_WITHIN:?}")]
    TooSlow,
    #[error("cannot read the body: {0}")]
    Broken(#[from] axum::Error),
}

impl Unread {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

/// Only bytes that have arrived count against the port, so announcing a large body takes nothing from others.
pub async fn read_body(request: Request, limit: usize) -> Result<Vec<u8>, Unread> {
    if request.body().size_hint().lower() > limit as u64 {
        return Err(Unread::TooLarge(limit));
    }
    let seat = request.extensions().get::<Arc<Seat>>().cloned();
    let mut chunks = request.into_body().into_data_stream();
    let reading = async {
        let mut body = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            if body.len() + chunk.len() > limit {
                return Err(Unread::TooLarge(limit));
            }
            body.extend_from_slice(&chunk);
            if let Some(seat) = &seat {
                seat.hold(body.len());
            }
        }
        Ok(body)
    };
    tokio::time::timeout(BODY_WITHIN, reading)
        .await
        .unwrap_or(Err(Unread::TooSlow))
}

/// Refuses JSON that could take far more memory as a `Pod` than as text. Braces in strings count too.
pub fn check_pod_bulk(json: &[u8]) -> anyhow::Result<()> {
    let objects = || memchr::memchr_iter(b'{', json).count();
    // An object takes two bytes or more, which spares the usual request the count.
    ensure!(
        json.len() <= 2 * MAX_OBJECTS_IN_POD
            || (json.len() <= MAX_POD_BYTES && objects() <= MAX_OBJECTS_IN_POD),
        "the Pod is over the limit of {} MiB or {MAX_OBJECTS_IN_POD} JSON objects",
        MAX_POD_BYTES >> 20
    );
    Ok(())
}

/// A parser's error can quote all of its input.
pub fn abridged(error: String) -> String {
    error[..error.floor_char_boundary(MAX_ERROR_BYTES)].to_owned()
}
