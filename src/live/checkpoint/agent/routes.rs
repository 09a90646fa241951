//! What the leader and other agents may ask of an agent.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use futures::TryStreamExt;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::time::{sleep, timeout};

use super::super::{MAX_BYTES, NodeFacts, Progress};
use super::folder::Manifest;
use super::{Agent, Move, POLL_EVERY, size};
use crate::decide::rebalance::migration::Phase;
use crate::live::runtime::error::describe;

pub const CHUNK_BYTES: usize = 1 << 20;
/// The leader's question waits this long for the transfer to end, so that it learns of that at once.
const MAX_HOLD: Duration = Duration::from_secs(1);

type Reply<T> = Result<Json<T>, (StatusCode, String)>;

pub fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/node", get(node))
        .route("/moves/{uid}", post(advance))
        .route("/moves/{uid}/manifest", put(manifest))
        .route("/moves/{uid}/archive", put(archive))
        .with_state(agent)
}

async fn reply<T>(work: impl Future<Output = Result<T>>) -> Reply<T> {
    let refuse = |cause: anyhow::Error| (StatusCode::CONFLICT, describe(&*cause));
    work.await.map(Json).map_err(refuse)
}

async fn node(State(agent): State<Arc<Agent>>) -> Reply<NodeFacts> {
    reply(async {
        let version = agent.containerd.version().await?;
        let cpu = fs::read_to_string("/proc/cpuinfo")?;
        let mut lines = cpu.lines().filter_map(|line| line.split_once(':'));
        let flags = lines.find(|(key, _)| matches!(key.trim(), "flags" | "Features"));
        let flags = flags.unwrap_or_default().1.split_whitespace();
        Ok(NodeFacts {
            runtime: version.runtime_name,
            runtime_version: version.runtime_version,
            criu_error: agent.containerd.criu_error().await,
            architecture: std::env::consts::ARCH.into(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?
                .trim()
                .into(),
            cpu_flags: flags.map(String::from).collect(),
        })
    })
    .await
}

async fn advance(
    State(agent): State<Arc<Agent>>,
    Path(uid): Path<String>,
    Json(copy): Json<Option<String>>,
) -> Reply<Progress> {
    reply(async {
        let (own, record) = agent.admit(&uid).await?;
        // A copy that its kubelet has rejected is followed by another.
        if copy.is_some() {
            *own.copy.lock() = copy;
        }
        if record.plan.source == agent.node && record.phase == Phase::Evicting {
            _ = timeout(MAX_HOLD, until_sent(&own)).await;
        }
        Ok(match own.folder.state().progress {
            Progress::Waiting if own.copy.lock().is_some() => Progress::Working,
            Progress::Waiting if own.folder.archive().exists() => Progress::Received,
            progress => progress,
        })
    })
    .await
}

async fn until_sent(own: &Move) {
    while matches!(
        own.folder.state().progress,
        Progress::Waiting | Progress::Working
    ) {
        sleep(POLL_EVERY).await;
    }
}

async fn arriving(agent: &Arc<Agent>, uid: &str) -> Result<Arc<Move>> {
    let (own, record) = agent.admit(uid).await?;
    ensure!(
        record.plan.target == agent.node && record.phase == Phase::Evicting,
        "no checkpoint is expected here"
    );
    Ok(own)
}

/// This comes before the container is frozen, so the pull is no part of the pause.
async fn manifest(
    State(agent): State<Arc<Agent>>,
    Path(uid): Path<String>,
    Json(manifest): Json<Manifest>,
) -> Reply<()> {
    reply(async {
        let own = arriving(&agent, &uid).await?;
        let pulled = agent.containerd.pull(&manifest.image).await;
        pulled.context("a restore pulls the pod's image without credentials, which fails")?;
        size::reserve_disk(&agent, &own, manifest.expected_bytes)?;
        own.folder.save_manifest(&manifest)
    })
    .await
}

async fn archive(
    State(agent): State<Arc<Agent>>,
    Path(uid): Path<String>,
    body: Body,
) -> Reply<()> {
    reply(async {
        let archive = arriving(&agent, &uid).await?.folder.archive();
        let partial = archive.with_extension("partial");
        let file = tokio::fs::File::create_new(&partial).await?;
        let mut file = BufWriter::with_capacity(CHUNK_BYTES, file);
        let mut chunks =
            Body::new(http_body_util::Limited::new(body, MAX_BYTES as usize)).into_data_stream();
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        Ok(fs::rename(partial, archive)?)
    })
    .await
}
