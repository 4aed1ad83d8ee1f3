//! Doorbell: holds many idle browser connections, and rings the right ones when a backend has news.
//!
//! An event travels `source` → `command` → `engine` → `hub` → `reactor` → socket. A client's bytes
//! travel `reactor` → `transport` → `session`. `docs/architecture.md` follows both.

mod auth;
mod bus;
mod cli;
mod clock;
mod command;
mod config;
mod edge;
mod engine;
mod hub;
mod limit;
mod node;
mod ops;
mod outbound;
mod protocol;
mod random;
mod reactor;
mod server;
mod session;
mod settings;
#[cfg(test)]
mod simulation;
mod source;
mod state;
mod status;
mod tls;
mod transport;
mod webhook;

use std::process::ExitCode;

fn main() -> ExitCode {
    // A failed upgrade is reported before the log is flushed, since clients may be paused for it.
    let failure = cli::run().inspect_err(server::refuse_upgrade).err();
    ops::end_logging(failure.as_ref());
    if failure.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
