//! A stand-in for the names in a reply, of which a large cluster's has hundreds of thousands.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// The key is random, so that nobody can give a pod a name that collides with another's.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(name: impl Hash) -> Self {
        Self(HASHER.hash_one(name))
    }
}
