//! `trimtab import`: a public trace, from its publisher's format to trimtab's.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};

use super::{Failure, progress};
use crate::store::import::{
    self, Alibaba, Bitbrains, Borg, Format, ImportStats, OutputFailed, Skipped,
};
use crate::store::output::AtomicFile;

/// Convert a public trace from its publisher's raw format to a usage trace for --trace
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    publisher: Publisher,
}

#[derive(clap::Subcommand)]
enum Publisher {
    /// Google's cluster trace of 2011: task_usage, and task_events for the requests
    Borg {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        format: Borg,
    },
    /// Alibaba's cluster trace of 2018: container_usage with container_meta, or else machine_usage
    Alibaba {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        format: Alibaba,
    },
    /// Bitbrains (GWA-T-12): one file for each VM
    Bitbrains(Files),
}

#[derive(clap::Args)]
struct Files {
    /// The publisher's CSV files, plain or gzipped, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Where to write the trace; gzipped if the name ends in .gz [default: stdout]
    #[arg(long, short, value_name = "FILE", alias = "output")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.publisher {
        Publisher::Borg { files, format } => files.convert(format),
        Publisher::Alibaba { files, format } => files.convert(format),
        Publisher::Bitbrains(files) => files.convert(Bitbrains::default()),
    }
    .map_err(|cause| {
        if cause.is::<OutputFailed>() {
            Failure::Other(cause)
        } else {
            Failure::Input(cause)
        }
    })
}

impl Files {
    fn convert(self, format: impl Format) -> Result<()> {
        let files = format.choose(import::find(&self.paths)?)?;
        let out = self.out.as_deref().filter(|&out| out != Path::new("-"));
        if let Some(out) = out.and_then(|out| out.canonicalize().ok()) {
            let is_out = |file: &PathBuf| file.canonicalize().is_ok_and(|file| file == out);
            ensure!(
                !files.iter().any(is_out),
                "{} is one of the inputs",
                out.display()
            );
        }
        let sizes = files.iter().filter_map(|file| file.metadata().ok());
        let bytes = sizes.map(|file| file.len()).sum();
        eprintln!(
            "Reading {} in {} files.",
            indicatif::BinaryBytes(bytes),
            files.len()
        );

        let write = |out: &mut dyn Write| {
            let stats = progress::reading(bytes, |bar| import::import(format, &files, out, bar))?;
            ensure!(stats.written > 0, "no row could be used. {}", skips(&stats));
            Ok(stats)
        };
        let stats = match out {
            None => write(&mut io::stdout().lock())?,
            Some(path) => {
                let mut file = AtomicFile::create(path)?;
                let stats = if path.extension().is_some_and(|it| it == "gz") {
                    let mut packed = GzEncoder::new(&mut file, Compression::fast());
                    let stats = write(&mut packed)?;
                    packed.finish().context(OutputFailed)?;
                    stats
                } else {
                    write(&mut file)?
                };
                file.commit().context(OutputFailed)?;
                stats
            }
        };
        let place = out.map_or("stdout".into(), |path| path.display().to_string());
        eprintln!("Wrote {} rows to {place}. {}", stats.written, skips(&stats));
        Ok(())
    }
}

fn skips(stats: &ImportStats) -> String {
    let total: u64 = stats.skipped.values().map(|skipped| skipped.rows).sum();
    let mut text = format!("Skipped {total} rows{}", if total > 0 { ':' } else { '.' });
    for (cause, Skipped { rows, first }) in &stats.skipped {
        let _ = write!(text, "\n{rows:>10}  {cause} (first: {first})");
    }
    text
}
