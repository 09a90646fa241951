//! Bitbrains, GWA-T-12: a file for each VM, under a header.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Cells, Format, Input, NO_CPU, NO_MEMORY, NO_TIME, Row, SkipReason};

/// The time is in seconds, whatever its title says.
const COLUMNS: [&str; 5] = [
    "Timestamp [ms]",
    "CPU cores",
    "CPU usage [%]",
    "Memory capacity provisioned [KB]",
    "Memory usage [KB]",
];
const KIB: f64 = 1024.0;

#[derive(Default)]
pub struct Bitbrains {
    vm: String,
    /// The header's width, and where each of `COLUMNS` is.
    header: Option<(usize, [usize; 5])>,
}

fn vm_of(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz")
        .trim_end_matches(".csv")
        .to_owned()
}

/// The folder of a file's set: `rnd`, of `rnd/2013-8/1.csv`.
fn set_of(file: &Path) -> PathBuf {
    let folder = std::path::absolute(file)
        .unwrap_or_default()
        .with_file_name("");
    let mut folder = folder.canonicalize().unwrap_or(folder);
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    if name
        .split_once('-')
        .is_some_and(|(year, month)| year.parse::<u16>().is_ok() && month.parse::<u8>().is_ok())
    {
        folder.pop();
    }
    folder
}

impl Format for Bitbrains {
    const SEPARATOR: u8 = b';';

    fn choose(&self, inputs: Vec<Input>) -> Result<Vec<PathBuf>> {
        ensure!(!inputs.is_empty(), "found no .csv or .csv.gz file");
        let mut firsts = HashMap::new();
        for Input { path, .. } in &inputs {
            let first = *firsts.entry(vm_of(path)).or_insert(path);
            ensure!(
                set_of(first) == set_of(path),
                "{} and {} would become one VM. Import each set by itself; one VM's months go in folders such as 2013-7 and 2013-8",
                first.display(),
                path.display()
            );
        }
        Ok(inputs.into_iter().map(|input| input.path).collect())
    }

    /// A VM's files in the folders of successive months have the same name.
    fn begin(&mut self, file: &Path) {
        (self.vm, self.header) = (vm_of(file), None);
    }

    fn convert(&mut self, cells: Cells) -> Result<Option<Row>, SkipReason> {
        let width = cells.0.len();
        let place = |title: &str| (0..width).find(|&at| cells.text(at).eq_ignore_ascii_case(title));
        if place(COLUMNS[0]).is_some() {
            let places = COLUMNS.map(place);
            self.header = places
                .iter()
                .all(Option::is_some)
                .then(|| (width, places.map(Option::unwrap_or_default)));
            return self
                .header
                .map(|_| None)
                .ok_or("a header that lacks a column");
        }
        let (expected, [time, cores, percent, provisioned, memory]) =
            self.header.ok_or("no Bitbrains header above it")?;
        if width != expected {
            return Err("wrong number of columns");
        }
        let cores = cells.amount(cores, "the number of cores is missing")?;
        let provisioned = cells.amount(provisioned, "").ok();
        Ok(Some(Row {
            timestamp: cells.amount(time, NO_TIME)?,
            workload: self.vm.clone(),
            cpu: cores * cells.amount(percent, NO_CPU)? / 100.0,
            memory: KIB * cells.amount(memory, NO_MEMORY)?,
            request: provisioned.map(|memory| (cores, KIB * memory)),
            node: String::new(),
        }))
    }
}
