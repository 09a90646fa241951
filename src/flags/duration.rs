//! Durations as people write them, in flags, the config and scenario files.

use std::time::Duration;

pub use humantime_serde::serialize;
use serde::{Deserialize, Deserializer};

/// Refuses the unit `M`, which `humantime` reads as months and most people write for minutes.
pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|cause| format!("expected a duration such as 90s, 5m or 2h: {cause}"))?;
    if text.contains('M') {
        return Err(format!(
            "{text:?} is ambiguous; write m for minutes, or spell out months"
        ));
    }
    Ok(duration)
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Parsed(Duration);

impl TryFrom<String> for Parsed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse(&text).map(Self)
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Ok(Parsed::deserialize(from)?.0)
}

pub mod option {
    pub use super::serialize;
    use super::{Deserialize, Deserializer, Duration, Parsed};

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Parsed>::deserialize(from)?.map(|parsed| parsed.0))
    }
}
