//! The wall clock, and conversions between its types.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::cluster::Timestamp;

pub fn now() -> Timestamp {
    timestamp(jiff::Timestamp::now())
}

pub fn timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millisecond())
}

pub fn micro_time(time: Timestamp) -> MicroTime {
    MicroTime(jiff::Timestamp::from_millisecond(time.millis()).unwrap_or_default())
}
