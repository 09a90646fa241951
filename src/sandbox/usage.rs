//! An amount of CPU and memory.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_quantity::ParsedQuantity;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub cores: f64,
    pub memory_bytes: u64,
}

impl Usage {
    pub const fn new(cores: f64, memory_bytes: u64) -> Self {
        Self {
            cores,
            memory_bytes,
        }
    }

    /// Reads a list of requests or capacities. What is absent counts as zero.
    pub(super) fn of(resources: Option<&BTreeMap<String, Quantity>>) -> Self {
        let amount = |name| quantity(&resources?.get(name)?.0);
        Self {
            cores: amount("cpu").unwrap_or_default(),
            memory_bytes: amount("memory").unwrap_or_default() as u64,
        }
    }
}

pub(super) fn quantity(text: &str) -> Option<f64> {
    let parsed = ParsedQuantity::try_from(text).ok();
    let value = parsed.and_then(|parsed| parsed.to_bytes_f64());
    if value.is_none() {
        tracing::warn!("ignoring the malformed quantity {text:?}");
    }
    value
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cores: self.cores + other.cores,
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
