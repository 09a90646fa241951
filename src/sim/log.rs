//! `--log` writes a world and every placement in it as CSV, so that anyone can recompute the
//! metrics.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::Serialize;

use super::replay::Window;
use super::runner::PolicyName;
use super::simulation::Run;
use super::world::World;
use crate::decide::objective::tier_factor;
use crate::store::escape_formula;
use crate::store::output::{AtomicFile, check_writable, write_file};
use crate::store::recording::to_jiff;

/// The first write that fails ends the log, and the simulation goes on to its results.
pub struct Log {
    root: PathBuf,
    failure: OnceLock<anyhow::Error>,
}

impl Log {
    pub fn create(root: &Path) -> Result<Self> {
        create_folder(root)?;
        check_writable(&root.join("placements.csv"))?;
        Ok(Self {
            root: root.to_owned(),
            failure: OnceLock::new(),
        })
    }

    pub fn world(&self, world: &World) {
        self.attempt(|| write_world(&self.folder_of(world), world));
    }

    pub fn placements(&self, world: &World, policy: PolicyName, run: &Run) {
        self.attempt(|| write_placements(&self.folder_of(world), policy, run));
    }

    pub fn replayed(&self, policy: PolicyName, window: &Window, run: &Run) {
        self.attempt(|| write_replayed(&self.root, policy, window, run));
    }

    pub fn finish(self) -> Result<()> {
        let failure = self.failure.into_inner();
        failure.map_or(Ok(()), Err).context("the log is incomplete")
    }

    fn folder_of(&self, world: &World) -> PathBuf {
        self.root.join(format!("seed-{}", world.seed))
    }

    fn attempt(&self, write: impl FnOnce() -> Result<()>) {
        if self.failure.get().is_none()
            && let Err(cause) = write()
        {
            _ = self.failure.set(cause);
        }
    }
}

fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot write {}", folder.display()))
}

fn write_world(folder: &Path, world: &World) -> Result<()> {
    create_folder(folder)?;
    let step = world.scenario.step.as_secs() as usize;
    write_file(
        &folder.join("scenario.json"),
        serde_json::to_string_pretty(&world.scenario)?,
    )?;

    let nodes = world.nodes.iter().zip(&world.speeds).enumerate();
    let nodes = nodes.map(|(index, (node, speed))| (index, node.cpu, speed, node.memory as u64));
    write(folder, "nodes", "node,cores,speed,memory", nodes)?;
    let pods = world.pods.iter().enumerate().map(|(index, pod)| {
        let request = (pod.request.millicores as f64 / 1000.0, pod.request.bytes);
        let cap = (world.scenario.max_pod_cores, pod.limit.memory as u64);
        (
            index,
            escape_formula(pod.workload),
            pod.offset * step,
            pod.factor,
            request,
            cap,
            tier_factor(pod.tier),
        )
    });
    write(
        folder,
        "pods",
        "pod,workload,offset_seconds,factor,cpu_request,memory_request,cpu_cap,memory_cap,move_cost",
        pods,
    )?;

    if world.scenario.traffic {
        let links = world
            .network
            .links
            .iter()
            .map(|link| (link.pods, link.traffic));
        write(folder, "links", "pod,peer,traffic", links)?;
        let rows = world.network.round_trips.iter().enumerate();
        let trips = rows.flat_map(|(from, row)| {
            row.iter()
                .enumerate()
                .map(move |(to, millis)| (from, to, millis))
        });
        write(folder, "round-trips", "from,to,ms", trips)?;
    }
    Ok(())
}

fn write_placements(folder: &Path, policy: PolicyName, run: &Run) -> Result<()> {
    write(
        folder,
        &format!("placements-{policy}"),
        "step,pod,node,cause",
        run.placements.iter(),
    )
}

/// Writes only the placements, because a recording already names its pods and nodes.
fn write_replayed(folder: &Path, policy: PolicyName, window: &Window, run: &Run) -> Result<()> {
    let timeline = &window.recording.timeline;
    let rows = run.placements.iter().map(|placement| {
        (
            to_jiff(timeline.steps[placement.step].at),
            escape_formula(&window.pod_histories[placement.pod].name.to_string()).into_owned(),
            escape_formula(&timeline.nodes[placement.node].name),
            placement.cause,
        )
    });
    write(
        folder,
        &format!("placements-{policy}"),
        "time,pod,node,cause",
        rows,
    )
}

fn write(
    folder: &Path,
    name: &str,
    header: &str,
    mut rows: impl Iterator<Item = impl Serialize>,
) -> Result<()> {
    let file = AtomicFile::create(&folder.join(format!("{name}.csv")))?;
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(file);
    writer.write_record(header.split(','))?;
    rows.try_for_each(|row| writer.serialize(row))?;
    let file = writer.into_inner().map_err(|cause| cause.into_error())?;
    Ok(file.commit()?)
}
