//! Doorbell: holds many idle browser connections, and rings the right ones when a backend has news.
//!
//! An event travels `ingress` → `service` → the cluster crate → the core's hub → `net` → socket.
//! `docs/architecture.md` follows it, and says what each part may use.

mod app;
mod ingress;
mod net;
mod service;
#[cfg(test)]
mod simulation;
mod upgrade;

use std::process::ExitCode;

fn main() -> ExitCode {
    // A failed upgrade is reported before the log is flushed, since clients may be paused for it.
    let failure = app::cli::run().inspect_err(upgrade::refuse).err();
    app::log::end(failure.as_ref());
    if failure.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
