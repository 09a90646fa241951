//! Google's cluster trace of 2011: `task_usage`, with requests from `task_events`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{
    Cells, Format, Input, NO_CPU, NO_MEMORY, NO_TIME, Row, SkipReason, positive, table_of,
};

const USAGE: &str = "task_usage";
const EVENTS: &str = "task_events";
const TABLES: [&str; 6] = [
    USAGE,
    EVENTS,
    "task_constraints",
    "job_events",
    "machine_events",
    "machine_attributes",
];
/// The whole trace has 25 million.
const MAX_TASKS: usize = 28_000_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Borg {
    /// The trace gives use as a share of its largest machine, whose size it keeps secret
    #[arg(long, value_name = "CORES", default_value = "32", value_parser = positive)]
    machine_cores: f64,
    /// The memory of the trace's largest machine, which it also keeps secret
    #[arg(long, value_name = "BYTES", default_value = "128Gi", value_parser = positive)]
    machine_memory: f64,
    #[arg(skip)]
    reading_events: bool,
    /// Each task's last request, as shares.
    #[arg(skip)]
    requests: FxHashMap<(u64, u32), [f32; 2]>,
}

impl Format for Borg {
    fn choose(&self, inputs: Vec<Input>) -> Result<Vec<PathBuf>> {
        let (mut events, mut usage) = (Vec::new(), Vec::new());
        for Input { path, named } in inputs {
            match table_of(&path, &TABLES).or(named.then_some(USAGE)) {
                Some(EVENTS) => events.push(path),
                Some(USAGE) => usage.push(path),
                _ => {}
            }
        }
        ensure!(
            !usage.is_empty(),
            "found no {USAGE} file, which holds the usage"
        );
        Ok([events, usage].concat())
    }

    fn check_size(&self) -> Result<()> {
        ensure!(
            self.requests.len() <= MAX_TASKS,
            "more than the limit of {MAX_TASKS} tasks"
        );
        Ok(())
    }

    fn begin(&mut self, file: &Path) {
        self.reading_events = table_of(file, &TABLES) == Some(EVENTS);
    }

    fn convert(&mut self, cells: Cells) -> Result<Option<Row>, SkipReason> {
        // Version 2.1 added a twentieth column.
        let cells = cells.without_header(if self.reading_events {
            &[13]
        } else {
            &[19, 20]
        })?;
        let task = cells.text(2).parse().ok().zip(cells.text(3).parse().ok());
        let task: (u64, u32) = task.ok_or("no job id or task index")?;
        if self.reading_events {
            if let (Ok(cpu), Ok(memory)) = (cells.amount(9, ""), cells.amount(10, "")) {
                self.requests.insert(task, [cpu as f32, memory as f32]);
            }
            return Ok(None);
        }
        let sized =
            |cpu: f64, memory: f64| (cpu * self.machine_cores, memory * self.machine_memory);
        let (cpu, memory) = sized(cells.amount(5, NO_CPU)?, cells.amount(6, NO_MEMORY)?);
        let request = self.requests.get(&task);
        Ok(Some(Row {
            timestamp: cells.amount(0, NO_TIME)? / 1e6,
            workload: format!("{}-{}", task.0, task.1),
            cpu,
            memory,
            request: request.map(|&[cpu, memory]| sized(cpu.into(), memory.into())),
            node: cells.text(4).to_owned(),
        }))
    }
}
