//! The client of the API server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::body::HttpBody;
use axum::http::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::ClientBuilder;
use tower::util::MapResponseLayer;

use super::kubeconfig;
use crate::cluster::is_object_name;

/// What kubectl's flags of the same names choose.
#[derive(Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

impl Target {
    /// Whether the user has named a cluster, for which no other may stand in.
    pub fn is_explicit(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }
}

/// A client for the kubeconfig or the in-cluster account, whose default namespace is trimtab's own.
pub async fn connect(target: Target) -> Result<Client> {
    let mut config = match kubeconfig::load(target.kubeconfig.as_deref(), target.context.as_deref())
    {
        Ok(config) => config,
        Err(cause) if target.is_explicit() => return Err(cause),
        // A pod reaches its API server directly, even if it has a proxy for S3 or Prometheus.
        Err(cause) => kube::Config::incluster().map_err(|in_pod| {
            anyhow!("no cluster to talk to: set KUBECONFIG ({cause:#}), or run in a pod ({in_pod})")
        })?,
    };
    config.apply_debug_overrides();
    if let Some(namespace) = target.namespace {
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
