//! Checks a segment's gzip members before any is used, and tells a torn end from damage.

use std::io::{self, ErrorKind, Read};

use flate2::bufread::GzDecoder;

use crate::store::GZIP_MAGIC;

const MAX_MEMBER: u64 = 1 << 30;
/// Bounds the search for a sound member behind a bad one.
const MAX_STARTS_TRIED: usize = 256;
/// A whole member ends in its length, which is never zero.
const NEVER_WRITTEN: [u8; 4] = [0; 4];

/// What follows the sound part of a segment.
pub enum Rest {
    Nothing,
    /// As a crash leaves it.
    Torn,
    Damaged(io::Error),
}

/// Plain text has no checksums, and counts as sound.
pub fn sound_part(segment: &[u8]) -> (&[u8], Rest) {
    let mut rest = segment;
    while segment.starts_with(&GZIP_MAGIC) && !rest.is_empty() {
        match after_member(rest) {
            Ok(after) => rest = after,
            Err(cause) => {
                let sound = &segment[..segment.len() - rest.len()];
                let stops =
                    cause.kind() == ErrorKind::UnexpectedEof || rest.ends_with(&NEVER_WRITTEN);
                let is_torn = stops && !holds_a_member(&rest[1..]);
                return (
                    sound,
                    if is_torn {
                        Rest::Torn
                    } else {
                        Rest::Damaged(cause)
                    },
                );
            }
        }
    }
    (segment, Rest::Nothing)
}

fn after_member(mut bytes: &[u8]) -> io::Result<&[u8]> {
    let mut text = GzDecoder::new(&mut bytes).take(MAX_MEMBER);
    if io::copy(&mut text, &mut io::sink())? == MAX_MEMBER {
        return Err(io::Error::other("a gzip member holds 1 GiB or more"));
    }
    Ok(bytes)
}

fn holds_a_member(bytes: &[u8]) -> bool {
    let tails = (0..bytes.len()).map(|at| &bytes[at..]);
    let starts = tails.filter(|tail| tail.starts_with(&GZIP_MAGIC));
    starts
        .take(MAX_STARTS_TRIED)
        .any(|tail| after_member(tail).is_ok())
}
