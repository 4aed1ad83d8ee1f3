//! The command line.

mod bench;
mod files;
mod run;
mod setup;
mod sign_in;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};
use humantime::parse_duration;

pub use self::bench::BenchArguments;
pub use self::files::ReportFiles;
pub use self::run::RunArguments;
use self::setup::Setup;
use crate::limits::{BUFFERED_BYTES, Side};
use crate::size::ProxyPlace;

/// Load generator and sizing tool for Doorbell.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Hold connections, publish to them, and report what arrived, when, and at what cost.
    #[command(after_help = RUN_EXIT_CODES)]
    Run(Box<RunArguments>),
    /// Step the load up, and work out the memory, cores and limits that a target needs.
    #[command(after_help = SIZE_EXIT_CODES)]
    Size(Box<SizeArguments>),
    /// Name the limits of this host that a load would meet. Changes nothing.
    #[command(after_help = "Exits 1 if a limit must be raised.")]
    Doctor(DoctorArguments),
    /// Send one event to one client of each gateway, and time it.
    #[command(after_help = "Exits 0 if every event arrived in time, and otherwise 2.")]
    Probe(Box<ProbeArguments>),
    /// Put one fixed workload on one server of any make on this host, and print what it cost.
    Bench(Box<BenchArguments>),
    /// Hold connections for the run that started this process.
    #[command(hide = true)]
    Worker,
    /// Become a gateway that ends with the run that started this process.
    #[command(hide = true)]
    Gateway { binary: PathBuf },
}

#[derive(Args)]
pub struct SizeArguments {
    #[command(flatten)]
    pub setup: Setup,

    /// Clients in the last step
    #[arg(long, default_value_t = 15_000, value_name = "N", help_heading = "Load to measure")]
    pub connections: u32,
    /// Personal events a second in the last step
    #[arg(long, default_value_t = 1000, help_heading = "Load to measure")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub rate: u32,
    /// The size of an event's data
    #[arg(long, default_value_t = 120, value_name = "N", help_heading = "Load to measure")]
    pub payload_bytes: usize,
    /// Equal steps in which connections and rate rise. An idle one follows them
    #[arg(long, default_value_t = 3, value_name = "N", help_heading = "Load to measure")]
    #[arg(value_parser = value_parser!(u32).range(2..=100))]
    pub steps: u32,
    /// How long each step lasts [default: the gateway's heartbeat interval]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    #[arg(help_heading = "Load to measure")]
    pub step_duration: Option<Duration>,
    /// The latency budget. Stepping stops where the 99th percentile is above it
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    #[arg(help_heading = "Load to measure")]
    pub max_p99: Option<Duration>,

    /// The connections to size for [default: --connections]
    #[arg(long, value_name = "N", help_heading = "Load to size for")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub target_connections: Option<u32>,
    /// The events a second to size for [default: --rate]
    #[arg(long, value_name = "RATE", help_heading = "Load to size for")]
    pub target_rate: Option<u32>,
    /// The gateway processes that will share them [default: on each node, as many as were measured]
    #[arg(long, value_name = "N", help_heading = "Load to size for")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub target_gateways: Option<u32>,
    /// The hosts that will share the gateways
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Load to size for")]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub target_nodes: u32,
    /// The hosts that may fail at once [default: 1, or 0 if there is only one]
    #[arg(long, value_name = "N", help_heading = "Load to size for")]
    pub lose_nodes: Option<u32>,
    /// Where a proxy will stand between clients and gateways
    #[arg(long, value_enum, value_name = "PLACE", help_heading = "Load to size for")]
    pub proxy: Option<ProxyPlace>,

    #[command(flatten)]
    pub files: ReportFiles,
}

#[derive(Args)]
pub struct DoctorArguments {
    /// The connections that this host is to hold
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub connections: u32,
    /// What runs on this host
    #[arg(long, value_enum, default_value_t = Side::Gateway)]
    pub side: Side,
    /// The gateway processes that share the connections
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub gateways: u32,
    /// The generator's or proxy's source addresses [default: one, or with --side both as many as needed]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub sources: Option<u32>,
    /// Clients that connect in the same instant [default: one in a hundred]
    #[arg(long, value_name = "N")]
    pub burst: Option<u32>,
    /// What the kernel holds for the average connection, at the worst moment
    #[arg(long, default_value_t = BUFFERED_BYTES, value_name = "N")]
    pub buffered_bytes: u32,
}

#[derive(Args)]
pub struct ProbeArguments {
    #[command(flatten)]
    pub setup: Setup,
    /// The longest that connecting and the event may take together, for each gateway
    #[arg(long, value_parser = parse_duration, default_value = "5s", value_name = "TIME")]
    pub timeout: Duration,
}

const RUN_EXIT_CODES: &str = "Exit codes:
  0    every client connected, and every event arrived once and in order
  1    a shortfall, a lost, repeated or reordered event, or a missed --rate or --max-p99
  2    the run could not be made: a wrong flag, URL, key or secret
  3    inconclusive: the generator was the limit
  130  interrupted; the report covers the run so far";

const SIZE_EXIT_CODES: &str = "Exit codes:
  0    every step passed, and this host fits the target
  1    this host does not fit, or a step failed; the answer rests on those before it
  2    nothing could be measured: a wrong flag, URL, key or secret
  3    inconclusive: the generator was the limit in a step
  130  interrupted; the report covers the steps so far";
