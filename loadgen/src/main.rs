//! Load for Doorbell gateways, and an exact account of what they did with it.
//!
//! [`run`](run::run) takes a [`Plan`](plan::Plan) and returns a [`Report`](report::Report). Its
//! process publishes on a fixed schedule and reads the gateways' metrics. The connections are held
//! by a [`fleet`] of [`worker`] processes, because one process may open only so many descriptors.
//!
//! A gateway is seen only over the wire, as its own clients and publishers see it.

#![forbid(unsafe_code)]

mod cli;
mod clock;
mod display;
mod event;
mod fleet;
mod host;
mod latency;
mod metrics;
mod plan;
mod publish;
mod record;
mod report;
mod run;
mod tally;
mod verdict;
mod worker;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{Cli, Command, RunArguments};
use crate::display::ProgressLine;
use crate::verdict::Outcome;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run_command(&arguments),
        Command::Worker => worker::serve().map(|()| Outcome::Passed),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Outcome::Aborted
    });
    outcome.exit_code()
}

fn run_command(arguments: &RunArguments) -> Result<Outcome> {
    let plan = arguments.plan()?;
    // Opened first, so that a wrong path does not cost a long run its results.
    let json = arguments.json.as_deref().map(create).transpose()?;
    let histogram_log = arguments.hdr_log.as_deref().map(create).transpose()?;

    // Publishing gets the runtime's one thread. Keeping the record, on this one, never delays it.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let report = runtime.worker_threads(1).enable_all().build()?.block_on(async {
        let interrupted = watch_for_interrupt()?;
        let line = ProgressLine::new();
        run::run(&plan, &interrupted, |progress| line.show(progress)).await
    })?;

    if let Some(mut file) = json {
        let text = serde_json::to_string_pretty(&report)?;
        writeln!(file, "{text}").context("cannot write the JSON report")?;
    }
    if let Some(mut file) = histogram_log {
        file.write_all(&report.histogram_log).context("cannot write the histogram log")?;
    }
    display::write_summary(&report, &mut std::io::stdout().lock())?;
    Ok(report.outcome)
}

fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| format!("cannot create {}", path.display()))
}

/// A flag that Ctrl-C or TERM raises.
fn watch_for_interrupt() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, interrupted) = (signal(kind)?, interrupted.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupted.store(true, Relaxed);
        });
    }
    Ok(interrupted)
}
