//! The size limits and the timeout of a request body.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::BoxError;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::StatusCode;
use futures::TryStreamExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower_http::timeout::{DeadlineBody, TimeoutError};

use super::connection_limit::Permit;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server's own limit on an object is 3 MiB.
const MAX_POD_BYTES: usize = 4 << 20;
/// Parsed as a container, the three bytes of `{},` take about 2 kB.
const MAX_OBJECTS_IN_POD: usize = 20_000;
const MAX_ERROR_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the body did not arrive within {BODY_TIMEOUT:?}")]
    TimedOut,
    #[error("cannot read the body: {0}")]
    Broken(#[source] BoxError),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

/// Reads a body within `limit` and the timeout.
///
/// This is not tower-http's `RequestBodyLimitLayer`, which would send its own 413. The extender has to
/// count a refusal, and to answer it in JSON.
pub async fn read_body(request: Request, limit: usize) -> Result<Vec<u8>, BodyError> {
    if request.body().size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge(limit));
    }
    let classify = |cause: BoxError| {
        if cause.is::<LengthLimitError>() {
            BodyError::TooLarge(limit)
        } else if cause.is::<TimeoutError>() {
            BodyError::TimedOut
        } else {
            BodyError::Broken(cause)
        }
    };
    let permit = request.extensions().get::<Arc<Permit>>().cloned();
    let limited = Limited::new(request.into_body(), limit);
    let mut chunks = pin!(DeadlineBody::new(BODY_TIMEOUT, limited).into_data_stream());
    let mut body = Vec::new();
    while let Some(chunk) = chunks.try_next().await.map_err(classify)? {
        body.extend_from_slice(&chunk);
        // Only bytes that have arrived count, so announcing a large body closes no other connection.
        if let Some(permit) = &permit {
            permit.set_buffered(body.len());
        }
    }
    Ok(body)
}

/// Refuses JSON that could take far more memory as a `Pod` than as text. Braces in strings count too.
pub fn check_pod_size(json: &[u8]) -> anyhow::Result<()> {
    let objects = || memchr::memchr_iter(b'{', json).count();
    // An object takes two bytes or more, so a small request needs no count.
    ensure!(
        json.len() <= 2 * MAX_OBJECTS_IN_POD
            || (json.len() <= MAX_POD_BYTES && objects() <= MAX_OBJECTS_IN_POD),
        "the Pod is over the limit of {} MiB or {MAX_OBJECTS_IN_POD} JSON objects",
        MAX_POD_BYTES >> 20
    );
    Ok(())
}

/// Truncates a parser's error, which can quote all of its input.
pub fn truncate_error(error: String) -> String {
    error[..error.floor_char_boundary(MAX_ERROR_BYTES)].to_owned()
}
