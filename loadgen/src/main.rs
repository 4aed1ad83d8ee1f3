//! Load for Doorbell gateways, and an exact account of what they did with it.
//!
//! [`run`](run::run) takes a [`Plan`](plan::Plan) and returns a [`Report`](report::Report). Its
//! process publishes on a fixed schedule and reads the gateways' metrics. The connections are held
//! by a [`fleet`] of [`worker`] processes, because one process may open only so many descriptors.
//! [`size`] makes several runs and fits a model to them. [`bench`] puts the same clients to work
//! on one server of any make, and measures it from outside.
//!
//! A gateway is seen only over the wire, as its own clients and publishers see it.

#![forbid(unsafe_code)]

mod about;
mod accounts;
mod bench;
mod cli;
mod clock;
mod commands;
mod display;
mod endpoint;
mod event;
mod fleet;
mod host;
mod html;
mod latency;
mod launch;
mod limits;
mod metrics;
mod outcome;
mod plan;
mod probe;
mod protocol;
mod publish;
mod record;
mod report;
mod run;
mod sign_in;
mod size;
mod summary;
mod tally;
mod tls;
mod verdict;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::cli::{Cli, Command};
use crate::outcome::Outcome;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => block_on(commands::run(&arguments)),
        Command::Size(arguments) => block_on(commands::size(&arguments)),
        Command::Probe(arguments) => block_on(commands::probe(&arguments)),
        Command::Doctor(arguments) => commands::doctor(&arguments),
        Command::Bench(arguments) => commands::bench(&arguments),
        Command::Worker => worker::serve().map(|()| Outcome::Passed),
        Command::Gateway { binary } => Err(launch::become_gateway(&binary)),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Outcome::Aborted
    });
    outcome.exit_code()
}

/// Publishing gets the runtime's one thread. Keeping the record, on this one, never delays it.
fn block_on(command: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A probe that ran out of time may still be blocked in a read.
    runtime.shutdown_background();
    outcome
}
