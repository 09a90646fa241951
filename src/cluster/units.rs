//! Time, names and amounts.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::sync::Arc;
use std::time::Duration;

use kube_quantity::ParsedQuantity;
use serde::{Deserialize, Serialize};

pub type Name = Arc<str>;

/// A pod's `metadata.uid`. Names are reused; this is not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Uid(pub Name);

/// `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct ObjectName(Name);

impl ObjectName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

/// Whether Kubernetes could have given this name to a namespace, pod or node.
pub fn is_object_name(name: &str) -> bool {
    let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(inner)
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A moment on the wall clock, real or simulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const fn from_millis(since_epoch: i64) -> Self {
        Self(since_epoch)
    }

    #[cfg(test)]
    pub const fn from_secs(since_epoch: i64) -> Self {
        Self(since_epoch.saturating_mul(1000))
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Rounds down to a multiple of `step` since 1970.
    pub fn aligned_to(self, step: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(saturating_millis(step)))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

fn saturating_millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(saturating_millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(saturating_millis(duration)))
    }
}

/// What is requested or allocatable. Whole numbers, because fit must be exact.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(default)]
pub struct Resources {
    pub millicores: u64,
    pub bytes: u64,
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_add(other.millicores),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_sub(other.millicores),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

impl Resources {
    pub fn max(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.max(other.millicores),
            bytes: self.bytes.max(other.bytes),
        }
    }

    pub fn min(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.min(other.millicores),
            bytes: self.bytes.min(other.bytes),
        }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.millicores <= room.millicores && self.bytes <= room.bytes
    }
}

/// What is measured: CPU in cores, memory in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub cpu: f32,
    pub memory: f32,
}

impl Usage {
    pub fn max(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.max(other.cpu),
            memory: self.memory.max(other.memory),
        }
    }

    pub fn min(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.min(other.cpu),
            memory: self.memory.min(other.memory),
        }
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            cpu: self.cpu - other.cpu,
            memory: self.memory - other.memory,
        }
        .max(Self::default())
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.memory += other.memory;
    }
}

impl From<Resources> for Usage {
    fn from(resources: Resources) -> Self {
        Self {
            cpu: resources.millicores as f32 / 1000.0,
            memory: resources.bytes as f32,
        }
    }
}

/// Far beyond any machine, yet small enough that sums of squares stay finite in an `f32`.
const MAX_QUANTITY: f64 = 1e15;
const MAX_QUANTITY_LENGTH: usize = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity such as 2, 250m or 512Mi")]
    Malformed(String),
    #[error("the quantity {0:?} is outside 0 to 1P")]
    OutOfRange(String),
}

/// Reads a Kubernetes quantity in base units: `250m` is 0.25 and `1Ki` is 1024.
pub fn parse_quantity(text: &str) -> Result<f64, QuantityError> {
    let shown = || text.chars().take(MAX_QUANTITY_LENGTH).collect();
    // The parser would read a bare suffix as zero, and two minus signs as none.
    let has_number = (text.strip_prefix(['+', '-']).unwrap_or(text))
        .trim_start_matches('.')
        .starts_with(|c: char| c.is_ascii_digit());
    let value = (has_number && text.len() <= MAX_QUANTITY_LENGTH)
        .then(|| ParsedQuantity::try_from(text).ok()?.to_bytes_f64())
        .flatten()
        .ok_or_else(|| QuantityError::Malformed(shown()))?;
    if (0.0..=MAX_QUANTITY).contains(&value) {
        Ok(value)
    } else {
        Err(QuantityError::OutOfRange(shown()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_quantity_notation_is_read() {
        for (text, expected) in [
            ("1", 1.0),
            (".5", 0.5),
            ("250m", 0.25),
            ("1500000n", 0.0015),
            ("20u", 0.00002),
            ("500M", 5e8),
            ("1.5Gi", 1_610_612_736.0),
            ("1e3", 1000.0),
            ("12E2", 1200.0),
        ] {
            let value = parse_quantity(text).unwrap();
            assert!(
                (value / expected - 1.0).abs() < 1e-12,
                "{text} read as {value}"
            );
        }
    }

    #[test]
    fn absurd_quantities_are_refused() {
        for text in [
            "",
            "Mi",
            "lots",
            "NaN",
            "inf",
            "-1",
            "1e999",
            "9Ei",
            "1E",
            "2P",
            "1.2.3",
            &"9".repeat(999),
        ] {
            assert!(parse_quantity(text).is_err(), "{text:?} was accepted");
        }
    }
}
