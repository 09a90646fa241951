//! What a recording may hold. Each limit is well above the needs of a 5,000-node cluster.

use anyhow::{Result, ensure};
use memchr::{memchr_iter, memchr2_iter};

use crate::store::input::ExpansionBudget;

pub const MAX_SEGMENT_MIB: u64 = 1024;
pub const MAX_HEADER_KIB: usize = 64;
pub const MAX_LINE_MIB: u64 = 256;
const MAX_CONTAINERS_PER_LINE: usize = 4_000_000;
const MAX_STRINGS_PER_LINE: usize = 16_000_000;
/// Nodes, templates, pods and containers.
pub const MAX_IDS_PER_SEGMENT: usize = 2_000_000;
/// Pod histories and catalog entries.
pub const MAX_OBJECTS: usize = 4_000_000;
pub const MAX_STEPS: usize = 2_000_000;
/// A pod in a step is one value of 8 bytes, a container is two, and a node is three.
pub const MAX_VALUES: usize = 200_000_000;

// These are charged to the expansion budget. Each is a quarter of the most memory that the thing takes.
const CONTAINER_COST: usize = 32;
const STRING_COST: usize = 8;
pub const VALUE_COST: usize = 2;

/// Call this before parsing a line, since `{},` can become a struct of forty times its size.
pub fn admit_line(line: &[u8], budget: &ExpansionBudget) -> Result<()> {
    let containers = memchr2_iter(b'{', b'[', line).count();
    let strings = memchr_iter(b'"', line).count() / 2;
    ensure!(
        containers <= MAX_CONTAINERS_PER_LINE,
        "more than the limit of {MAX_CONTAINERS_PER_LINE} JSON objects and arrays"
    );
    ensure!(
        strings <= MAX_STRINGS_PER_LINE,
        "more than the limit of {MAX_STRINGS_PER_LINE} JSON strings"
    );
    Ok(budget.spend(CONTAINER_COST * containers + STRING_COST * strings)?)
}
