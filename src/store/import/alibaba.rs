//! Alibaba's cluster trace of 2018: `container_usage`, which is in percent of the requests in
//! `container_meta`; or else `machine_usage`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{
    BAD_NAME, Cells, Format, Input, NO_CPU, NO_MEMORY, NO_TIME, Row, SkipReason, find,
    is_workload_name, positive, table_of,
};

const USAGE: &str = "container_usage";
const META: &str = "container_meta";
const MACHINES: &str = "machine_usage";
const TABLES: [&str; 6] = [
    USAGE,
    META,
    MACHINES,
    "machine_meta",
    "batch_task",
    "batch_instance",
];
/// Every machine in `machine_meta` has this many cores.
const MACHINE_CORES: f64 = 96.0;
/// The trace's usual container has 4 cores and 1.56% of a machine's memory.
const MEMORY_SHARE_PER_CORE: f64 = 1.0 / 256.0;
/// The whole trace has fewer than a tenth of these.
const MAX_CONTAINERS: usize = 1_000_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Alibaba {
    /// The trace gives memory as a share of a machine, whose size it keeps secret
    #[arg(long, value_name = "BYTES", default_value = "512Gi", value_parser = positive)]
    machine_memory: f64,
    /// The request to assume for a container that container_meta lacks [default: skip its rows]
    #[arg(long, value_name = "CORES", value_parser = positive)]
    container_cores: Option<f64>,
    #[arg(skip)]
    table: &'static str,
    /// Each container's requests, in cores and bytes.
    #[arg(skip)]
    requests: FxHashMap<String, (f64, f64)>,
}

impl Format for Alibaba {
    fn choose(&self, inputs: Vec<Input>) -> Result<Vec<PathBuf>> {
        let holding = |inputs: &[Input], table| -> Vec<_> {
            let holds = |input: &&Input| {
                table_of(&input.path, &TABLES).or(input.named.then_some(USAGE)) == Some(table)
            };
            inputs
                .iter()
                .filter(holds)
                .map(|it| it.path.clone())
                .collect()
        };
        let (usage, mut meta) = (holding(&inputs, USAGE), holding(&inputs, META));
        let Some(first) = usage.first() else {
            let machines = holding(&inputs, MACHINES);
            ensure!(!machines.is_empty(), "found no {USAGE} or {MACHINES} file");
            return Ok(machines);
        };
        if meta.is_empty() {
            let beside = ["csv", "csv.gz"].map(|it| first.with_file_name(META).with_extension(it));
            let beside = beside.into_iter().find(|path| path.is_file());
            meta = holding(&find(beside.as_slice())?, META);
        }
        ensure!(
            !meta.is_empty() || self.container_cores.is_some(),
            "{USAGE} is in percent of each container's request: name the {META} file too, or give --container-cores"
        );
        Ok([meta, usage].concat())
    }

    fn check_size(&self) -> Result<()> {
        ensure!(
            self.requests.len() <= MAX_CONTAINERS,
            "more than the limit of {MAX_CONTAINERS} containers"
        );
        Ok(())
    }

    fn begin(&mut self, file: &Path) {
        self.table = table_of(file, &TABLES).unwrap_or(USAGE);
    }

    fn convert(&mut self, cells: Cells) -> Result<Option<Row>, SkipReason> {
        let (width, time, missing) = match self.table {
            META => (8, 2, "no container id"),
            MACHINES => (9, 1, "no machine id"),
            _ => (11, 2, "no container id"),
        };
        let id = cells.without_header(&[width])?.text(0);
        if id.is_empty() {
            return Err(missing);
        }
        if self.table == META {
            if !is_workload_name(id.as_bytes()) {
                return Err(BAD_NAME);
            }
            let percent = |column| cells.amount(column, "the request is missing or not a number");
            let request = (
                percent(5)? / 100.0,
                percent(7)? / 100.0 * self.machine_memory,
            );
            self.requests.insert(id.to_owned(), request);
            return Ok(None);
        }
        let of_machine = self.table == MACHINES;
        let assumed = |cores| (cores, cores * MEMORY_SHARE_PER_CORE * self.machine_memory);
        let (cores, bytes) = if of_machine {
            (MACHINE_CORES, self.machine_memory)
        } else {
            let request = self.requests.get(id).copied();
            request
                .or(self.container_cores.map(assumed))
                .ok_or("container_meta lacks the container (see --container-cores)")?
        };
        // The publisher marks abnormal values with -1 or 101.
        let share = |column, cause| match cells.amount(column, cause)? {
            101.0 => Err("marked as abnormal"),
            percent => Ok(percent / 100.0),
        };
        Ok(Some(Row {
            timestamp: cells.amount(time, NO_TIME)?,
            workload: id.to_owned(),
            cpu: cores * share(time + 1, NO_CPU)?,
            memory: bytes * share(time + 2, NO_MEMORY)?,
            request: (!of_machine).then_some((cores, bytes)),
            node: cells.text(time - 1).to_owned(),
        }))
    }
}
