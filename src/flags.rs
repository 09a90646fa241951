//! Parsing of flags that both the command line and the trainer's hyperparameters declare, and
//! of the durations that flags share with files.

pub mod duration;

use std::ops::RangeInclusive;

/// Parses a number, and refuses one outside `range`.
pub fn within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd + Clone,
{
    move |text| {
        let value = text.parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| {
            format!(
                "expected a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}
