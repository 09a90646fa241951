//! Writes frames into segments, starts new ones, and deletes the oldest.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use serde::Deserialize;

use super::codec::Encoder;
use super::wire::{FORMAT, Source, VERSION};
use super::{Frame, to_jiff};
use crate::cluster::{Timestamp, parse_quantity};
use crate::store::bucket::Bucket;

const EXTENSION: &str = ".jsonl.gz";
const TIME_IN_NAME: &str = "%Y%m%dT%H%M%S%.3fZ";
/// A segment is held in memory, and S3 gets the whole of it at every interval.
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// The size limit spans at least this many segments, so that deleting one loses only a small part
/// of the history.
const MIN_SEGMENTS: u64 = 8;

/// A size in bytes.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "serde_json::Value")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = parse_quantity(text).unwrap_or(0.0);
        ensure!(
            bytes >= 1024.0,
            "expected a size from 1Ki on, such as 500Mi or 2Gi"
        );
        Ok(Self(bytes as u64))
    }
}

impl TryFrom<serde_json::Value> for Size {
    type Error = anyhow::Error;

    fn try_from(text_or_number: serde_json::Value) -> Result<Self> {
        text_or_number.to_string().trim_matches('"').parse()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        indicatif::BinaryBytes(self.0).fmt(f)
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The most recorded time that a segment holds.
    pub rotate_every: Duration,
    pub max_size: Option<Size>,
}

/// What became of the frames that a writer was given. Those that wait for a retry are in no count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub stored: usize,
    /// Their segment was closed before they could be written.
    pub lost: usize,
    /// They were stored, and then deleted to keep within the size limit.
    pub deleted: usize,
}

pub struct Writer {
    bucket: Bucket,
    header: String,
    interval: Duration,
    limits: Limits,
    segment: Option<Segment>,
    /// The recording's other segments and their sizes, oldest first. Listed once a segment.
    others: Option<Vec<(String, u64)>>,
    /// The frames stored in each of this writer's segments that the size limit may yet delete.
    frames_by_segment: BTreeMap<String, usize>,
    tally: Tally,
}

struct Segment {
    name: String,
    begun: Timestamp,
    last: Timestamp,
    encoder: Encoder,
    content: Vec<u8>,
    /// How many bytes of `content` are written.
    stored: usize,
    pending_frames: usize,
}

impl Segment {
    /// Each line is a separate gzip member, so a truncated write loses only that line.
    fn push(&mut self, line: &[u8]) -> Result<()> {
        let mut member = GzEncoder::new(&mut self.content, Compression::default());
        member.write_all(line)?;
        member.write_all(b"\n")?;
        Ok(member.try_finish()?)
    }
}

impl Writer {
    pub fn new(bucket: Bucket, source: Source, interval: Duration, limits: Limits) -> Self {
        let header = serde_json::json!({
            "format": FORMAT,
            "version": VERSION,
            "interval": humantime::format_duration(interval).to_string(),
            "source": source,
        });
        Self {
            bucket,
            header: header.to_string(),
            interval,
            limits,
            segment: None,
            others: None,
            frames_by_segment: BTreeMap::new(),
            tally: Tally::default(),
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Closes the current segment if `next` belongs in a new one.
    pub async fn rotate_for(&mut self, next: Timestamp) -> Result<()> {
        let cap = self.limits.max_size.map_or(u64::MAX, |size| size.0);
        let full = self.segment.as_ref().is_some_and(|segment| {
            // Another leader may have filled a gap, and its segment must sort between ours. A gap
            // that a failing store caused is no reason to give up what is not stored yet.
            let resumes =
                next.since(segment.last) > self.interval && segment.stored == segment.content.len();
            resumes
                || next.since(segment.begun) >= self.limits.rotate_every
                || segment.content.len() as u64 >= MAX_SEGMENT_BYTES.min(cap / MIN_SEGMENTS)
        });
        if full { self.close().await } else { Ok(()) }
    }

    /// Flushes and ends the current segment. If the flush fails, the unwritten frames are lost.
    pub async fn close(&mut self) -> Result<()> {
        let flushed = self.flush().await;
        self.tally.lost += self.segment.take().map_or(0, |it| it.pending_frames);
        self.others = None;
        flushed
    }

    /// Encodes the frame without any I/O. For a large cluster this is slow, so call it off the
    /// async threads.
    pub fn push(&mut self, frame: &Frame) -> Result<()> {
        let segment = match &mut self.segment {
            Some(segment) => segment,
            none => {
                // Two recorders may start in the same interval.
                let writer = jiff::Timestamp::now().subsec_nanosecond() / 1000;
                let time = to_jiff(frame.at).strftime(TIME_IN_NAME);
                let segment = none.insert(Segment {
                    name: format!("{time}-{writer:06}{EXTENSION}"),
                    begun: frame.at,
                    last: frame.at,
                    encoder: Encoder::default(),
                    content: Vec::new(),
                    stored: 0,
                    pending_frames: 0,
                });
                segment.push(self.header.as_bytes())?;
                segment
            }
        };
        segment.last = frame.at;
        segment.pending_frames += 1;
        let record = segment.encoder.encode(frame);
        segment.push(&serde_json::to_vec(&record)?)
    }

    /// Makes every frame so far durable. After a failure, the next call catches up.
    pub async fn flush(&mut self) -> Result<()> {
        // Delete old segments first, or a full disk would stay full. Write the frames even if that
        // fails.
        let trimmed = self.trim().await;
        if let Some(segment) = &mut self.segment
            && segment.stored < segment.content.len()
        {
            let Segment { name, content, .. } = &*segment;
            self.bucket.extend(name, content, segment.stored).await?;
            segment.stored = content.len();
            let frames = std::mem::take(&mut segment.pending_frames);
            self.tally.stored += frames;
            if self.limits.max_size.is_some() {
                *self
                    .frames_by_segment
                    .entry(segment.name.clone())
                    .or_default() += frames;
            }
        }
        trimmed
    }

    /// Deletes the oldest segments, and never a file that trimtab did not name.
    async fn trim(&mut self) -> Result<()> {
        let (Some(Size(cap)), Some(segment)) = (self.limits.max_size, &self.segment) else {
            return Ok(());
        };
        let others = match &mut self.others {
            Some(others) => others,
            none => {
                let entries = self.bucket.list("").await?.into_iter();
                let others =
                    entries.filter(|it| is_segment_name(&it.name) && it.name != segment.name);
                none.insert(others.map(|it| (it.name, it.bytes)).collect())
            }
        };
        let own = segment.content.len() as u64;
        while let Some((oldest, _)) = others.first()
            && own + others.iter().map(|(_, bytes)| bytes).sum::<u64>() > cap
        {
            self.bucket.delete(oldest).await?;
            let frames = self.frames_by_segment.remove(oldest).unwrap_or(0);
            self.tally.stored -= frames;
            self.tally.deleted += frames;
            others.remove(0);
        }
        Ok(())
    }
}

fn is_segment_name(name: &str) -> bool {
    let time = name
        .strip_suffix(EXTENSION)
        .and_then(|it| it.split_once('-'));
    time.is_some_and(|(time, _)| time.parse::<jiff::Timestamp>().is_ok())
}
