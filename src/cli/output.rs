//! Writing a subcommand's results, to stdout and to the files that it is asked for.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;

use super::Failure;
use crate::store::output;

/// Prints text whose columns are separated by tabs.
pub fn print_columns(text: &str) -> Result<(), Failure> {
    let mut columns = tabwriter::TabWriter::new(io::stdout().lock());
    columns.write_all(text.as_bytes())?;
    Ok(columns.flush()?)
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let text = serde_json::to_string_pretty(value)?;
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Call this before long work, so that a bad path does not waste it.
pub fn check_writable(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<(), Failure> {
    let mut paths = paths.into_iter();
    let checked = paths.try_for_each(|path| output::check_writable(path.as_ref()));
    checked.map_err(Failure::input)
}

/// Reports every failure among outputs that were all attempted, so that one does not cost the others.
pub fn all_written(attempts: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures = attempts.into_iter().filter_map(Result::err);
    let failures: Vec<_> = failures.map(|cause| format!("{cause:#}")).collect();
    if !failures.is_empty() {
        bail!(failures.join("; "));
    }
    Ok(())
}
