//! CPU or memory, for the rules that treat both alike. Amounts are in millicores or in bytes.

use crate::cluster::{Name, Resources};
use crate::store::recording::resources::{Bounds, Container, NamespaceLimits};

pub const MIB: u64 = 1 << 20;
pub const GIB: f64 = (1 << 30) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// Its name in a manifest.
    pub fn key(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn of(self, mut resources: Resources) -> u64 {
        *self.of_mut(&mut resources)
    }

    pub fn of_mut(self, resources: &mut Resources) -> &mut u64 {
        match self {
            Self::Cpu => &mut resources.millicores,
            Self::Memory => &mut resources.bytes,
        }
    }

    /// Advised amounts are multiples of this, unless a bound is not.
    pub fn unit(self) -> u64 {
        match self {
            Self::Cpu => 5,
            Self::Memory => MIB,
        }
    }

    pub fn bounds(self, limits: &NamespaceLimits) -> &Bounds {
        match self {
            Self::Cpu => &limits.cpu,
            Self::Memory => &limits.memory,
        }
    }

    pub fn manager(self, container: &Container) -> Option<&Name> {
        match self {
            Self::Cpu => container.cpu_managed_by.as_ref(),
            Self::Memory => container.memory_managed_by.as_ref(),
        }
    }

    /// The exact amount, as a Kubernetes quantity.
    pub fn quantity(self, amount: u64) -> String {
        match self {
            Self::Cpu => format!("{amount}m"),
            Self::Memory if amount.is_multiple_of(MIB) => format!("{}Mi", amount / MIB),
            Self::Memory => amount.to_string(),
        }
    }

    /// The amount for people to read.
    pub fn rounded(self, amount: u64) -> String {
        self.quantity(match self {
            Self::Cpu => amount,
            Self::Memory => amount.div_ceil(MIB).saturating_mul(MIB),
        })
    }
}
