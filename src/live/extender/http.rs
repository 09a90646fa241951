//! Routes, limits, and how a failure reaches the scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use metrics::{counter, gauge, histogram};
use tracing::warn;

use super::Extender;
use super::protocol::Outcome;
use crate::live::state::now;

/// Room for 5,000 whole nodes of 26 KiB each.
const LARGEST_BODY: usize = 128 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Verb {
    Filter,
    Prioritize,
    Bind,
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Prioritize => "prioritize",
            Self::Bind => "bind",
        }
    }
}

pub(super) enum Refusal {
    TooLarge,
    /// No scheduler would have sent this.
    Malformed(anyhow::Error),
    /// Well-formed, but it cannot be done.
    Failed(anyhow::Error),
}

impl Extender {
    pub fn routes(self: Arc<Self>) -> Router {
        let route = |router: Router<Arc<Self>>, verb: Verb| {
            router.route(
                &format!("/{}", verb.name()),
                post(move |State(extender), request| handle(extender, verb, request)),
            )
        };
        let router = [Verb::Filter, Verb::Prioritize, Verb::Bind]
            .into_iter()
            .fold(Router::new(), route);
        router
            .layer(DefaultBodyLimit::max(LARGEST_BODY))
            .with_state(self)
    }
}

async fn handle(extender: Arc<Extender>, verb: Verb, request: Request) -> Response {
    let started = Instant::now();
    gauge!("trimtab_last_call_timestamp_seconds").set(now().millis() as f64 / 1000.0);
    let answer = async {
        let body = read_body(request).await?;
        match verb {
            Verb::Filter => extender.filter(&body),
            Verb::Prioritize => extender.prioritize(&body),
            Verb::Bind => extender.bind(&body).await,
        }
    };
    let (outcome, response) = match answer.await {
        Ok(json) => (
            "ok",
            ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        ),
        Err(refusal) => refuse(verb, refusal),
    };
    counter!("trimtab_extender_requests_total", "verb" => verb.name(), "outcome" => outcome)
        .increment(1);
    histogram!("trimtab_extender_request_duration_seconds", "verb" => verb.name())
        .record(started.elapsed());
    response
}

async fn read_body(request: Request) -> Result<Bytes, Refusal> {
    if request.body().size_hint().lower() > LARGEST_BODY as u64 {
        return Err(Refusal::TooLarge);
    }
    match tokio::time::timeout(BODY_DEADLINE, Bytes::from_request(request, &())).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(rejection)) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            Err(Refusal::TooLarge)
        }
        Ok(Err(rejection)) => Err(Refusal::Malformed(rejection.into())),
        Err(_) => Err(Refusal::Malformed(anyhow::anyhow!(
            "the body did not arrive within {BODY_DEADLINE:?}"
        ))),
    }
}

fn refuse(verb: Verb, refusal: Refusal) -> (&'static str, Response) {
    let (outcome, status, error) = match (refusal, verb) {
        (Refusal::TooLarge, _) => {
            let advice = "set nodeCacheCapable: true so that the scheduler sends only names";
            (
                "too_large",
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "the body is over the limit of {} MiB; {advice}",
                    LARGEST_BODY >> 20
                ),
            )
        }
        (Refusal::Malformed(cause), _) => {
            ("malformed", StatusCode::BAD_REQUEST, format!("{cause:#}"))
        }
        // The scheduler only reads the body of a 200, but prioritize's has no place for an error.
        (Refusal::Failed(cause), Verb::Prioritize) => {
            ("failed", StatusCode::BAD_REQUEST, format!("{cause:#}"))
        }
        (Refusal::Failed(cause), _) => ("failed", StatusCode::OK, format!("{cause:#}")),
    };
    warn!(verb = verb.name(), cause = error, "refused a request");
    (outcome, (status, Json(Outcome { error })).into_response())
}
