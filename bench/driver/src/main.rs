//! Puts one workload on one running server, and prints what it cost that server as JSON.
//!
//! `scripts/bench` runs this in place of `doorbell-loadgen`, which speaks only Doorbell's API and
//! takes a server's word for its costs. Any event that is lost, repeated or misdelivered fails it.

mod client;
mod dialect;
mod endpoint;
mod load;
mod meter;
mod publisher;
mod tls;
mod workload;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;

use crate::dialect::Dialect;
use crate::workload::Workload;

#[derive(Parser)]
struct Options {
    workload: Workload,
    /// The server's first process. Its descendants are measured too
    #[arg(long)]
    pid: i32,
    /// Where clients connect
    #[arg(long)]
    address: SocketAddr,
    /// Clients speak TLS, and trust the certificate for localhost in this PEM file
    #[arg(long)]
    tls: Option<PathBuf>,
    /// Where events are published
    #[arg(long)]
    api: SocketAddr,
    #[arg(long)]
    dialect: Dialect,
    /// Signs the tokens, and is the API key
    #[arg(long)]
    secret: String,
    /// Take Doorbell's reports here, and fail unless every user and every event is reported
    #[arg(long)]
    reports: Option<SocketAddr>,
    /// POST /collect before memory is read, so that garbage does not count
    #[arg(long)]
    collect: bool,
    /// Clients where each has events of its own, in thousands. The default fits 20,000 descriptors
    #[arg(long, default_value_t = 18, value_parser = clap::value_parser!(u16).range(3..))]
    thousands: u16,
    /// How long a workload of events is measured
    #[arg(long)]
    seconds: f64,
}

fn main() -> anyhow::Result<()> {
    println!("{}", workload::run(&Options::parse())?);
    Ok(())
}
