//! Deserializers that the sections of the config file share.

mod names;

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::flags::duration;
pub use names::Syntax;

/// A section whose keys are all commented out is null in YAML.
pub fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Reads the period of a timer, or a timeout.
pub fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration = duration::deserialize(deserializer)?;
    if (Duration::from_millis(10)..=Duration::from_secs(24 * 3600)).contains(&duration) {
        Ok(duration)
    } else {
        Err(serde::de::Error::custom("must be between 10ms and 24h"))
    }
}
