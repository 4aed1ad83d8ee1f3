//! The flags of `run`, and the plan that they ask for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use humantime::parse_duration;
use rustix::process::Signal;

use super::files::ReportFiles;
use super::setup::Setup;
use crate::launch::Launched;
use crate::plan::{Broadcasts, Churn, Conduct, Outage, Plan, Storm};

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub setup: Setup,

    /// A set of defaults for the flags below, which combine freely
    #[arg(long, value_enum, default_value_t = Scenario::Mailbox, help_heading = "Load")]
    scenario: Scenario,
    /// Clients, each a user of its own
    #[arg(long, default_value_t = 1000, value_name = "N", help_heading = "Load")]
    connections: u32,
    /// Personal events a second, to random users [default: 1000]
    #[arg(long, help_heading = "Load")]
    rate: Option<u32>,
    /// How long events flow, once all clients are connected [default: 10s]
    #[arg(long, value_parser = parse_duration, help_heading = "Load")]
    duration: Option<Duration>,
    /// The size of a personal event's data. Its stamp takes about 70
    #[arg(long, default_value_t = 120, value_name = "N", help_heading = "Load")]
    payload_bytes: usize,
    /// New connections a second [default: as fast as they are accepted]
    #[arg(long, value_name = "RATE", help_heading = "Load")]
    connect_rate: Option<u32>,

    /// Events to a channel that every client has
    #[arg(long, value_name = "N", help_heading = "Broadcasts")]
    broadcasts: Option<u32>,
    /// The size of a broadcast's data
    #[arg(long, default_value_t = 8192, value_name = "N", help_heading = "Broadcasts")]
    broadcast_bytes: usize,
    /// When the first is due [default: halfway]
    #[arg(long, value_parser = parse_duration, value_name = "TIME", help_heading = "Broadcasts")]
    broadcast_at: Option<Duration>,
    /// The time from each to the next
    #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "TIME")]
    #[arg(help_heading = "Broadcasts")]
    broadcast_interval: Duration,
    /// Send them once all personal events have arrived, and cost them apart. Implies at least one
    #[arg(long, conflicts_with_all = ["broadcast_at", "broadcast_interval"])]
    #[arg(help_heading = "Broadcasts")]
    broadcast_last: bool,

    /// A channel that every client is in [default: a new one, which their tokens name]
    #[arg(long, value_name = "CHANNEL", help_heading = "Broadcasts")]
    broadcast_channel: Option<String>,

    /// The share of clients, from 0 to 1, that never read. What they miss is no loss
    #[arg(long, value_name = "SHARE", help_heading = "Disturbances")]
    slow_share: Option<f64>,
    /// Clients that are reset and reconnect all at once. They get no personal events
    #[arg(long, value_name = "N", help_heading = "Disturbances")]
    storm: Option<u32>,
    /// When the storm breaks [default: halfway]
    #[arg(long, value_parser = parse_duration, value_name = "TIME", help_heading = "Disturbances")]
    storm_at: Option<Duration>,
    /// Clients a second that are reset and reconnect
    #[arg(long, value_name = "RATE", help_heading = "Disturbances")]
    churn: Option<u32>,
    /// Clients that take turns to churn. They get no personal events [default: a tenth]
    #[arg(long, value_name = "N", help_heading = "Disturbances")]
    churn_clients: Option<u32>,
    /// When to drain the last gateway of --start, by a TERM. Implies --reconnect
    #[arg(long, conflicts_with = "url", value_parser = parse_duration, value_name = "TIME")]
    #[arg(help_heading = "Disturbances")]
    stop_at: Option<Duration>,
    /// When to kill it instead
    #[arg(long, conflicts_with_all = ["url", "stop_at"], value_parser = parse_duration)]
    #[arg(value_name = "TIME", help_heading = "Disturbances")]
    kill_at: Option<Duration>,

    /// After the run, how long nothing must arrive before what is missing counts as lost
    #[arg(long, value_parser = parse_duration, default_value = "5s", value_name = "TIME")]
    #[arg(help_heading = "Results")]
    drain: Duration,
    /// Fail if the 99th percentile of personal events' latency is above this, such as 100ms
    #[arg(long, value_parser = parse_duration, value_name = "TIME", help_heading = "Results")]
    max_p99: Option<Duration>,
    /// Fail if clients that came back have missed more events than this, even though they were told
    #[arg(long, value_name = "N", help_heading = "Results")]
    max_missed: Option<u64>,
    #[command(flatten)]
    pub files: ReportFiles,
    /// Write each second's latencies, in microseconds, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub hdr_log: Option<PathBuf>,
}

