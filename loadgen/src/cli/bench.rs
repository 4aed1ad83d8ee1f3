//! The flags of `bench`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use humantime::parse_duration;
use url::Url;

use crate::bench::{Dialect, Workload};
use crate::protocol::Protocol;

#[derive(Args)]
pub struct BenchArguments {
    pub workload: Workload,
    /// The processes to measure, with their descendants
    #[arg(long, required = true, value_delimiter = ',')]
    pub pid: Vec<i32>,
    /// Where clients connect, on loopback. In its query, {user} stands for the user's id
    #[arg(long)]
    pub url: Url,
    /// What clients speak [default: what is usual at --url]
    #[arg(long, value_enum)]
    pub protocol: Option<Protocol>,
    /// Trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Where events are published, without TLS
    #[arg(long, value_name = "IP:PORT")]
    pub api: SocketAddr,
    /// How they are published
    #[arg(long, value_enum, default_value_t = Dialect::Batch)]
    pub dialect: Dialect,
    /// It signs the tokens, and is the API key too
    #[arg(long)]
    pub secret: String,
    /// Send receipts, take Doorbell's reports here, and expect one for every user and event
    #[arg(long, value_name = "IP:PORT")]
    pub reports: Option<SocketAddr>,
    /// POST /collect before memory is read, so that garbage does not count
    #[arg(long)]
    pub collect: bool,
    /// Clients, where each has events of its own. The default fits 20,000 descriptors
    #[arg(long, default_value_t = 18_000, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(9..=300_000))]
    pub connections: u32,
    /// How long a workload of events is measured
    #[arg(long, value_parser = parse_duration, default_value = "1s", value_name = "TIME")]
    pub duration: Duration,

    /// Calls that are under way together
    #[arg(long, default_value_t = 100, value_name = "N", help_heading = "For intake")]
    #[arg(value_parser = value_parser!(u32).range(1..=100))]
    pub callers: u32,
    /// Events in each call
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "For intake")]
    #[arg(value_parser = value_parser!(u32).range(1..=100))]
    pub batch: u32,
    /// Open a connection for each call
    #[arg(long, help_heading = "For intake")]
    pub close: bool,
    /// Publish on a bus to users who are not connected
    #[arg(long, help_heading = "For intake")]
    pub absent: bool,
}
