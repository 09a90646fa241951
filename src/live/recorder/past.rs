//! Pulls a past period from Prometheus, page by page.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use tracing::debug;

use super::inventory::{Inventory, Objects};
use crate::cluster::{Name, ObjectName, Timestamp, Usage};
use crate::live::config::Config;
use crate::live::prometheus::{Prometheus, Series, When};
use crate::live::state::now;
use crate::store::recording::{Frame, Placed, Writer};

const FIRST_PAGE: u32 = 12;
/// Prometheus refuses more than 11,000 points of a series.
const LONGEST_PAGE: u32 = 1000;
/// In the reply to one query. It bounds our memory, and is far below the default limit on samples.
const POINTS_A_PAGE: usize = 500_000;

pub struct Pull<'a> {
    pub prometheus: Prometheus,
    pub config: &'a Config,
    /// The cluster as it is now, or an empty one.
    pub present: Frame,
    pub since: Duration,
    pub step: Duration,
}

pub struct Pulled {
    pub intervals: usize,
    pub first: Option<Timestamp>,
    pub warnings: Vec<String>,
}

/// The series of one page. Use is CPU, then memory.
struct Page {
    nodes: [Vec<Series>; 2],
    pods: [Vec<Series>; 2],
    objects: Objects,
}

impl Pull<'_> {
    /// `progress` is told how much of the period each page covered.
    pub async fn run(self, writer: &mut Writer, progress: impl Fn(Duration)) -> Result<Pulled> {
        // Aligned, so that two pulls agree where they overlap.
        let aligned = |at: Timestamp| {
            Timestamp::from_millis(
                at.millis() - at.millis().rem_euclid(self.step.as_millis() as i64),
            )
        };
        let last = aligned(now());
        let mut start = last - self.step * (self.since.as_secs() / self.step.as_secs()) as u32;
        let mut inventory = Inventory::new(&self.present);
        let (mut length, mut longest) = (FIRST_PAGE, LONGEST_PAGE);
        let (mut intervals, mut first) = (0, None);
        while start <= last {
            let (end, step) = (last.min(start + self.step * (length - 1)), self.step);
            let page = match self.page(When::Range { start, end, step }).await {
                Ok(page) => page,
                // Servers word their limits on samples, series and time in many ways.
                Err(cause) if length > 1 => {
                    debug!(
                        length,
                        cause = format!("{cause:#}"),
                        "asking for half as much"
                    );
                    longest = length / 2;
                    length = longest;
                    continue;
                }
                Err(cause) => return Err(cause),
            };
            let series = page.pods[0].len().max(page.objects.requests.len());
            // An empty page says nothing about how large the next will be.
            let fitting = (POINTS_A_PAGE / series.max(1)) as u32;
            let most = if page.nodes[0].is_empty() {
                8 * FIRST_PAGE
            } else {
                2 * length
            };
            length = fitting.min(most).clamp(1, longest);
            for mut frame in page.frames(&mut inventory) {
                frame.facts.clone_from(&self.present.facts);
                writer.rotate_for(frame.at).await?;
                writer.push(&frame)?;
                first.get_or_insert(frame.at);
                intervals += 1;
            }
            writer.flush().await?;
            progress(end.since(start) + step);
            start = end + step;
        }
        Ok(Pulled {
            intervals,
            first,
            warnings: inventory.warnings(),
        })
    }

    /// One query at a time, to go easy on a server that others depend on.
    async fn page(&self, when: When) -> Result<Page> {
        let query = async |what: &str, query: &str| {
            let series = self.prometheus.query(query, when).await;
            series.with_context(|| format!("cannot get {what} from Prometheus"))
        };
        let queries = &self.config.usage.queries;
        Ok(Page {
            nodes: [
                query("the nodes' CPU use", &queries.node_cpu).await?,
                query("the nodes' memory use", &queries.node_memory).await?,
            ],
            pods: [
                query("the pods' CPU use", &queries.pod_cpu).await?,
                query("the pods' memory use", &queries.pod_memory).await?,
            ],
            objects: Objects::query(query).await?,
        })
    }
}

/// CPU and memory, of which either may be missing.
#[derive(Clone, Copy, Default)]
struct Halves([Option<f32>; 2]);

impl Halves {
    fn whole(self) -> Option<Usage> {
        let [cpu, memory] = self.0;
        cpu.zip(memory).map(|(cpu, memory)| Usage { cpu, memory })
    }
}

#[derive(Default)]
struct Moment {
    nodes: BTreeMap<Name, Halves>,
    pods: BTreeMap<(Name, ObjectName), Halves>,
}

impl Page {
    fn frames(self, inventory: &mut Inventory) -> Vec<Frame> {
        inventory.learn(&self.objects);
        let mut moments = BTreeMap::<Timestamp, Moment>::new();
        for half in 0..2 {
            for series in &self.nodes[half] {
                let Some(node) = inventory.node_of(series) else {
                    continue;
                };
                for (at, value) in series.points() {
                    let nodes = &mut moments.entry(at).or_default().nodes;
                    nodes.entry(node.clone()).or_default().0[half] = Some(value as f32);
                }
            }
        }
        // A node whose exporter was down is still there.
        for series in &self.objects.allocatable {
            let node = inventory.node_of(series);
            for ((at, _), node) in series.points().zip(node.iter().cycle()) {
                if let Some(moment) = moments.get_mut(&at) {
                    moment.nodes.entry(node.clone()).or_default();
                }
            }
        }
        for half in 0..2 {
            for series in &self.pods[half] {
                let Some(pod) = super::inventory::pod_of(series) else {
                    continue;
                };
                for (at, value) in series.points() {
                    if let Some(moment) = moments.get_mut(&at)
                        && let Some(node) = inventory.host_of(&pod, series, at)
                    {
                        moment.nodes.entry(node.clone()).or_default();
                        moment.pods.entry((node, pod.clone())).or_default().0[half] =
                            Some(value as f32);
                    }
                }
            }
        }

        let mut templates = FxHashMap::default();
        let frame = |(at, moment): (Timestamp, Moment)| {
            let nodes = moment.nodes.iter();
            let nodes =
                nodes.filter_map(|(name, used)| Some((inventory.node(name)?, used.whole())));
            let nodes = nodes.collect();
            // A rate lingers for minutes after its pod has gone, and its memory does not.
            let pods = moment
                .pods
                .into_iter()
                .filter(|(_, used)| used.0[1].is_some());
            let pods = pods.map(|((node, name), used)| {
                let template = templates
                    .entry(name.clone())
                    .or_insert_with(|| inventory.template(&name));
                let template = template.clone();
                (
                    Placed {
                        name,
                        node,
                        template,
                    },
                    used.whole(),
                )
            });
            Frame {
                at,
                nodes,
                pods: pods.collect(),
                facts: Vec::new(),
            }
        };
        moments.into_iter().map(frame).collect()
    }
}
