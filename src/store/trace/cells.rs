//! Parses timestamps and quantities in their common notations.

use std::borrow::Cow;

use jiff::{Timestamp, civil, tz::Offset};

use super::ParseError;
use crate::cluster::parse_quantity;

/// As seconds, a larger value is past the year 5000, so it is probably in a finer unit.
pub const MAX_EPOCH_SECONDS: f64 = 1e11;
pub const MAX_CORES: f64 = 1e5;
pub const MAX_BYTES: f64 = 1e16;

/// Reads cells, and remembers the first line of each notation whose meaning depends on the
/// rest of the file.
#[derive(Default)]
pub struct Notation {
    decimal_point: Option<u64>,
    decimal_comma: Option<u64>,
    /// A value such as `1,234`, whose comma may also group thousands.
    ambiguous_comma: Option<(u64, String)>,
    absolute_time: Option<u64>,
    zoneless_time: Option<u64>,
}

impl Notation {
    /// Milliseconds since the epoch.
    pub fn timestamp(&mut self, cell: &[u8], line: u64) -> Result<i64, String> {
        let text = String::from_utf8_lossy(cell);
        if let Ok(seconds) = text.parse::<f64>() {
            if !(0.0..MAX_EPOCH_SECONDS).contains(&seconds) {
                return Err(format!(
                    "timestamp {} is out of range; write seconds, not a finer unit",
                    quoted(&text)
                ));
            }
            self.absolute_time.get_or_insert(line);
            return Ok((seconds * 1e3).round() as i64);
        }
        if let Ok(time) = text.parse::<Timestamp>() {
            self.absolute_time.get_or_insert(line);
            return Ok(time.as_millisecond());
        }
        let time = text
            .parse::<civil::DateTime>()
            .and_then(|time| Offset::UTC.to_timestamp(time));
        self.zoneless_time.get_or_insert(line);
        time.map(Timestamp::as_millisecond).map_err(|_| {
            format!(
                "timestamp {} is neither seconds nor RFC 3339 (2024-05-01T12:00:00Z)",
                quoted(&text)
            )
        })
    }

    pub fn cpu(&mut self, cell: &[u8], line: u64) -> Result<f32, String> {
        let text = String::from_utf8_lossy(cell);
        match self.quantity(&text, line) {
            Some(cores) if (0.0..=MAX_CORES).contains(&cores) => Ok(cores as f32),
            _ => Err(format!(
                "cpu {} is not a number of cores from 0 to {MAX_CORES}, such as 0.25 or 250m",
                quoted(&text)
            )),
        }
    }

    pub fn memory(&mut self, cell: &[u8], line: u64) -> Result<f32, String> {
        let text = String::from_utf8_lossy(cell);
        match self.quantity(&text, line) {
            // Less than one byte is a mistake, such as `512m` for `512M` or a column in GiB.
            Some(bytes) if bytes == 0.0 || (1.0..=MAX_BYTES).contains(&bytes) => Ok(bytes as f32),
            _ => Err(format!(
                "memory {} is not a number of bytes up to {MAX_BYTES:e}, such as 536870912 or 512Mi",
                quoted(&text)
            )),
        }
    }

    pub fn quantity(&mut self, text: &str, line: u64) -> Option<f64> {
        let mut number = Cow::Borrowed(text);
        if let Some((whole, rest)) = text.split_once(',') {
            let decimals = rest.bytes().take_while(u8::is_ascii_digit).count();
            if decimals == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0') {
                self.ambiguous_comma
                    .get_or_insert_with(|| (line, quoted(text)));
            } else {
                self.decimal_comma.get_or_insert(line);
            }
            number = Cow::Owned(format!("{whole}.{rest}"));
        } else if text.contains('.') {
            self.decimal_point.get_or_insert(line);
        }
        let quick = number
            .parse()
            .ok()
            .or_else(|| parse_common_quantity(&number));
        quick.or_else(|| parse_quantity(&number).ok())
    }

    pub fn check_consistent(self) -> Result<(), ParseError> {
        let (line, cause) = if let (Some(point), Some(comma)) =
            (self.decimal_point, self.decimal_comma)
        {
            (
                comma,
                format!("a decimal comma, but line {point} has a point; use one mark throughout"),
            )
        } else if let (Some((line, value)), None) = (self.ambiguous_comma, self.decimal_comma) {
            (
                line,
                format!(
                    "the comma in {value} may mark decimals or thousands; write it without one"
                ),
            )
        } else if let (Some(absolute), Some(zoneless)) = (self.absolute_time, self.zoneless_time) {
            (
                zoneless,
                format!("a time with no zone, unlike line {absolute}; add Z or an offset"),
            )
        } else {
            return Ok(());
        };
        Err(ParseError::Line { line, cause })
    }
}

/// A fast path for common units. The full parser uses decimal arithmetic, and costs more than the
/// rest of a row.
pub(super) fn parse_common_quantity(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let number: f64 = number.parse().ok()?;
    Some(match unit {
        "n" => number / 1e9,
        "m" => number / 1e3,
        "Ki" => number * f64::from(1 << 10),
        "Mi" => number * f64::from(1 << 20),
        "Gi" => number * f64::from(1 << 30),
        _ => return None,
    })
}

/// Truncates and escapes a cell for an error message.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(64).collect();
    format!("{start:?}")
}
