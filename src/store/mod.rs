//! Files that trimtab reads and writes, other than models.

pub mod network;
pub mod trace;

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
