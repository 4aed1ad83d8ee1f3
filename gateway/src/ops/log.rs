//! Logs that cannot stall a reactor, and that a flood of bad input cannot drown.

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::clock;
use crate::config::LogLevel;
use crate::limit::Rate;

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
        static RATE: $crate::limit::Rate = $crate::limit::Rate::new();
        if $crate::ops::may_log(&RATE) {
            tracing::$level!($($arguments)+);
        }
    }};
}
pub(crate) use throttled;

pub fn may_log(rate: &Rate) -> bool {
    rate.admits(clock::unix_seconds(), LINES_PER_SECOND)
}

/// Beyond this, lines are dropped rather than waited for.
const LINES_QUEUED_MAX: usize = 2048;
const LINES_PER_SECOND: u32 = 20;
