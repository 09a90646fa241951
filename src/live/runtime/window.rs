//! Times of the week, such as those in which moves may start.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens; all if empty.
    #[serde(default)]
    days: Vec<Day>,
    from: Clock,
    /// On the next day, unless it is later than `from`.
    to: Clock,
    time_zone: Option<Zone>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Clock(Time);

impl TryFrom<String> for Clock {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Time::strptime("%H:%M", &text)
            .map(Self)
            .map_err(|_| format!("{text:?} is not a time from 00:00 to 23:59"))
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Zone(TimeZone);

impl TryFrom<String> for Zone {
    type Error = jiff::Error;

    fn try_from(name: String) -> Result<Self, jiff::Error> {
        TimeZone::get(&name).map(Self)
    }
}

/// With no windows it is always open.
pub fn is_open(windows: &[Window], now: Timestamp) -> bool {
    windows.is_empty() || windows.iter().any(|window| window.contains(now))
}

impl Window {
    pub fn new(days: &[Day], from: &str, to: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = zone.map(|name| Zone::try_from(name.to_owned())).transpose();
        Ok(Self {
            days: days.to_vec(),
            from: from.to_owned().try_into()?,
            to: to.to_owned().try_into()?,
            time_zone: zone.map_err(|cause| cause.to_string())?,
        })
    }

    pub fn contains(&self, now: Timestamp) -> bool {
        let local = now.to_zoned(
            self.time_zone
                .as_ref()
                .map_or(TimeZone::UTC, |zone| zone.0.clone()),
        );
        let opens_on = |day: jiff::civil::Weekday| {
            self.days.is_empty()
                || self
                    .days
                    .iter()
                    .any(|&listed| listed as i8 == day.to_monday_zero_offset())
        };
        let (time, from, to) = (local.time(), self.from.0, self.to.0);
        if from < to {
            opens_on(local.weekday()) && (from..to).contains(&time)
        } else {
            (opens_on(local.weekday()) && time >= from)
                || (opens_on(local.weekday().previous()) && time < to)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_it_opens_on_in_its_own_zone() {
        let windows: Vec<Window> = serde_saphyr::from_str(
            "[{days: [Fri], from: 22:00, to: '6:00', timeZone: Asia/Tokyo}]",
        )
        .unwrap();
        let open = |time: &str| {
            is_open(
                &windows,
                format!("2026-01-{time}:00+09:00").parse().unwrap(),
            )
        };
        // The 2nd is a Friday.
        let times = [
            "02T05:00", "02T21:59", "02T22:00", "03T05:59", "03T06:00", "03T23:00",
        ];
        assert_eq!(times.map(open), [false, false, true, true, false, false]);
    }
}