impl RunArguments {
    pub fn plan(&self, base: Plan, launched: Option<&Launched>) -> Result<Plan> {
        let end =
            self.stop_at.map(|at| (at, Signal::TERM)).or(self.kill_at.map(|at| (at, Signal::KILL)));
        let outage = end.zip(launched.and_then(Launched::last_process));
        let outage = outage.map(|((at, signal), process)| Outage { process, signal, at });
        let comes_back = base.conduct.comes_back || outage.is_some();
        let preset = self.scenario.preset();
        let duration = self.duration.unwrap_or(preset.duration);
        let part = |share: f64| (f64::from(self.connections) * share).ceil() as u32;
        let slow_share = self.slow_share.unwrap_or(preset.slow_share);
        ensure!((0.0..=1.0).contains(&slow_share), "--slow-share must be from 0 to 1");
        let rate = self.rate.unwrap_or(preset.rate);
        ensure!(
            rate > 0 || self.max_p99.is_none(),
            "--max-p99 is for personal events, and --rate is 0"
        );
        let churn_rate = self.churn.unwrap_or(preset.churn_rate);
        let broadcast_at = if self.broadcast_last { Duration::ZERO } else { duration / 2 };
        Ok(Plan {
            connections: self.connections,
            connect_rate: self.connect_rate,
            duration,
            rate,
            payload_bytes: self.payload_bytes,
            broadcasts: Broadcasts {
                count: self.broadcasts.unwrap_or(preset.broadcasts).max(self.broadcast_last.into()),
                payload_bytes: self.broadcast_bytes,
                at: self.broadcast_at.unwrap_or(broadcast_at),
                interval: self.broadcast_interval,
                are_last: self.broadcast_last,
            },
            slow_clients: part(slow_share),
            storm: Storm {
                clients: self.storm.unwrap_or(part(preset.storm_share)),
                at: self.storm_at.unwrap_or(duration / 2),
            },
            churn: match churn_rate {
                0 => Churn::default(),
                rate => Churn { clients: self.churn_clients.unwrap_or(part(0.1)), rate },
            },
            outage,
            conduct: Conduct { comes_back, ..base.conduct },
            broadcast_channel: self.broadcast_channel.clone(),
            drain: self.drain,
            max_p99: self.max_p99,
            max_missed: self.max_missed,
            ..base
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// Connections and heartbeats alone
    Idle,
    /// Events to random users
    Mailbox,
    /// Mailbox, and one event to all
    Broadcast,
    /// Mailbox, while half of the clients reconnect at once
    Storm,
    /// Mailbox and 100 broadcasts, with a tenth of the clients not reading
    Slow,
    /// Mailbox, while 100 clients a second reconnect
    Churn,
    /// Churn, for 20 minutes
    Soak,
}

impl Scenario {
    fn preset(self) -> Preset {
        let mailbox = Preset { rate: 1000, duration: Duration::from_secs(10), ..Preset::default() };
        match self {
            Self::Idle => Preset { rate: 0, ..mailbox },
            Self::Mailbox => mailbox,
            Self::Broadcast => Preset { broadcasts: 1, ..mailbox },
            Self::Storm => Preset { storm_share: 0.5, ..mailbox },
            Self::Slow => Preset { slow_share: 0.1, broadcasts: 100, ..mailbox },
            Self::Churn => Preset { churn_rate: 100, ..mailbox },
            Self::Soak => Preset { duration: Duration::from_mins(20), ..Self::Churn.preset() },
        }
    }
}

#[derive(Default)]
struct Preset {
    rate: u32,
    duration: Duration,
    broadcasts: u32,
    slow_share: f64,
    storm_share: f64,
    churn_rate: u32,
}
