//! `--log` writes a world and every placement in it as CSV, so that anyone can recompute the
//! metrics.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use super::replay::Window;
use super::runner::PolicyName;
use super::simulation::Run;
use super::world::World;
use crate::decide::objective::tier_factor;
use crate::store::escape_formula;
use crate::store::recording::to_jiff;

/// Returns the seed's folder.
pub fn write_world(root: &Path, world: &World) -> Result<PathBuf> {
    let folder = root.join(format!("seed-{}", world.seed));
    fs::create_dir_all(&folder).with_context(|| format!("cannot write {}", folder.display()))?;
    let step = world.scenario.step.as_secs() as usize;
    fs::write(
        folder.join("scenario.json"),
        serde_json::to_string_pretty(&world.scenario)?,
    )?;

    let nodes = world.nodes.iter().zip(&world.speeds).enumerate();
    let nodes = nodes.map(|(index, (node, speed))| (index, node.cpu, speed, node.memory as u64));
    write(&folder, "nodes", "node,cores,speed,memory", nodes)?;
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
        &folder,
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
        write(&folder, "links", "pod,peer,traffic", links)?;
        let rows = world.network.round_trips.iter().enumerate();
        let trips = rows.flat_map(|(from, row)| {
            row.iter()
                .enumerate()
                .map(move |(to, millis)| (from, to, millis))
        });
        write(&folder, "round-trips", "from,to,ms", trips)?;
    }
    Ok(folder)
}

pub fn write_placements(folder: &Path, policy: PolicyName, run: &Run) -> Result<()> {
    write(
        folder,
        &format!("placements-{policy}"),
        "step,pod,node,cause",
        run.placements.iter(),
    )
}

/// Writes only the placements, because a recording already names its pods and nodes.
pub fn write_replayed(folder: &Path, policy: PolicyName, window: &Window, run: &Run) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot write {}", folder.display()))?;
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
    let path = folder.join(format!("{name}.csv"));
    let mut write = || -> csv::Result<()> {
        let mut writer = csv::WriterBuilder::new()
            .has_headers(false)
            .from_path(&path)?;
        writer.write_record(header.split(','))?;
        rows.try_for_each(|row| writer.serialize(row))?;
        Ok(writer.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
