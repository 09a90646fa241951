//! Files that trimtab reads and writes, other than models.

pub mod trace;
