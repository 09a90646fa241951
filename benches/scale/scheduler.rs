//! Calls trimtab as kube-scheduler does: one call at a time, on a connection that stays open.
//!
//! Each call is for another workload's pod, which then takes an old pod's place through the watch.
//! The same request also goes to a server that does nothing, to show what HTTP and the machine cost.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::serve::ListenerExt;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;
use serde::Deserialize;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::objects::{PodStage, node_name};
use crate::world::Pod;

const CALL_EVERY: Duration = Duration::from_millis(5);
/// This differs from the call interval, so that some calls coincide with watch events.
const BIND_EVERY: Duration = Duration::from_millis(7);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Verb {
    Filter,
    Prioritize,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Filter => "filter",
            Self::Prioritize => "prioritize",
        })
    }
}

pub struct Call {
    pub took: Duration,
    /// The latency of the same request to the no-op server.
    pub floor: Duration,
    pub has_preferences: bool,
    /// How many nodes the reply named.
    pub named: usize,
}

pub struct Scheduler {
    pub api: Arc<Api>,
    pub extender: SocketAddr,
    pub verb: Verb,
    pub candidates: usize,
    pub shuffled: bool,
}

impl Scheduler {
    pub async fn call_for(self, duration: Duration) -> Result<Vec<Call>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (idler, stop) = (listener.local_addr()?, CancellationToken::new());
        on_own_thread(serve_noop(listener, stop.clone()));
        let _stop = stop.drop_guard();

        let ((placed, to_bind), api) = (mpsc::channel(), self.api.clone());
        let calls = on_own_thread(self.call(idler, duration, placed));
        let binder = tokio::spawn(async move {
            loop {
                match to_bind.try_recv() {
                    Ok(pod) => api.replace(pod).await?,
                    Err(mpsc::TryRecvError::Empty) => tokio::time::sleep(BIND_EVERY).await,
                    Err(mpsc::TryRecvError::Disconnected) => return anyhow::Ok(()),
                }
            }
        });
        binder.await??;
        calls.await?
    }

    async fn call(
        self,
        idler: SocketAddr,
        duration: Duration,
        placed: mpsc::Sender<Pod>,
    ) -> Result<Vec<Call>> {
        let nodes = self.api.world.lock().nodes;
        let names: Vec<_> = (0..nodes).map(node_name).collect();
        let indices: HashMap<_, _> = names.iter().map(String::as_str).zip(0..).collect();
        let mut order: Vec<_> = names.iter().collect();
        if self.shuffled {
            order.shuffle(&mut Pcg64Mcg::seed_from_u64(1));
        }
        let offers = order
            .chunks_exact(self.candidates)
            .map(serde_json::to_string)
            .collect::<Result<Vec<_>, _>>()?;
        let http = reqwest::Client::builder().no_proxy().build()?;
        let time = async |server: SocketAddr, body: Bytes| {
            let url = format!("http://{server}/{}", self.verb);
            let (request, started) = (http.post(url).body(body), Instant::now());
            let reply = request.send().await?.error_for_status()?.bytes().await?;
            anyhow::Ok((started.elapsed(), reply))
        };

        let mut ticks = tokio::time::interval(CALL_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (end, mut calls) = (Instant::now() + duration, Vec::new());
        for offer in offers.iter().cycle().take_while(|_| Instant::now() < end) {
            let old = self.api.world.lock().next_to_replace();
            let pod = old.successor(0).json(PodStage::Offered);
            let body = Bytes::from(format!(
                r#"{{"Pod":{pod},"Nodes":null,"NodeNames":{offer}}}"#
            ));
            ticks.tick().await;
            // The first call after a pause is slower, so the two servers take turns going first.
            let [own, floor] = [self.extender, idler].map(|server| time(server, body.clone()));
            let ((took, reply), (floor, _)) = if calls.len() % 2 == 0 {
                (own.await?, floor.await?)
            } else {
                let floor = floor.await?;
                (own.await?, floor)
            };
            let named = self.verb.best_first(&reply)?;
            let rank = match self.verb {
                Verb::Prioritize => 0,
                // The scheduler's own plugins would spread the pods over the nodes that pass.
                Verb::Filter => calls.len() % named.len().max(1),
            };
            let chosen = named.get(rank).context("the reply names no node")?;
            calls.push(Call {
                took,
                floor,
                has_preferences: old.workload.has_topology_spread(),
                named: named.len(),
            });
            placed.send(old.successor(indices[chosen]))?;
        }
        Ok(calls)
    }
}

impl Verb {
    fn best_first(self, reply: &[u8]) -> Result<Vec<&str>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Score<'a> {
            host: &'a str,
            score: u8,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Passed<'a> {
            #[serde(borrow)]
            node_names: Vec<&'a str>,
        }
        Ok(match self {
            Self::Filter => serde_json::from_slice::<Passed>(reply)?.node_names,
            Self::Prioritize => {
                let mut scores: Vec<Score> = serde_json::from_slice(reply)?;
                scores.sort_by_key(|each| Reverse(each.score));
                scores.into_iter().map(|each| each.host).collect()
            }
        })
    }
}

async fn serve_noop(listener: TcpListener, stop: CancellationToken) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let serving = axum::serve(listener, Router::new().fallback(async |_: Bytes| "[]"));
    Ok(serving
        .with_graceful_shutdown(stop.cancelled_owned())
        .await?)
}

/// A connection's tasks run on the runtime that opened it, and the API server keeps the main one busy.
fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> JoinHandle<Result<T>> {
    tokio::task::spawn_blocking(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(work)
    })
}
