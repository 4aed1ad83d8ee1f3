//! The time of day. A reactor does not read it, but is told it at each turn.

use std::time::{Duration, SystemTime};

pub fn unix() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn unix_seconds() -> u64 {
    unix().as_secs()
}
