//! The command line, and the plan that it asks for.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use humantime::parse_duration;
use url::Url;

use crate::plan::{Broadcasts, Churn, Gateway, Plan, Route, Storm};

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
    #[command(after_help = EXIT_CODES)]
    Run(Box<RunArguments>),
    /// Hold connections for the run that started this process.
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
pub struct RunArguments {
    /// A gateway's endpoint, such as ws://127.0.0.1:8000/notify. Clients are dealt out over several
    #[arg(long, required = true, value_delimiter = ',', help_heading = "Gateways")]
    url: Vec<Url>,
    /// Where /api and /metrics are, one for each --url [default: the same host and port]
    #[arg(long, value_delimiter = ',', value_name = "URL", help_heading = "Gateways")]
    api: Vec<Url>,
    /// The key for /api and /metrics
    #[arg(long, env = "DOORBELL_HTTP_API_KEY", hide_env_values = true, help_heading = "Gateways")]
    api_key: Option<String>,
    /// The HMAC secret that signs the clients' tokens
    #[arg(long, env = "DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", hide_env_values = true)]
    #[arg(help_heading = "Gateways")]
    secret: String,
    /// The gateways' personal_channel_namespace, if they have one
    #[arg(long, help_heading = "Gateways")]
    namespace: Option<String>,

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
    /// The size of a personal event's data. Its stamp takes about 60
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

    /// Publish on this nats:// or redis:// broker, and not through the API
    #[arg(long, value_name = "URL", help_heading = "Publishing")]
    bus: Option<Url>,
    /// The gateways' bus.subject
    #[arg(long, default_value = "doorbell.publish", help_heading = "Publishing")]
    subject: String,
    /// Publish in /api/batch calls of this many events, all due at the same moment
    #[arg(long, conflicts_with = "bus", value_name = "N", help_heading = "Publishing")]
    batch: Option<u32>,
    /// API calls under way at once, for each gateway
    #[arg(long, default_value_t = 8, conflicts_with = "bus", value_name = "N")]
    #[arg(help_heading = "Publishing")]
    publishers: u32,
    /// The gateways relay API calls to each other, so a broadcast goes to one alone
    #[arg(long, conflicts_with = "bus", help_heading = "Publishing")]
    clustered: bool,

    /// Addresses to connect from [default: on loopback, as many as the ports call for]
    #[arg(long, value_delimiter = ',', value_name = "IP", help_heading = "Generator")]
    source: Vec<IpAddr>,
    /// Processes for the measured clients [default: as many as the descriptor limit calls for]
    #[arg(long, value_name = "N", help_heading = "Generator")]
    processes: Option<u32>,

    /// After the run, how long nothing must arrive before what is missing counts as lost
    #[arg(long, value_parser = parse_duration, default_value = "5s", value_name = "TIME")]
    #[arg(help_heading = "Results")]
    drain: Duration,
    /// Fail if the 99th percentile of personal events' latency is above this, such as 100ms
    #[arg(long, value_parser = parse_duration, value_name = "TIME", help_heading = "Results")]
    max_p99: Option<Duration>,
    /// Write the report, with a timeline by the second
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub json: Option<PathBuf>,
    /// Write each second's latencies, in microseconds, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub hdr_log: Option<PathBuf>,
}

impl RunArguments {
    pub fn plan(&self) -> Result<Plan> {
        let preset = self.scenario.preset();
        let duration = self.duration.unwrap_or(preset.duration);
        let part = |share: f64| (f64::from(self.connections) * share).ceil() as u32;
        let slow_share = self.slow_share.unwrap_or(preset.slow_share);
        ensure!((0.0..=1.0).contains(&slow_share), "--slow-share must be from 0 to 1");
        let churn_rate = self.churn.unwrap_or(preset.churn_rate);
        Ok(Plan {
            gateways: self.gateways()?,
            api_key: self.api_key.clone(),
            secret: self.secret.clone(),
            namespace: self.namespace.clone(),
            route: match self.bus.clone() {
                Some(url) => Route::Bus { url, subject: self.subject.clone() },
                None => Route::Api { publishers: self.publishers, clustered: self.clustered },
            },
            batch: self.batch,
            connections: self.connections,
            connect_rate: self.connect_rate,
            sources: self.source.clone(),
            processes: self.processes,
            duration,
            rate: self.rate.unwrap_or(preset.rate),
            payload_bytes: self.payload_bytes,
            broadcasts: Broadcasts {
                count: self.broadcasts.unwrap_or(preset.broadcasts),
                payload_bytes: self.broadcast_bytes,
                at: self.broadcast_at.unwrap_or(duration / 2),
                interval: self.broadcast_interval,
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
            drain: self.drain,
            max_p99: self.max_p99,
        })
    }

    fn gateways(&self) -> Result<Vec<Gateway>> {
        let paired = self.api.is_empty() || self.api.len() == self.url.len();
        ensure!(paired, "give one --api for each --url, or none");
        let gateway = |(index, url): (usize, &Url)| {
            ensure!(url.scheme() == "ws", "--url must start with ws://");
            let api = match self.api.get(index) {
                Some(api) => api.clone(),
                None => format!("http://{}", url.authority()).parse().context("bad --url")?,
            };
            ensure!(matches!(api.scheme(), "http" | "https"), "--api must be an http(s):// URL");
            Ok(Gateway { url: url.clone(), api })
        };
        self.url.iter().enumerate().map(gateway).collect()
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

const EXIT_CODES: &str = "Exit codes:
  0    every client connected, and every event arrived once and in order
  1    a shortfall, a lost, repeated or reordered event, or a missed --max-p99
  2    the run could not be made: a wrong flag, URL, key or secret
  130  interrupted; the report covers the run so far";
