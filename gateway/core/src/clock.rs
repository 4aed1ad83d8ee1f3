//! The time of day. A reactor does not read it, but is told it at each turn.

use std::time::{Duration, SystemTime};

pub fn unix() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn unix_seconds() -> u64 {
    unix().as_secs()
}

pub fn unix_ms() -> u64 {
    unix().as_millis() as u64
}

/// A Unix time that someone else wrote. Many languages count in milliseconds, and a count of
/// seconds would not be this large for 30,000 years.
pub fn as_seconds(time: f64) -> u64 {
    (if time >= 1e12 { time / 1000.0 } else { time }) as u64
}
