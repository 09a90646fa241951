//! How the status page and `explain` write figures and times.

use std::time::Duration;

use crate::cluster::{Timestamp, Usage};

pub fn percent(share: f32) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn amounts(usage: Usage) -> String {
    format!(
        "{:.0}m\t{:.0}Mi",
        1000.0 * usage.cpu,
        usage.memory / 1_048_576.0
    )
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    let seconds = now.since(then).as_secs();
    let rounded = if seconds < 120 {
        seconds
    } else {
        seconds - seconds % 60
    };
    format!(
        "{} ago",
        humantime::format_duration(Duration::from_secs(rounded))
    )
}
