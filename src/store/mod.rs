//! Files that trimtab reads and writes: traces, recordings, and the store that models are kept in.

pub mod bucket;
pub mod calls;
pub mod import;
pub mod models;
pub mod network;
pub mod recording;
pub mod requests;
pub mod trace;

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Plain or gzipped text, as UTF-8 without a byte-order mark.
fn decode<'a>(mut input: impl BufRead + 'a) -> io::Result<impl Read + 'a> {
    let bytes: Box<dyn Read> = if input.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(input))
    } else {
        Box::new(input)
    };
    Ok(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes))
}

/// Escapes a CSV cell so that a spreadsheet does not run it as a formula.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}
