//! The source's part: freeze the container, send its checkpoint, and then end it or let it go on.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::BytesMut;
use futures::stream;
use reqwest::Method;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::super::agents::send;
use super::super::{Progress, Sent};
use super::folder::Manifest;
use super::routes::CHUNK_BYTES;
use super::{Agent, Move, RETRY_AFTER, Record, size};
use crate::cluster::Timestamp;
use crate::decide::rebalance::migration::{Phase, STALE_AFTER};
use crate::live::runtime::clock::now;
use crate::live::runtime::error::describe;

/// The leader has dropped the plan by then, or is gone.
const MAX_FROZEN: Duration = STALE_AFTER;
/// CRIU can fail on a process that was frozen at a bad moment, and succeed a second later.
const MAX_TRIES: u32 = 3;

pub async fn step(agent: &Agent, own: &Move, record: &Record) -> Result<()> {
    let state = own.folder.state();
    match (record.phase, state.progress) {
        (Phase::Evicting, Progress::Waiting) => {
            own.folder.update(|it| it.progress = Progress::Working)?;
            let sent = timeout(MAX_FROZEN, checkpoint(agent, own, record)).await;
            match sent.unwrap_or_else(|_| Err(anyhow!("it took over {MAX_FROZEN:?}"))) {
                // Tidying up would hold up the container's end, and so it waits for the move's.
                Ok(sent) => own.folder.update(|it| it.progress = Progress::Sent(sent)),
                Err(cause) => give_up(agent, own, describe(&*cause)).await,
            }
        }
        (_, Progress::Working) => give_up(agent, own, "the source's agent restarted".into()).await,
        // The pod may have been evicted just before the container was let go on.
        (Phase::Replacing, Progress::Sent(_) | Progress::Failed(_)) => {
            let container = state.frozen.unwrap_or_default();
            if agent.containerd.is_frozen(&container).await? {
                agent.containerd.kill(&container).await?;
                info!(migration = own.uid, "killed the frozen container");
            }
            let containers = agent.containerd.containers_of(&record.plan.pod_uid).await?;
            if containers.iter().any(|it| it.is_running()) {
                return Ok(());
            }
            let thawed_at = state.thawed_at.map_or(now(), Timestamp::from_millis);
            let lost_work = state
                .thawed_at
                .map_or(0, |_| now().since(thawed_at).as_millis() as u64);
            own.folder
                .update(|it| it.progress = Progress::Ended { lost_work })
        }
        (Phase::RollingBack, Progress::Sent(_)) => thaw(agent, own).await,
        (_, Progress::Sent(_)) => {
            // A liveness probe may have had the frozen container replaced.
            let container = state.frozen.unwrap_or_default();
            if !agent.containerd.is_frozen(&container).await? {
                return give_up(agent, own, "the container has gone on since".into()).await;
            }
            thaw_if_overdue(agent, own).await
        }
        _ => Ok(()),
    }
}

pub async fn thaw_if_overdue(agent: &Agent, own: &Move) -> Result<()> {
    match own.folder.state().progress {
        Progress::Sent(sent)
            if now().since(Timestamp::from_millis(sent.frozen_at)) > MAX_FROZEN =>
        {
            thaw(agent, own).await
        }
        Progress::Working => give_up(agent, own, "the source's agent restarted".into()).await,
        _ => Ok(()),
    }
}

async fn thaw(agent: &Agent, own: &Move) -> Result<()> {
    let state = own.folder.state();
    let Some(container) = &state.frozen else {
        return Ok(());
    };
    agent.containerd.thaw(container).await?;
    if state.thawed_at.is_none() {
        own.folder
            .update(|it| it.thawed_at = Some(now().millis()))?;
    }
    Ok(())
}

async fn give_up(agent: &Agent, own: &Move, cause: String) -> Result<()> {
    thaw(agent, own).await?;
    own.folder
        .update(|it| it.progress = Progress::Failed(cause))?;
    own.folder.delete_checkpoint()?;
    agent.containerd.collect_garbage().await
}

async fn checkpoint(agent: &Agent, own: &Move, record: &Record) -> Result<Sent> {
    let (containerd, archive) = (&agent.containerd, own.folder.archive());
    let containers = containerd.containers_of(&record.plan.pod_uid).await?;
    let container = containers.into_iter().find(|it| it.is_running());
    let id = container.context("the pod has no running container")?.id;
    let expected_bytes = containerd.footprint(&id).await?;
    size::check_limit(expected_bytes).context("its memory and its changed files are too large")?;
    size::reserve_disk(agent, own, expected_bytes)?;
    let manifest = Manifest {
        image: containerd.status(&id).await?.image_ref,
        config: containerd.container_config(&id).await?,
        expected_bytes,
    };
    let target = agent.agents.on(&record.plan.target).await?;
    let put = |part| target.request(Method::PUT, &format!("moves/{}/{part}", own.uid));
    send::<()>(put("manifest").json(&manifest)).await?;

    // The target's pull may have taken long.
    let latest = agent.record(&own.uid).await?;
    ensure!(
        latest.is_some_and(|it| it.phase == Phase::Evicting),
        "the move was called off"
    );
    own.folder.update(|it| it.frozen = Some(id.clone()))?;
    let mut tries = 1;
    let frozen_at = loop {
        let frozen_at = now().millis();
        containerd.freeze(&id).await?;
        info!(migration = own.uid, "frozen");
        match containerd.checkpoint(&id, &archive).await {
            Ok(()) => break frozen_at,
            Err(cause) if tries == MAX_TRIES => return Err(cause),
            Err(_) => tries += 1,
        }
        containerd.thaw(&id).await?;
        sleep(RETRY_AFTER).await;
    };
    let file = tokio::fs::File::open(&archive).await?;
    let bytes = file.metadata().await?.len();
    info!(migration = own.uid, bytes, "saved");
    size::check_limit(bytes)?;

    let began = Instant::now();
    let chunks = stream::try_unfold(file, async |mut file| {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        let read = file.read_buf(&mut chunk).await?;
        std::io::Result::Ok((read > 0).then(|| (http_body::Frame::data(chunk.freeze()), file)))
    });
    let body = reqwest::Body::wrap(http_body_util::StreamBody::new(chunks));
    // With the length, the target cannot take a transfer that was cut short for a whole one.
    send::<()>(put("archive").header("content-length", bytes).body(body)).await?;
    info!(migration = own.uid, "sent");
    Ok(Sent {
        frozen_at,
        bytes,
        transfer: began.elapsed().as_millis() as u64,
    })
}
