//! How large a number or a duration may be.
//!
//! The bounds are far above any real need. They are there so that no sum or product of settings can
//! overflow, here or in a broker. A key that is not listed gets the bound of its kind.

use std::time::Duration;

use anyhow::{Result, ensure};
use doorbell_core::hub::REACTORS_MAX;
use serde_json::Value;
use wildmatch::WildMatch;

pub fn check_number(key: &str, number: i128) -> Result<()> {
    let listed = NUMBERS_MAX.iter().find(|(pattern, _)| WildMatch::new(pattern).matches(key));
    let max = listed.map_or(u32::MAX.into(), |&(_, max)| max);
    ensure!((0..=max.into()).contains(&number), "{number} is not between 0 and {max}");
    Ok(())
}

/// What a negative value stands for, in the few keys that may have one.
pub fn meaning_of_negative(key: &str) -> Option<Value> {
    match key {
        "client.pong_timeout" => Some("0s".into()),
        "client.channel_limit" => Some(u32::MAX.into()),
        "consumers[].kafka.partition_queue_max_size" => Some(1.into()),
        _ => None,
    }
}

pub fn check_duration(span: Duration) -> Result<()> {
    ensure!(
        span.is_zero() || (DURATION_MIN..=DURATION_MAX).contains(&span),
        "a duration must be between {} and {}",
        humantime::format_duration(DURATION_MIN),
        humantime::format_duration(DURATION_MAX),
    );
    Ok(())
}

/// The first match counts.
const NUMBERS_MAX: &[(&str, u64)] = &[
    ("*port", u16::MAX as u64),
    ("*.status_code", 999),
    ("*.compression_level", 9),
    ("*_percent", 99),
    // A Unix time in milliseconds is above this. Read as seconds, it would never come.
    ("*_valid_until", 9_999_999_999),
    ("runtime.reactors", REACTORS_MAX.get() as u64),
    ("runtime.workers", 1024),
    ("client.concurrency", 1024),
    // JetStream's own limit.
    ("engine.nats.replicas", 5),
    // Budgets for a whole process.
    ("*_bytes", 16 << 40),
    ("limits.fanout_min_rate", 16 << 40),
    ("journal.size", 64 << 30),
    // What one message or one client may take, and the lengths of histories and queues.
    ("*_size", 1 << 30),
    ("*_size_limit", 1 << 30),
    ("limits.socket_send_buffer", 1 << 30),
];

/// Brokers take whole milliseconds, and would read anything shorter as zero.
const DURATION_MIN: Duration = Duration::from_millis(1);
/// Ten years of 365.25 days.
const DURATION_MAX: Duration = Duration::from_secs(10 * 31_557_600);
