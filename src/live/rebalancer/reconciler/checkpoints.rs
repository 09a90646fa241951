//! The leader's side of Checkpoint: it asks the two agents for their parts, and puts their answers in the status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;

use super::environment::NewPod;
use super::last_look;
use super::messages::UNCONFIRMED;
use crate::cluster::Timestamp;
use crate::live::api::pod_migration::{Checkpoint, CheckpointState, Plan, PodMigration};
use crate::live::checkpoint::{Agents, Progress, Settings, hold, preflight};
use crate::live::index::cluster::SharedCluster;
use crate::live::rebalancer::actuator::Answer;
use crate::live::rebalancer::successor;
use crate::live::runtime::clock::micro_time;
use crate::live::runtime::error::describe;
use crate::live::runtime::object::text;

/// A smaller checkpoint's time is mostly overhead, and says nothing of the rate.
const MIN_TELLING_BYTES: i64 = 32 << 20;

#[derive(Clone)]
pub struct Checkpoints {
    agents: Agents,
    client: Client,
    cluster: SharedCluster,
    /// By migration.
    copies: Arc<Mutex<BTreeMap<String, KnownCopy>>>,
}

#[derive(Clone)]
struct KnownCopy {
    /// Only if this leader has created it, since any user could make a pod of its name.
    uid: Option<String>,
    since: Instant,
    /// When the target's agent last answered, or else `since`.
    last_answer: Instant,
}

impl KnownCopy {
    fn new(uid: Option<String>) -> Self {
        let since = Instant::now();
        Self {
            uid,
            since,
            last_answer: since,
        }
    }
}

impl Checkpoints {
    pub fn new(settings: Settings, client: Client, cluster: SharedCluster) -> Self {
        Self {
            agents: Agents::new(settings, client.clone()),
            client,
            cluster,
            copies: Arc::default(),
        }
    }

    /// Gives the saved copy with its init container, if the pod can be restored on the target.
    pub async fn preflight(&self, pod: &Pod, plan: &Plan, saved: &str) -> Result<Answer<String>> {
        let memory = {
            let cluster = self.cluster.lock();
            let reading = cluster
                .pod_id(&plan.pod())
                .and_then(|it| cluster.pod(it).reading());
            reading.map_or(0.0, |it| it.usage.memory)
        };
        if let Some(why) = preflight::pod_obstacle(pod, memory) {
            return Ok(Answer::Refused(format!(
                "it cannot be restored, since {why}"
            )));
        }
        let ask = async |node: &str| {
            let agent = self.agents.on(node).await?;
            let facts = agent
                .node_facts()
                .await
                .map_err(|it| it.context(node.to_owned()))?;
            anyhow::Ok((facts, agent.image))
        };
        let ((source, _), (target, image)) =
            match tokio::try_join!(ask(&plan.source), ask(&plan.target)) {
                Ok(both) => both,
                Err(cause) => return Ok(Answer::Refused(describe(&*cause))),
            };
        if let Some(why) =
            preflight::node_obstacle([(&plan.source, &source), (&plan.target, &target)])
        {
            return Ok(Answer::Refused(why));
        }
        let mut copy: DynamicObject = serde_json::from_str(saved)?;
        hold::add(&mut copy.data["spec"], &image);
        let admitted = successor::dry_run_copy(&self.client, &copy).await?;
        let saved = serde_json::to_string(&copy)?;
        Ok(match admitted {
            // A webhook may add to the copy what the pod did not have.
            Answer::Done(admitted) => match preflight::pod_obstacle(&admitted, memory) {
                Some(why) => {
                    Answer::Refused(format!("its copy could not be restored, since {why}"))
                }
                None => Answer::Done(saved),
            },
            Answer::Refused(why) => Answer::Refused(why),
        })
    }

    /// Has the source send the checkpoint. An error leaves it open how far it has come.
    pub async fn send(&self, migration: &PodMigration, plan: &Plan) -> Result<Answer<Checkpoint>> {
        let progress = self.advance(&plan.source, migration).await?;
        if let Progress::Sent(_) = progress
            && let Some(why) = self.obstacle_on_target(migration, plan).await?
        {
            return Ok(Answer::Refused(why));
        }
        Ok(match progress {
            Progress::Sent(sent) => Answer::Done(Checkpoint {
                state: CheckpointState::Transferred,
                frozen: Some(micro_time(Timestamp::from_millis(sent.frozen_at))),
                size_bytes: Some(sent.bytes as i64),
                transfer_millis: Some(sent.transfer as i64),
                ..Checkpoint::default()
            }),
            Progress::Failed(why) => Answer::Refused(why),
            _ => Answer::Done(Checkpoint::default()),
        })
    }

