//! Validates a segment's gzip members before any is used, and distinguishes truncation from
//! corruption.

use std::io::{self, ErrorKind, Read};

use flate2::bufread::GzDecoder;

use crate::store::GZIP_MAGIC;

const MAX_MEMBER_BYTES: u64 = 1 << 30;
/// Bounds the search for a valid member after a bad one.
const MAX_STARTS_TRIED: usize = 256;
/// A complete member ends with its length, which is never zero, so trailing zeros mean an
/// unfinished write.
const UNWRITTEN_TRAILER: [u8; 4] = [0; 4];

/// What follows the valid prefix of a segment.
pub enum Tail {
    Nothing,
    /// The last write is incomplete, as after a crash.
    Truncated,
    Corrupt(io::Error),
}

/// Splits off the valid prefix. Plain text has no checksums, so all of it counts as valid.
pub fn valid_prefix(segment: &[u8]) -> (&[u8], Tail) {
    let mut rest = segment;
    while segment.starts_with(&GZIP_MAGIC) && !rest.is_empty() {
        match after_member(rest) {
            Ok(after) => rest = after,
            Err(cause) => {
                let valid = &segment[..segment.len() - rest.len()];
                let stops =
                    cause.kind() == ErrorKind::UnexpectedEof || rest.ends_with(&UNWRITTEN_TRAILER);
                let is_truncated = stops && !contains_member(&rest[1..]);
                return (
                    valid,
                    if is_truncated {
                        Tail::Truncated
                    } else {
                        Tail::Corrupt(cause)
                    },
                );
            }
        }
    }
    (segment, Tail::Nothing)
}

fn after_member(mut bytes: &[u8]) -> io::Result<&[u8]> {
    let mut text = GzDecoder::new(&mut bytes).take(MAX_MEMBER_BYTES);
    if io::copy(&mut text, &mut io::sink())? == MAX_MEMBER_BYTES {
        return Err(io::Error::other("a gzip member holds 1 GiB or more"));
    }
    Ok(bytes)
}

fn contains_member(bytes: &[u8]) -> bool {
    let tails = (0..bytes.len()).map(|at| &bytes[at..]);
    let starts = tails.filter(|tail| tail.starts_with(&GZIP_MAGIC));
    starts
        .take(MAX_STARTS_TRIED)
        .any(|tail| after_member(tail).is_ok())
}
