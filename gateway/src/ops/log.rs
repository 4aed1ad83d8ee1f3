//! Logs that cannot stall a reactor, and that a flood of bad input cannot drown.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::LogLevel;

/// Sends logs to standard error from a thread of their own, until the guard is dropped.
pub fn start_logging(level: LogLevel) -> WorkerGuard {
    let level = match level {
        LogLevel::Trace => LevelFilter::TRACE,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::None => LevelFilter::OFF,
    };
    let queue = NonBlockingBuilder::default().buffered_lines_limit(LINES_QUEUED_MAX);
    let (writer, guard) = queue.thread_name("log").finish(std::io::stderr());
    // Only our own lines: a library's trace may hold a password or a whole request.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    tracing_subscriber::registry().with(lines).with(ours).init();
    guard
}

/// Logs as `tracing`'s macro of that level does, but only a few lines a second from this place.
/// It is for whatever a peer can cause at will. The metrics count every one.
macro_rules! throttled {
    ($level:ident, $($arguments:tt)+) => {{
        static THROTTLE: $crate::ops::Throttle = $crate::ops::Throttle::new();
        if THROTTLE.admits() {
            tracing::$level!($($arguments)+);
        }
    }};
}
pub(crate) use throttled;

/// The number of the next line, where each second has [`LINES_PER_SECOND`] numbers.
pub struct Throttle(AtomicU64);

impl Throttle {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn admits(&self) -> bool {
        let second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let first = second * LINES_PER_SECOND;
        let take = |next: u64| {
            (next != first + LINES_PER_SECOND).then(|| match next / LINES_PER_SECOND == second {
                true => next + 1,
                false => first + 1,
            })
        };
        self.0.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}

/// Beyond this, lines are dropped rather than waited for.
const LINES_QUEUED_MAX: usize = 2048;
const LINES_PER_SECOND: u64 = 20;
