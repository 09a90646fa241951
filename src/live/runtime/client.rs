//! The client of the API server.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::HttpBody;
use axum::http::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::ClientBuilder;
use tower::util::MapResponseLayer;

use super::object::is_object_name;

/// A client for `KUBECONFIG` or the in-cluster account, whose default namespace is trimtab's own.
pub async fn connect(namespace: Option<String>) -> Result<Client> {
    let mut config = kube::Config::infer()
        .await
        .context("no cluster to talk to: set KUBECONFIG, or run in a pod")?;
    if let Some(namespace) = namespace {
        anyhow::ensure!(
            is_object_name(&namespace),
            "{namespace:?} is not the name of a namespace"
        );
        config.default_namespace = namespace;
    }
    // A write that is retried for minutes would act on a stale decision.
    config.default_retry = false;
    config.read_timeout = Some(super::reconnect::READ_TIMEOUT);
    config.reset_reader_on_write = true;
    let lossy = MapResponseLayer::new(|reply: Response<_>| reply.map(as_utf8));
    Ok(ClientBuilder::try_from(config)?.with_layer(&lossy).build())
}

/// Replaces invalid UTF-8, which the API server keeps in raw fields and which would fail a whole list.
fn as_utf8<B: HttpBody<Data = Bytes>>(body: B) -> impl HttpBody<Data = Bytes, Error = B::Error> {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    body.map_frame(move |frame| {
        frame.map_data(|bytes| {
            let capacity = decoder.max_utf8_buffer_length(bytes.len());
            let mut text = String::with_capacity(capacity.unwrap_or_default());
            _ = decoder.decode_to_string(&bytes, &mut text, false);
            Bytes::from(text)
        })
    })
}

/// Bounds a few calls to the API server, whose client would wait for minutes.
pub async fn within_deadline<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(10), calls)
        .await
        .context("no answer within 10 s")?
}
