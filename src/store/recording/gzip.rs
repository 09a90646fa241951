//! Validates a segment's gzip members before any is used, and distinguishes truncation from
//! corruption.

use std::io::{self, ErrorKind};

use flate2::bufread::GzDecoder;

use crate::store::input::{Earning, ExpansionBudget, GZIP_MAGIC, Spending};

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
/// Fails only if the segment expands past the budget.
pub fn valid_prefix(segment: &[u8], budget: ExpansionBudget) -> io::Result<(&[u8], Tail)> {
    let mut rest = segment;
    while segment.starts_with(&GZIP_MAGIC) && !rest.is_empty() {
        match after_member(rest, &budget) {
            Ok(after) => rest = after,
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => return Err(cause),
            Err(cause) => {
                let valid = &segment[..segment.len() - rest.len()];
                let stops =
                    cause.kind() == ErrorKind::UnexpectedEof || rest.ends_with(&UNWRITTEN_TRAILER);
                let is_truncated = stops && !contains_member(&rest[1..], &budget);
                return Ok((
                    valid,
                    if is_truncated {
                        Tail::Truncated
                    } else {
                        Tail::Corrupt(cause)
                    },
                ));
            }
        }
    }
    Ok((segment, Tail::Nothing))
}

fn after_member<'a>(mut bytes: &'a [u8], budget: &ExpansionBudget) -> io::Result<&'a [u8]> {
    let text = GzDecoder::new(Earning::new(&mut bytes, budget));
    io::copy(&mut Spending::new(text, budget), &mut io::sink())?;
    Ok(bytes)
}

fn contains_member(bytes: &[u8], budget: &ExpansionBudget) -> bool {
    let tails = (0..bytes.len()).map(|at| &bytes[at..]);
    let starts = tails.filter(|tail| tail.starts_with(&GZIP_MAGIC));
    starts
        .take(MAX_STARTS_TRIED)
        .any(|tail| after_member(tail, budget).is_ok())
}
