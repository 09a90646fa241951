//! The target's part: create the copy's container from the checkpoint, for the kubelet to adopt.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracing::info;

use super::super::containerd::config::{ContainerConfig, ContainerMetadata, ImageSpec};
use super::super::containerd::{CONTAINER_NAME, Container, CreateRequest, POD_UID};
use super::super::{Progress, hold};
use super::{Agent, Move, Record};
use crate::cluster::Timestamp;
use crate::decide::rebalance::migration::Phase;
use crate::live::runtime::clock::now;
use crate::live::runtime::error::describe;

/// Log collectors read the links in this folder.
const LOG_LINKS: &str = "/var/log/containers";
/// A kubelet that sees a container as created but not yet running starts the next attempt beside it. A container that
/// never runs holds that attempt's name in containerd, so that this fails. The kubelet knows it by this other name.
const PLACEHOLDER: &str = "trimtab-placeholder";
/// By then the kubelet has seen the restored container run, and may need the name for a restart.
const KEEP_PLACEHOLDER: Duration = Duration::from_secs(30);

/// The copy's containers.
#[derive(Default)]
struct Containers {
    /// Only while it runs.
    hold: Option<Container>,
    placeholder: Option<Container>,
    own: Option<Container>,
}

impl Containers {
    async fn of(agent: &Agent, copy: &str) -> Result<Self> {
        let mut found = Self::default();
        for container in agent.containerd.containers_of(copy).await? {
            match container.name() {
                hold::CONTAINER if container.is_running() => found.hold = Some(container),
                hold::CONTAINER => {}
                PLACEHOLDER => found.placeholder = Some(container),
                _ => found.own = Some(container),
            }
        }
        Ok(found)
    }
}

pub async fn step(agent: &Agent, own: &Move, record: &Record) -> Result<()> {
    let (state, copy) = (own.folder.state(), own.copy.lock().clone());
    if record.is_state_lost || record.phase == Phase::RollingBack {
        own.folder.delete_checkpoint()?;
    }
    let Some(copy) = copy.filter(|_| record.phase == Phase::Replacing) else {
        return Ok(());
    };
    if state.copy.as_ref() != Some(&copy) {
        own.folder.update(|it| it.copy = Some(copy.clone()))?;
    }
    let containers = Containers::of(agent, &copy).await?;
    let progress = match (state.progress, &containers.hold, &containers.own) {
        (done @ (Progress::Restored { .. } | Progress::Failed(_)), ..) => done,
        (_, None, None) => return Ok(()),
        (_, hold, found) => {
            let progress = match (hold, found) {
                (Some(hold), None) if containers.placeholder.is_none() => {
                    let restored = restore(agent, own, record, hold).await;
                    restored.unwrap_or_else(|cause| Progress::Failed(describe(&*cause)))
                }
                _ => after_crash(agent, found.as_ref()).await?,
            };
            own.folder.update(|it| it.progress = progress.clone())?;
            progress
        }
    };
    match progress {
        Progress::Restored { at } if now() < Timestamp::from_millis(at) + KEEP_PLACEHOLDER => {
            if let Some(hold) = &containers.hold {
                agent.containerd.stop(&hold.id).await?;
            }
        }
        _ => release(agent, &copy).await?,
    }
    own.folder.delete_checkpoint()
}

/// What an agent that crashed, or a kubelet that stopped waiting, has made of the pod. No restore is tried twice.
async fn after_crash(agent: &Agent, container: Option<&Container>) -> Result<Progress> {
    if let Some(Container { id, .. }) = container {
        let config = agent.containerd.container_config(id).await?;
        if !config.annotations.contains_key("restored") {
            return Ok(Progress::Failed(
                "the pod started before it could be restored".into(),
            ));
        }
        if let started @ 1.. = agent.containerd.status(id).await?.started_at {
            let at = started / 1_000_000;
            return Ok(Progress::Restored { at });
        }
        // This fails while containerd is still starting it.
        agent.containerd.remove(id).await?;
    }
    Ok(Progress::Failed(
        "the target's agent restarted during the restore".into(),
    ))
}

