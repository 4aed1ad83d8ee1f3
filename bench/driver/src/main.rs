//! Puts one workload on one running server, and prints what it cost that server as JSON.
//!
//! `scripts/bench` runs this in place of `doorbell-loadgen`, which speaks only Doorbell's API and
//! takes a server's word for its costs. Any event that is lost, repeated or misdelivered fails it.

mod client;
mod dialect;
mod load;
mod meter;
mod publisher;
mod workload;

use std::net::SocketAddr;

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
    /// Where events are published
    #[arg(long)]
    api: SocketAddr,
    #[arg(long)]
    dialect: Dialect,
    /// Signs the tokens, and is the API key
    #[arg(long)]
    secret: String,
    /// POST /collect before memory is read, so that garbage does not count
    #[arg(long)]
    collect: bool,
    /// How long a workload of events is measured
    #[arg(long)]
    seconds: f64,
}

fn main() -> anyhow::Result<()> {
    println!("{}", workload::run(&Options::parse())?);
    Ok(())
}
