//! The time of day. A reactor does not read it, but is told it at each turn.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

pub fn unix() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn unix_seconds() -> u64 {
    unix().as_secs()
}

/// Unix milliseconds for timers. It is set once, so a step of the system's clock does not move it.
pub fn steady_ms() -> u64 {
    static START: LazyLock<(Duration, Instant)> = LazyLock::new(|| (unix(), Instant::now()));
    (START.0 + START.1.elapsed()).as_millis() as u64
}

/// What the system's clock would now say of a moment that [`steady_ms`] gave.
pub fn unix_ms_of(steady: u64) -> u64 {
    // Whole seconds, so that the answer stays the same until the clock is stepped.
    let step = ((unix().as_millis() as f64 - steady_ms() as f64) / 1000.0).round() as i64;
    steady.saturating_add_signed(step * 1000)
}

/// A Unix time that someone else wrote. Many languages count in milliseconds, and a count of
/// seconds would not be this large for 30,000 years.
pub fn as_seconds(time: f64) -> u64 {
    (if time >= 1e12 { time / 1000.0 } else { time }) as u64
}