/// Lets the kubelet go on with the pod. It starts the container afresh unless that runs already.
pub async fn release(agent: &Agent, copy: &str) -> Result<()> {
    let containers = Containers::of(agent, copy).await?;
    if let (Some(own), Some(_)) = (&containers.own, &containers.placeholder)
        && agent.containerd.status(&own.id).await?.started_at == 0
    {
        agent.containerd.remove(&own.id).await?;
    }
    if let Some(placeholder) = &containers.placeholder {
        agent.containerd.remove(&placeholder.id).await?;
    }
    match &containers.hold {
        Some(hold) => agent.containerd.stop(&hold.id).await,
        None => Ok(()),
    }
}

async fn restore(agent: &Agent, own: &Move, record: &Record, hold: &Container) -> Result<Progress> {
    let (containerd, archive) = (&agent.containerd, own.folder.archive());
    ensure!(archive.exists(), "the checkpoint is gone");
    let sandbox = containerd.sandbox_config(&hold.sandbox_id).await?;
    let pod = sandbox.metadata.clone().unwrap_or_default();
    let old = own.folder.manifest()?.config;
    let is_same_name = [("name", &pod.name), ("namespace", &pod.namespace)]
        .into_iter()
        .all(|(key, own)| old.labels.get(&format!("io.kubernetes.pod.{key}")) == Some(own));
    ensure!(is_same_name, "that pod is not the copy");

    let beside = containerd.container_config(&hold.id).await?;
    let mut config = for_copy(old, &beside, [&record.plan.pod_uid, &pod.uid]);
    config.image = Some(ImageSpec {
        image: archive.display().to_string(),
        ..config.image.unwrap_or_default()
    });
    let name = config.metadata.clone().unwrap_or_default().name;
    let log = Path::new(&sandbox.log_directory).join(&config.log_path);
    fs::create_dir_all(log.parent().context("the log has no folder")?)?;
    let create = |config| {
        containerd.create(CreateRequest {
            sandbox_id: hold.sandbox_id.clone(),
            config: Some(config),
            sandbox_config: Some(sandbox.clone()),
        })
    };
    info!(migration = own.uid, "restoring");
    create(placeholder(beside, &name)).await?;
    let id = create(config).await?;
    info!(migration = own.uid, "unpacked");
    if let Err(cause) = containerd.start(&id).await {
        // At once, since the kubelet would take its exit for the pod's.
        containerd.remove(&id).await?;
        return Err(cause);
    }
    info!(migration = own.uid, "restored");
    // As in the kubelet, a name that is too long for a link is no reason to fail.
    let link = format!("{}_{}_{name}-{id}.log", pod.name, pod.namespace);
    _ = symlink(log, Path::new(LOG_LINKS).join(link));
    Ok(Progress::Restored { at: now().millis() })
}

fn placeholder(mut hold: ContainerConfig, name: &str) -> ContainerConfig {
    let (name, attempt) = (name.into(), 1);
    hold.metadata = Some(ContainerMetadata { name, attempt });
    hold.labels
        .insert(CONTAINER_NAME.into(), PLACEHOLDER.into());
    hold.log_path.clear();
    hold
}

/// The config that the kubelet would have given the copy's container. It makes a few files only as it starts
/// a container, so those are shared with the one `beside` it.
fn for_copy(
    mut config: ContainerConfig,
    beside: &ContainerConfig,
    [old_uid, new_uid]: [&str; 2],
) -> ContainerConfig {
    for mount in &mut config.mounts {
        let mut shared = beside.mounts.iter();
        mount.host_path = match shared.find(|it| it.container_path == mount.container_path) {
            Some(shared) => shared.host_path.clone(),
            None => mount.host_path.replace(old_uid, new_uid),
        };
    }
    config.labels.insert(POD_UID.into(), new_uid.into());
    let restarts = "io.kubernetes.container.restartCount";
    config.annotations.insert(restarts.into(), "0".into());
    let metadata = config.metadata.get_or_insert_default();
    metadata.attempt = 0;
    config.log_path = format!("{}/0.log", metadata.name);
    config
}
