//! Throttles the admin port. Anyone may call it, and its answers cost CPU that the scheduler's calls need.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::error_handling::HandleErrorLayer;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{BoxError, Router};
use tokio::sync::{Mutex, oneshot};
use tower::ServiceBuilder;
use tower::limit::GlobalConcurrencyLimitLayer;

const MAX_QUEUE: usize = 16;
/// After each request, the next one waits this many times as long as it took.
const COOLDOWN_FACTOR: u32 = 10;
const MAX_COOLDOWN: Duration = Duration::from_secs(2);

/// Gives all of `routes` one queue, and sheds the requests that do not fit in it.
pub fn throttle<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
    let shed = |_: BoxError| async { (StatusCode::TOO_MANY_REQUESTS, "too many requests are waiting") };
    routes.route_layer(
        ServiceBuilder::new()
            .layer(HandleErrorLayer::new(shed))
            .load_shed()
            .layer(GlobalConcurrencyLimitLayer::new(MAX_QUEUE))
            .layer(from_fn_with_state(Arc::new(Mutex::new(())), with_cooldown)),
    )
}

/// Runs one request at a time, with a cooldown after each.
///
/// This is our own, because it bounds the share of CPU time. tower's rate limit counts requests, whatever
/// they cost.
async fn with_cooldown(
    State(running): State<Arc<Mutex<()>>>,
    request: Request,
    next: Next,
) -> Result<Response, (StatusCode, String)> {
    let guard = running.lock_owned().await;
    let (sender, response) = oneshot::channel();
    // The request has a task of its own, so a client that disconnects does not release the lock early.
    tokio::spawn(async move {
        let started = Instant::now();
        let _ = sender.send(next.run(request).await);
        tokio::time::sleep(MAX_COOLDOWN.min(COOLDOWN_FACTOR * started.elapsed())).await;
        drop(guard);
    });
    response
        .await
        .map_err(|cause| (StatusCode::TOO_MANY_REQUESTS, cause.to_string()))
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::routing::get;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn requests_past_the_queue_are_refused_whichever_route_they_take() {
        let routes = Router::new()
            .route("/0", get(async || ()))
            .route("/1", get(async || ()));
        let routes = throttle(routes);
        let call = async |index: usize| {
            let request = Request::get(format!("/{}", index % 2)).body(Body::empty());
            let response = routes.clone().oneshot(request.unwrap()).await;
            response.unwrap().status().as_u16()
        };
        let statuses = futures::future::join_all((0..20).map(call)).await;
        assert_eq!(statuses, [vec![200; MAX_QUEUE], vec![429; 4]].concat());
        assert_eq!(call(0).await, 200);
    }
}
