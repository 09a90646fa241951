//! Finds a table's header, separator and columns, and streams its rows.

use std::io::{self, Chain, Cursor, Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::ParseError;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must lie within this many bytes of the start.
const HEAD_BYTES: u64 = 64 << 10;
/// Stops an unclosed quote from pulling the rest of the file into one cell.
const MAX_ROW_BYTES: u64 = 1 << 20;

pub struct Row<'a, const N: usize> {
    pub line: u64,
    /// In the order of the columns that were asked for.
    pub cells: [&'a [u8]; N],
}

type Rejoined<R> = Chain<Cursor<Vec<u8>>, R>;

pub struct Table<R, const N: usize> {
    records: Records<Rejoined<R>>,
    header: Header<N>,
}

impl<R: Read, const N: usize> Table<R, N> {
    pub fn open(mut text: R, columns: [&'static str; N]) -> Result<Self, ParseError> {
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let header = Header::find(&head, line_end, columns)?;
        let mut records = Records::new(Cursor::new(head).chain(text), header.separator, line_end);
        while records.line < header.line && records.advance()? {}
        Ok(Self { records, header })
    }

    /// Skips blank rows, and the repeated headers of files that were joined.
    pub fn next_row(&mut self) -> Result<Option<Row<'_, N>>, ParseError> {
        while self.records.advance()? {
            let record = &self.records.current;
            let blank = record.iter().all(|cell| cell.trim_ascii().is_empty());
            if blank || self.header.is_repeated_by(record) {
                continue;
            }
            return self
                .header
                .row(&self.records.current, self.records.line)
                .map(Some);
        }
        Ok(None)
    }
}

struct Header<const N: usize> {
    columns: [&'static str; N],
    line: u64,
    separator: u8,
    width: usize,
    /// Where each of `columns` is.
    positions: [usize; N],
}

impl<const N: usize> Header<N> {
    fn find(head: &[u8], line_end: u8, columns: [&'static str; N]) -> Result<Self, ParseError> {
        let mut missing = columns.to_vec();
        let mut nearest_line = 1;
        for separator in SEPARATORS {
            let mut records = Records::new(head, separator, line_end);
            while records.advance()? {
                let (record, line) = (&records.current, records.line);
                let count = |name| {
                    record
                        .iter()
                        .filter(|cell| matches_column(cell, name))
                        .count()
                };
                let absent: Vec<_> = columns
                    .into_iter()
                    .filter(|name| count(name) == 0)
                    .collect();
                if absent.is_empty() {
                    if let Some(name) = columns.into_iter().find(|name| count(name) > 1) {
                        let cause = format!("the column `{name}` appears twice");
                        return Err(ParseError::Line { line, cause });
                    }
                    let position = |name| {
                        record
                            .iter()
                            .take_while(|cell| !matches_column(cell, name))
                            .count()
                    };
                    return Ok(Self {
                        columns,
                        line,
                        separator,
                        width: record.len(),
                        positions: columns.map(position),
                    });
                }
                if absent.len() < missing.len() {
                    (missing, nearest_line) = (absent, line);
                }
            }
        }
        Err(ParseError::Line {
            line: nearest_line,
            cause: format!(
                "expected a header with the columns {}; missing: {}",
                columns.join(","),
                missing.join(", ")
            ),
        })
    }

    fn is_repeated_by(&self, record: &ByteRecord) -> bool {
        let mut columns = self.positions.iter().zip(self.columns);
        columns.all(|(&at, name)| {
            record
                .get(at)
                .is_some_and(|cell| matches_column(cell, name))
        })
    }

    fn row<'a>(&self, record: &'a ByteRecord, line: u64) -> Result<Row<'a, N>, ParseError> {
        let too_short = self.positions.iter().any(|&at| at >= record.len());
        // A surplus cell means a stray separator, which may have shifted the values. An empty
        // one is harmless only if a value that we read comes right before it.
        let harmless = self.positions.contains(&(self.width - 1))
            && record
                .iter()
                .skip(self.width)
                .all(|cell| cell.trim_ascii().is_empty());
        if too_short || (record.len() > self.width && !harmless) {
            let cause = format!("{} cells, but the header has {}", record.len(), self.width);
            return Err(ParseError::Line { line, cause });
        }
        let cells = self.positions.map(|at| record[at].trim_ascii());
        Ok(Row { line, cells })
    }
}

/// `Instance type` and `instanceType` both name the column `instance_type`.
fn matches_column(cell: &[u8], column: &str) -> bool {
    fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
        let letters = name.iter().filter(|byte| !b" -_".contains(byte));
        letters.map(u8::to_ascii_lowercase)
    }
    letters(cell.trim_ascii()).eq(letters(column.as_bytes()))
}

/// CSV records of bounded size, with the line on which each ends.
struct Records<R> {
    reader: Reader<Take<Chain<R, Cursor<[u8; 1]>>>>,
    line_end: u8,
    current: ByteRecord,
    line: u64,
}

impl<R: Read> Records<R> {
    fn new(text: R, separator: u8, line_end: u8) -> Self {
        // With one terminator, and one after the last row, the reader always stops at the
        // start of a line. Its own count is otherwise off after CRLF and blank lines.
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .terminator(Terminator::Any(line_end))
            .from_reader(text.chain(Cursor::new([line_end])).take(MAX_ROW_BYTES));
        Self {
            reader,
            line_end,
            current: ByteRecord::new(),
            line: 0,
        }
    }

    fn advance(&mut self) -> Result<bool, ParseError> {
        self.reader.get_mut().set_limit(MAX_ROW_BYTES);
        let found = self
            .reader
            .read_byte_record(&mut self.current)
            .map_err(io::Error::from)?;
        if self.reader.get_ref().limit() == 0 {
            return Err(ParseError::Line {
                line: self.line + 1,
                cause: "the row, with the empty lines before it, is longer than the limit of 1 MiB; is a quote left open?".into(),
            });
        }
        let position = self.reader.position();
        self.line = match self.line_end {
            b'\n' => position.line() - 1,
            _ => position.record(),
        };
        Ok(found)
    }
}
