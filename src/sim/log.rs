//! `--log` writes a world and every placement in it as CSV, so that anyone can recompute the
//! metrics.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::Serialize;

use super::runner::PolicyName;
use super::scenario::Base;
use super::simulation::Run;
use super::world::World;
use crate::cluster::Usage;
use crate::decide::objective::tier_factor;
use crate::store::escape_formula;
use crate::store::output::{AtomicFile, check_writable, write_file};
use crate::store::recording::{Timeline, to_jiff};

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
        self.attempt(|| write_placements(&self.folder_of(world), policy, world, run));
    }

    pub fn replayed(&self, policy: PolicyName, world: &World, timeline: &Timeline, run: &Run) {
        self.attempt(|| write_replayed(&self.root, policy, world, timeline, run));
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

    let nodes = world.nodes.iter().enumerate().map(|(index, node)| {
        let cores = Usage::from(node.allocatable).cpu;
        (index, cores, node.speed, node.allocatable.bytes)
    });
    write(folder, "nodes", "node,cores,speed,memory", nodes)?;
    let pods = world.pods.iter().enumerate().map(|(index, pod)| {
        let (load, requests) = (&pod.load, pod.requests());
        let cpu_cap = Some(load.limit.cpu).filter(|cores| cores.is_finite());
        (
            index,
            escape_formula(load.series),
            load.offset * step,
            load.factor,
            (requests.millicores as f64 / 1000.0, requests.bytes),
            (cpu_cap, load.limit.memory as u64),
            tier_factor(pod.tier()),
        )
    });
    write(
        folder,
        "pods",
        "pod,workload,offset_seconds,factor,cpu_request,memory_request,cpu_cap,memory_cap,move_cost",
        pods,
    )?;

    if world.scenario.base == Base::Fleet {
        let lives = world.pods.iter().enumerate().map(|(index, pod)| {
            let (life, floor) = (&pod.life, pod.load.floor);
            let owner = pod.template.workload.to_string();
            (
                index,
                owner,
                life.start,
                life.end,
                floor.cpu,
                floor.memory as u64,
            )
        });
        let header = "pod,owner,first_step,end_step,cpu_floor,memory_floor";
        write(folder, "lives", header, lives)?;
    }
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

fn write_placements(folder: &Path, policy: PolicyName, world: &World, run: &Run) -> Result<()> {
    if world.scenario.autoscaler {
        let name = format!("nodes-{policy}");
        write(folder, &name, "step,node,present", run.node_changes.iter())?;
    }
    write(
        folder,
        &format!("placements-{policy}"),
        "step,pod,node,cause",
        run.placements.iter(),
    )
}

/// Writes only the placements, because a recording already names its pods and nodes.
fn write_replayed(
    folder: &Path,
    policy: PolicyName,
    world: &World,
    timeline: &Timeline,
    run: &Run,
) -> Result<()> {
    let rows = run.placements.iter().map(|placement| {
        (
            to_jiff(timeline.steps[placement.step].at),
            escape_formula(&world.pods[placement.pod].name.to_string()).into_owned(),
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