    /// The pod's memory can be restored nowhere else, and giving up costs nothing until the pod is evicted.
    async fn obstacle_on_target(
        &self,
        migration: &PodMigration,
        plan: &Plan,
    ) -> Result<Option<String>> {
        let (progress, unavailable) = tokio::join!(
            self.advance(&plan.target, migration),
            last_look::check_nodes(&self.client, plan)
        );
        let progress = match progress {
            Ok(progress) => progress,
            Err(cause) => return Ok(Some(format!("{}: {}", plan.target, describe(&*cause)))),
        };
        if progress != Progress::Received {
            return Ok(Some(format!(
                "{} no longer has the checkpoint",
                plan.target
            )));
        }
        let refusal = unavailable?.or_else(|| last_look::check_fit(&self.cluster, plan).err());
        Ok(refusal.map(|it| format!("its copy could not go to {}: {it}", plan.target)))
    }

    /// Tells the target at once, since a new leader would not know which pod it is.
    pub async fn note_copy(&self, migration: &PodMigration, plan: &Plan, copy: &DynamicObject) {
        let key = text(&migration.metadata.uid).to_owned();
        self.copies.lock().insert(key, KnownCopy::new(copy.uid()));
        _ = self.advance(&plan.target, migration).await;
    }

    pub fn forget(&self, migration: &PodMigration) {
        self.copies.lock().remove(text(&migration.metadata.uid));
    }

    /// What is known of the checkpoint, now that a copy exists. It is given up if the copy has had no node,
    /// or the target has not answered, for as long as the copy waits.
    pub async fn follow(&self, migration: &PodMigration, plan: &Plan, copy: &NewPod) -> Checkpoint {
        let mut known = migration.checkpoint().cloned().unwrap_or_default();
        if known.is_settled() {
            return known;
        }
        let (source, target) = tokio::join!(
            self.advance(&plan.source, migration),
            self.advance(&plan.target, migration)
        );
        if let Ok(Progress::Ended { lost_work }) = source {
            known.lost_work_millis = Some(lost_work as i64);
        }
        let is_elsewhere = copy.node.as_ref().is_some_and(|node| *node != plan.target);
        let times = self.note_answer(migration, target.is_ok());
        let is_late = times.since.elapsed() > hold::MAX_WAIT;
        match target {
            Ok(Progress::Restored { at }) => {
                known.state = CheckpointState::Restored;
                known.pause_millis =
                    (known.frozen.as_ref()).map(|frozen| at - frozen.0.as_millisecond());
                self.note_rate(&known);
                known
            }
            Ok(Progress::Failed(why)) => known.lost(&why),
            _ if is_elsewhere => known.lost("the copy went to another node"),
            _ if copy.node.is_none() && is_late => known.lost("the copy got no node in time"),
            Err(_) if times.last_answer.elapsed() > hold::MAX_WAIT => known.lost(UNCONFIRMED),
            Ok(Progress::Waiting | Progress::Received) => {
                known.lost("the leader changed as it created the copy")
            }
            _ => known,
        }
    }

    fn note_rate(&self, checkpoint: &Checkpoint) {
        if let Some(bytes @ MIN_TELLING_BYTES..) = checkpoint.size_bytes
            && let Some(millis @ 1..) = checkpoint.pause_millis
        {
            self.cluster.lock().catalog.checkpoint_rate =
                Some(1000.0 * bytes as f32 / millis as f32);
        }
    }

    fn note_answer(&self, migration: &PodMigration, has_answered: bool) -> KnownCopy {
        let mut copies = self.copies.lock();
        let copy = copies.entry(text(&migration.metadata.uid).to_owned());
        let copy = copy.or_insert_with(|| KnownCopy::new(None));
        if has_answered {
            copy.last_answer = Instant::now();
        }
        copy.clone()
    }

    async fn advance(&self, node: &str, migration: &PodMigration) -> Result<Progress> {
        let uid = text(&migration.metadata.uid);
        let copy = self.copies.lock().get(uid).and_then(|it| it.uid.clone());
        let agent = self.agents.on(node).await?;
        agent.advance(uid, copy.as_deref()).await
    }
}
