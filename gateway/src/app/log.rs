//! Logs that cannot stall a reactor or keep the process from ending.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, process, thread};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::config::{Log, LogFormat, LogLevel};

/// Sends logs to standard error from a thread of their own, until [`end`].
pub fn start(&Log { level, format }: &Log) {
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
    // Only the lines of our own crates, whose names all begin with this one's. A library's trace may
    // hold a password or a whole request.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    IS_JSON.store(format == LogFormat::Json, Relaxed);
    tracing_subscriber::registry().with(lines).with(ours).init();
    *WRITER.lock() = Some(guard);

    // A panic is reported before it aborts the process, and that report may block too.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| write_or_end(|| report(panic), || process::abort())));
}

/// Writes the lines that are still queued, and then `failure`. If nobody reads them, this ends the
/// process, with the exit code that it would have had.
pub fn end(failure: Option<&anyhow::Error>) {
    let code = failure.is_some().into();
    let write = || {
        let is_json = IS_JSON.load(Relaxed);
        failure.filter(|_| is_json).inspect(|error| tracing::error!("{error:#}"));
        drop(WRITER.lock().take());
        failure.filter(|_| !is_json).inspect(|error| eprintln!("doorbell: {error:#}"));
    };
    write_or_end(write, move || process::exit(code));
}

/// A write to a full pipe cannot be given up, so another thread calls `end` if it takes too long.
fn write_or_end(write: impl FnOnce(), end: impl FnOnce() + Send + 'static) {
    let (_writing, written) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        if written.recv_timeout(LAST_WRITE_MAX) == Err(RecvTimeoutError::Timeout) {
            end();
        }
    });
    write();
}

/// Dropping it flushes the queue.
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);
static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Beyond this, lines are dropped rather than waited for.
const LINES_QUEUED_MAX: usize = 2048;
/// Longer than the 1.1 s for which `WorkerGuard` waits for its queue to be written.
const LAST_WRITE_MAX: Duration = Duration::from_secs(2);
