//! The node agent. It acts only on a move that the leader's own record names, whoever asks.
//!
//! Each move has a task, which follows that record as the `source` or the `target`, and then removes the
//! move's `folder`. `routes` starts the tasks, and reports on them.

mod folder;
mod routes;
mod size;
mod source;
mod target;

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::folder::Folder;
use super::containerd::Containerd;
use super::{Agents, PORT, Settings};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::Phase;
use crate::live::api::names::MOVE_RECORDS;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::runtime::error::describe;
use crate::live::runtime::http::listen;
use crate::live::runtime::tls::Tls;
use crate::live::runtime::within_deadline;

const POLL_EVERY: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Whatever the record says, or if it cannot be read, no checkpoint is kept for longer.
const MAX_LIFETIME: Duration = Duration::from_secs(600);
/// Within a pod's default grace period.
const MAX_DRAIN: Duration = Duration::from_secs(15);

/// Freeze, carry and restore containers on this node, for the strategy Checkpoint
#[derive(clap::Args)]
pub struct Args {
    /// This node's name
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// containerd's socket
    #[arg(long, value_name = "FILE")]
    socket: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

struct Agent {
    node: String,
    containerd: Containerd,
    agents: Agents,
    config_maps: Api<ConfigMap>,
    /// By the PodMigration's UID.
    moves: Mutex<BTreeMap<String, Arc<Move>>>,
    stopping: CancellationToken,
}

struct Move {
    uid: String,
    folder: Folder,
    /// The UID of the copy, as the leader has given it.
    copy: Mutex<Option<String>>,
    /// The disk space that its checkpoint will take on this node.
    reserved_bytes: Mutex<u64>,
}

/// A move in flight, as the leader has recorded it.
struct Record {
    plan: Plan,
    phase: Phase,
    is_state_lost: bool,
}

pub async fn run(args: Args, client: Client, stop: impl Future<Output = ()>) -> Result<()> {
    let tls = Tls::load(args.settings.files())?;
    let agent = Arc::new(Agent {
        node: args.node,
        containerd: Containerd {
            socket: args.socket,
        },
        agents: Agents::new(args.settings, client.clone()),
        config_maps: Api::default_namespaced(client),
        moves: Mutex::default(),
        stopping: CancellationToken::new(),
    });
    for uid in Folder::list()? {
        agent.follow(&uid)?;
    }
    let listener = listen(SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), PORT))?;
    let server = axum_server::from_tcp(listener)?.acceptor(tls.acceptor());
    let serving = server.serve(routes::routes(agent.clone()).into_make_service());
    let draining = async {
        stop.await;
        _ = timeout(MAX_DRAIN, agent.until_idle()).await;
        agent.stopping.cancel();
        agent.until_idle().await;
    };
    info!(node = agent.node, "serving");
    tokio::select! {
        ended = serving => Ok(ended?),
        () = tls.follow_files() => Ok(()),
        () = draining => Ok(()),
        cause = agent.until_socket_is_dead() => Err(cause),
    }
}

impl Agent {
    /// `None` once the move has ended.
    async fn record(&self, uid: &str) -> Result<Option<Record>> {
        let get = async { Ok(self.config_maps.get_opt(MOVE_RECORDS).await?) };
        let records = within_deadline(get).await?.and_then(|it| it.data);
        let Some(json) = records.and_then(|mut all| all.remove(uid)) else {
            return Ok(None);
        };
        let migration: PodMigration = serde_json::from_str(&json)?;
        let plan = migration.plan_in_flight();
        let plan = plan.filter(|plan| plan.strategy == Strategy::Checkpoint);
        Ok(plan.map(|plan| Record {
            plan: plan.clone(),
            phase: migration.phase(),
            is_state_lost: migration.checkpoint().is_some_and(|it| it.is_lost()),
        }))
    }

    /// The move, if the leader has planned it to or from this node.
    async fn admit(self: &Arc<Self>, uid: &str) -> Result<(Arc<Move>, Record)> {
        let record = self.record(uid).await?;
        let record = record.context("the leader has planned no such move")?;
        let ends = [&record.plan.source, &record.plan.target];
        ensure!(
            ends.contains(&&self.node),
            "that move is between other nodes"
        );
        Ok((self.follow(uid)?, record))
    }

    fn follow(self: &Arc<Self>, uid: &str) -> Result<Arc<Move>> {
        let mut moves = self.moves.lock();
        if let Some(known) = moves.get(uid) {
            return Ok(known.clone());
        }
        let folder = Folder::of(uid)?;
        folder.create()?;
        let new = Arc::new(Move {
            uid: uid.into(),
            copy: Mutex::new(folder.state().copy),
            reserved_bytes: Mutex::default(),
            folder,
        });
        moves.insert(uid.into(), new.clone());
        tokio::spawn(self.clone().see_through(new.clone()));
        Ok(new)
    }

    async fn see_through(self: Arc<Self>, own: Arc<Move>) {
        let began = Instant::now();
        let steps = async {
            loop {
                let pause = match self.step(&own).await {
                    Ok(true) => POLL_EVERY,
                    Ok(false) => return,
                    Err(cause) => {
                        warn!(
                            migration = own.uid,
                            cause = describe(&*cause),
                            "will try again"
                        );
                        _ = source::thaw_if_overdue(&self, &own).await;
                        RETRY_AFTER
                    }
                };
                // A pod that cannot be created again holds its move for long.
                sleep(pause.max(began.elapsed() / 100)).await;
            }
        };
        _ = timeout(MAX_LIFETIME, self.stopping.run_until_cancelled(steps)).await;
        while let Err(cause) = self.clean_up(&own).await {
            warn!(
                migration = own.uid,
                cause = describe(&*cause),
                "cannot clean up yet"
            );
            sleep(RETRY_AFTER).await;
        }
        self.moves.lock().remove(&own.uid);
    }

    /// Returns whether the move goes on.
    async fn step(&self, own: &Move) -> Result<bool> {
        match self.record(&own.uid).await? {
            Some(record) if record.plan.source == self.node => {
                source::step(self, own, &record).await?
            }
            Some(record) => target::step(self, own, &record).await?,
            None => return Ok(false),
        }
        Ok(true)
    }

    async fn clean_up(&self, own: &Move) -> Result<()> {
        own.folder.delete_checkpoint()?;
        let state = own.folder.state();
        if let Some(container) = &state.frozen {
            self.containerd.thaw(container).await?;
            self.containerd.collect_garbage().await?;
        }
        if let Some(copy) = &state.copy {
            target::release(self, copy).await?;
        }
        own.folder.delete()
    }

    /// A containerd that restarts makes a new socket, which only a new container of the agent gets to see.
    async fn until_socket_is_dead(&self) -> anyhow::Error {
        let socket = &self.containerd.socket;
        loop {
            sleep(RETRY_AFTER).await;
            if let Err(cause) = UnixStream::connect(socket).await {
                return anyhow!(cause).context(format!("cannot reach {}", socket.display()));
            }
        }
    }

    async fn until_idle(&self) {
        while !self.moves.lock().is_empty() {
            sleep(POLL_EVERY).await;
        }
    }
}
