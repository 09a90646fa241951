//! Decodes the text of input files, and bounds how far a small file may expand.
//!
//! Real traces and recordings compress about 4 to 15 times, and gzip can reach 1,000. A limit on the
//! ratio therefore stops a decompression bomb early, and leaves large files alone.

use std::cell::Cell;
use std::io::{self, BufRead, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BASE_MIB: i64 = 64;
const MAX_RATIO: i64 = 100;

/// The bytes that an input may still expand to. All the files of one input share it.
#[derive(Clone)]
pub struct ExpansionBudget(Cell<i64>);

impl Default for ExpansionBudget {
    fn default() -> Self {
        Self(Cell::new(BASE_MIB << 20))
    }
}

impl ExpansionBudget {
    #[cfg(test)]
    pub fn of_kib(base: i64) -> Self {
        Self(Cell::new(base << 10))
    }

    /// Accounts for bytes that were read from a file.
    pub fn earn(&self, bytes: u64) {
        self.0.update(|left| left + MAX_RATIO * bytes as i64);
    }

    /// Accounts for bytes of text, or of what is built from it. Fails with `FileTooLarge`.
    pub fn spend(&self, bytes: usize) -> io::Result<()> {
        self.0.update(|left| left - bytes as i64);
        if self.0.get() >= 0 {
            return Ok(());
        }
        Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("it expands past the limit of {BASE_MIB} MiB plus {MAX_RATIO} times its size"),
        ))
    }
}

/// Plain or gzipped text, as UTF-8 without a byte-order mark.
pub fn decode<'a>(
    mut input: impl BufRead + 'a,
    budget: &'a ExpansionBudget,
) -> io::Result<impl Read + 'a> {
    let is_gzipped = input.fill_buf()?.starts_with(&GZIP_MAGIC);
    let file = Earning::new(input, budget);
    let bytes: Box<dyn Read> = if is_gzipped {
        Box::new(Spending::new(MultiGzDecoder::new(file), budget))
    } else {
        Box::new(file)
    };
    Ok(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes))
}

/// A file whose bytes add to the budget as they are consumed.
pub struct Earning<'a, R> {
    file: R,
    budget: &'a ExpansionBudget,
}

impl<'a, R> Earning<'a, R> {
    pub fn new(file: R, budget: &'a ExpansionBudget) -> Self {
        Self { file, budget }
    }
}

impl<R: Read> Read for Earning<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.budget.earn(length as u64);
        Ok(length)
    }
}

impl<R: BufRead> BufRead for Earning<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.file.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.file.consume(length);
        self.budget.earn(length as u64);
    }
}

/// A decompressor whose output is taken from the budget.
pub struct Spending<'a, R> {
    text: R,
    budget: &'a ExpansionBudget,
}

impl<'a, R> Spending<'a, R> {
    pub fn new(text: R, budget: &'a ExpansionBudget) -> Self {
        Self { text, budget }
    }
}

impl<R: Read> Read for Spending<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        self.budget.spend(length)?;
        Ok(length)
    }
}

/// Shortens a parser's message, which may quote a value of any length.
pub fn abridged(cause: impl ToString) -> String {
    cause.to_string().chars().take(400).collect()
}

#[cfg(test)]
pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(text.as_ref(), flate2::Compression::default())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn length(file: &[u8], budget: &ExpansionBudget) -> io::Result<u64> {
        io::copy(&mut decode(file, budget)?, &mut io::sink())
    }

    #[test]
    fn the_limit_is_on_the_ratio_over_all_members_and_files() {
        let budget = || ExpansionBudget::of_kib(64);
        let rows: String = (0..40_000).map(|row| format!("{row},web,1,1\n")).collect();
        assert_eq!(length(&gzip(&rows), &budget()).unwrap(), rows.len() as u64);

        let blank = "\n".repeat(60_000);
        assert!(length(blank.repeat(9).as_bytes(), &budget()).is_ok());
        assert!(length(&gzip(blank.repeat(9)), &budget()).is_err());
        assert!(length(&gzip(&blank).repeat(9), &budget()).is_err());

        let shared = budget();
        assert!(length(&gzip(&blank), &shared).is_ok());
        assert!(length(&gzip(&blank), &shared).is_err());
    }
}
