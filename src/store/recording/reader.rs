//! Reads a recording's segments, in the order of their names.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::StreamExt;
use serde_json::Value;

use super::builder::Builder;
use super::codec::Decoder;
use super::gzip::{Tail, valid_prefix};
use super::limits::{MAX_HEADER_KIB, MAX_LINE_MIB, MAX_SEGMENT_MIB, VALUE_COST, admit_line};
use super::wire::{FORMAT, Header, VERSION};
use super::{Frame, Timeline};
use crate::cluster::Timestamp;
use crate::store::bucket::{Bucket, Entry, Location};
use crate::store::input::{ExpansionBudget, GZIP_MAGIC, abridged, decode};

const READ_AHEAD: usize = 4;
/// Larger segments are fetched one at a time, to bound memory.
const MAX_READ_AHEAD_BYTES: u64 = 64 << 20;
/// Candidate steps in seconds. The models were trained on the longest, and a short recording gets a
/// finer one.
const STEPS: [u64; 5] = [300, 60, 15, 5, 1];
const MIN_STEPS: u32 = 100;

#[derive(Clone, Copy, Default)]
pub struct Selection {
    pub step: Option<Duration>,
    /// How much of the recording's end to read.
    pub last: Option<Duration>,
}

/// The time range of one segment's frames.
#[derive(Clone, Copy)]
struct TimeRange {
    first: Timestamp,
    last: Timestamp,
    interval: Duration,
}

/// `location` is a recording, or one segment of it.
pub async fn read(location: &Location, selection: Selection) -> Result<Timeline> {
    let (bucket, entries) = segments(location).await?;
    let are_small = entries.iter().all(|it| it.bytes <= MAX_READ_AHEAD_BYTES);
    let names: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
    let fetch = async |name: &String| {
        // A recorder may have deleted it since it was listed.
        let content = bucket.get(name, MAX_SEGMENT_MIB).await?;
        anyhow::Ok((bucket.describe(name), content))
    };
    let time_range = async |names: &mut dyn Iterator<Item = &String>| {
        let budget = ExpansionBudget::default();
        for name in names {
            let (file, content) = fetch(name).await?;
            if let Some(time_range) =
                time_range_of(&content.unwrap_or_default(), &budget).context(file)?
            {
                return Ok(time_range);
            }
        }
        bail!("{location} holds no complete interval")
    };
    let oldest = time_range(&mut names.iter()).await?;
    let newest = time_range(&mut names.iter().rev()).await?;
    let from = selection
        .last
        .map(|span| newest.last + newest.interval - span);
    let start = from.map_or(oldest.first, |from| from.max(oldest.first));
    let span = newest.last.since(start);

    let step = selection
        .step
        .unwrap_or_else(|| step_for(span, oldest.interval));
    let budget = ExpansionBudget::default();
    let mut builder = Builder::new(step, from);
    let mut contents = futures::stream::iter(&names)
        .map(&fetch)
        .buffered(if are_small { READ_AHEAD } else { 1 });
    while let Some(fetched) = contents.next().await {
        let (file, Some(content)) = fetched? else {
            continue;
        };
        let truncated = frames(&content, &budget, |frame, interval| {
            builder.add(frame, interval, &budget)
        });
        if let Some(line) = truncated.with_context(|| file.clone())? {
            builder.warn(format!(
                "{file} is truncated at line {line}; the lines before it are used"
            ));
        }
    }
    builder.finish().with_context(|| location.to_string())
}

fn time_range_of(segment: &[u8], budget: &ExpansionBudget) -> Result<Option<TimeRange>> {
    let mut time_range: Option<TimeRange> = None;
    frames(segment, budget, |frame, interval| {
        time_range = Some(TimeRange {
            first: time_range.map_or(frame.at, |it| it.first),
            last: frame.at,
            interval,
        });
        Ok(())
    })?;
    Ok(time_range)
}

fn step_for(span: Duration, interval: Duration) -> Duration {
    let mut steps = STEPS.map(Duration::from_secs).into_iter();
    let step = steps.find(|&step| step * MIN_STEPS <= span);
    let finest = Duration::from_secs(interval.as_secs_f64().ceil() as u64);
    step.unwrap_or_default().max(finest)
}

async fn segments(location: &Location) -> Result<(Bucket, Vec<Entry>)> {
    if let Location::Local(path) = location
        && path.is_file()
    {
        let path = path.canonicalize()?;
        let folder = Location::Local(path.parent().unwrap_or(Path::new("/")).into());
        let name = path.file_name().unwrap_or_default().display().to_string();
        let bytes = path.metadata()?.len();
        return Ok((Bucket::open(&folder)?, vec![Entry { name, bytes }]));
    }
    let bucket = Bucket::open(location)?;
    let mut entries = bucket.list("").await?;
    let is_segment =
        |name: &str| !name.starts_with('.') && name.trim_end_matches(".gz").ends_with(".jsonl");
    entries.retain(|entry| is_segment(&entry.name));
    ensure!(
        !entries.is_empty(),
        "{location} holds no recording: no file there ends in .jsonl.gz or .jsonl"
    );
    Ok((bucket, entries))
}

/// Calls `each` with every frame and its interval. Returns the line at which the segment is
/// truncated, if it is.
pub(super) fn frames(
    segment: &[u8],
    budget: &ExpansionBudget,
    mut each: impl FnMut(Frame, Duration) -> Result<()>,
) -> Result<Option<u64>> {
    // Validation decompresses the same bytes, so it gets a copy of the budget.
    let (valid, rest) = valid_prefix(segment, budget.clone())?;
    let mut text = BufReader::new(decode(valid, budget)?);
    let (mut decoder, mut interval, mut line) = (Decoder::default(), None, Vec::new());
    for number in 1.. {
        line.clear();
        match text
            .by_ref()
            .take(MAX_LINE_MIB << 20)
            .read_until(b'\n', &mut line)
        {
            Ok(0) => match rest {
                Tail::Nothing => break,
                Tail::Truncated => return Ok(Some(number)),
                Tail::Corrupt(cause) => bail!("line {number} cannot be decompressed: {cause}"),
            },
            Ok(length) if length as u64 == MAX_LINE_MIB << 20 => {
                bail!("line {number} is longer than the limit of {MAX_LINE_MIB} MiB")
            }
            Ok(_) if line.trim_ascii().is_empty() => continue,
            Ok(_) => {}
            Err(cause) => bail!("line {number}: {cause}"),
        }
        admit_line(&line, budget).map_err(|cause| anyhow!("line {number}: {cause}"))?;
        let read = match interval {
            None => header(&line).map(|header| interval = Some(header.interval)),
            Some(interval) => serde_json::from_slice(line.trim_ascii_end())
                .map_err(anyhow::Error::from)
                .and_then(|record| {
                    let frame = decoder.decode(record)?;
                    // Every frame repeats these, whatever its line holds.
                    budget.spend(VALUE_COST * frame.guessed_nodes.len())?;
                    each(frame, interval)
                }),
        };
        if let Err(cause) = read {
            let is_last =
                matches!(rest, Tail::Nothing) && text.fill_buf().is_ok_and(<[u8]>::is_empty);
            let unparsable = serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_err();
            // A bad first line counts as truncated only if it starts like a segment, or like a
            // zero-filled block.
            let begun = interval.is_some() || [b'{', GZIP_MAGIC[0], 0].contains(&line[0]);
            if unparsable && begun && is_last {
                return Ok(Some(number));
            }
            // serde_json counts lines within the one that it was given.
            let cause = abridged(cause).replace(" at line 1 column", " at column");
            return Err(anyhow!("line {number}: {cause}"));
        }
    }
    Ok(None)
}

fn header(line: &[u8]) -> Result<Header> {
    ensure!(
        line.len() <= MAX_HEADER_KIB << 10,
        "not a recording: its header is longer than the limit of {MAX_HEADER_KIB} KiB"
    );
    let keys: Value = serde_json::from_slice(line).unwrap_or_default();
    ensure!(
        keys["format"] == FORMAT,
        "not a recording from `trimtab record`; a usage trace in CSV is given with --trace"
    );
    let version = keys["version"].as_u64().filter(|&version| version > 0);
    let version = version.context("the format's version is missing")?;
    ensure!(
        version <= VERSION,
        "the recording has format version {version}, but this trimtab reads only up to {VERSION}; use a newer trimtab"
    );
    let header: Header = serde_json::from_value(keys)?;
    ensure!(
        (Duration::from_millis(1)..=Duration::from_secs(24 * 3600)).contains(&header.interval),
        "the interval is not from 1ms to 24h"
    );
    Ok(header)
}
