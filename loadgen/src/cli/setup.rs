//! The flags that say where the gateways are, and how clients and events reach them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use url::Url;

use super::sign_in::SignInArguments;
use crate::endpoint::Endpoint;
use crate::launch::{Launch, Launched, fresh_secret};
use crate::plan::{Broadcasts, Churn, Conduct, Gateway, Plan, Route, Storm};
use crate::protocol::{Protocol, as_http};
use crate::tls::{Identity, Trust};

#[derive(Args)]
pub struct Setup {
    /// A gateway's endpoint, such as wss://mail.example/notify. Clients are dealt out over several
    #[arg(long, required_unless_present = "start", value_delimiter = ',')]
    #[arg(help_heading = "Gateways")]
    url: Vec<Url>,
    /// Where /api and /metrics are, one for each --url [default: the same host and port]
    #[arg(long, value_delimiter = ',', value_name = "URL", help_heading = "Gateways")]
    api: Vec<Url>,
    /// Start this many gateways on loopback, joined to --bus if given, and stop them afterwards
    #[arg(long, conflicts_with_all = ["url", "api"], value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000), help_heading = "Gateways")]
    start: Option<u32>,
    /// The program that --start runs [default: the doorbell beside this program]
    #[arg(long, conflicts_with = "url", value_name = "FILE", help_heading = "Gateways")]
    gateway_binary: Option<PathBuf>,
    /// Start the gateways with TLS, on a certificate that is made for the run
    #[arg(long, conflicts_with = "url", help_heading = "Gateways")]
    tls: bool,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, conflicts_with = "start", value_name = "FILE", help_heading = "Gateways")]
    ca: Option<PathBuf>,
    /// Trust any certificate. Whoever answers gets the API key and valid tokens
    #[arg(long, conflicts_with_all = ["start", "ca"], help_heading = "Gateways")]
    insecure: bool,
    /// The key for /api and /metrics
    #[arg(long, env = "DOORBELL_HTTP_API_KEY", hide_env_values = true, help_heading = "Gateways")]
    api_key: Option<String>,

    /// The gateways' personal_channel_namespace, if they have one
    #[arg(long, conflicts_with = "start", help_heading = "Gateways")]
    namespace: Option<String>,

    /// What clients speak [default: what is usual at --url, so sse at https://…/notify]
    #[arg(long, value_enum, help_heading = "Clients")]
    protocol: Option<Protocol>,
    /// Acknowledge events that ask for it. With --start, also turn receipts on and count the reports
    #[arg(long, help_heading = "Clients")]
    receipts: bool,
    /// Be the gateways' reports.endpoint at this address, and expect a report of every event
    #[arg(long, requires = "receipts", value_name = "IP:PORT", help_heading = "Clients")]
    reports: Option<SocketAddr>,
    /// Connect again and resume when a connection ends, and repeat API calls that fail
    #[arg(long, help_heading = "Clients")]
    reconnect: bool,

    /// Publish on this nats:// or redis:// broker, and not through the API
    #[arg(long, value_name = "URL", help_heading = "Publishing")]
    bus: Option<Url>,
    /// The gateways' bus.subject
    #[arg(long, default_value = "doorbell.publish", help_heading = "Publishing")]
    subject: String,
    /// Publish in /api/batch calls of this many events, all due at the same moment
    #[arg(long, conflicts_with = "bus", value_name = "N", help_heading = "Publishing")]
    batch: Option<u32>,
    /// The most API calls under way at once, for each gateway [default: as many as it takes, up to 256]
    #[arg(long, conflicts_with = "bus", value_name = "N")]
    #[arg(help_heading = "Publishing")]
    publishers: Option<u32>,
    /// The gateways share a bus or an engine, so any of them can take any call or client
    #[arg(long, conflicts_with = "bus", help_heading = "Publishing")]
    clustered: bool,

    /// Addresses to connect from [default: on loopback, as many as the ports call for]
    #[arg(long, value_delimiter = ',', value_name = "IP", help_heading = "Generator")]
    source: Vec<IpAddr>,
    /// Processes for the measured clients [default: as many as the descriptor limit calls for]
    #[arg(long, value_name = "N", help_heading = "Generator")]
    processes: Option<u32>,

    #[command(flatten)]
    sign_in: SignInArguments,
}

impl Setup {
    /// A plan of one idle client, and the gateways that were started for it, if any.
    pub async fn prepare(&self) -> Result<(Plan, Option<Launched>)> {
        let identity = self.tls.then(Identity::generate).transpose()?;
        let secret = self.sign_in.secret.clone().or_else(|| self.start.map(|_| fresh_secret()));
        let usual = self.url.first().map_or(Protocol::Notify, Protocol::usual_at);
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let reports = self.reports.or((self.receipts && self.start.is_some()).then_some(any_port));
        let mut plan = Plan {
            gateways: self.gateways()?,
            trust: match (&identity, &self.ca) {
                (Some(identity), _) => Trust::Only(identity.certificate.clone()),
                (None, Some(path)) => Trust::read(path)?,
                (None, None) if self.insecure => Trust::Anybody,
                (None, None) => Trust::System,
            },
            api_key: self.api_key.clone(),
            sign_in: self.sign_in.sign_in(secret.as_deref())?,
            accounts: self.sign_in.accounts()?,
            namespace: self.namespace.clone(),
            broadcast_channel: None,
            conduct: Conduct {
                protocol: self.protocol.unwrap_or(usual),
                sends_receipts: self.receipts,
                comes_back: self.reconnect,
            },
            endpoint: reports.map(Endpoint::start).transpose()?,
            route: match self.bus.clone() {
                Some(url) => Route::Bus { url, subject: self.subject.clone() },
                None => Route::Api { publishers: self.publishers, clustered: self.clustered },
            },
            batch: self.batch,
            connections: 1,
            connect_rate: None,
            sources: self.source.clone(),
            processes: self.processes,
            duration: Duration::from_secs(1),
            rate: 0,
            payload_bytes: 0,
            broadcasts: Broadcasts::default(),
            slow_clients: 0,
            storm: Storm::default(),
            churn: Churn::default(),
            outage: None,
            drain: Duration::from_secs(5),
            max_p99: None,
            max_missed: None,
        };
        let Some((count, secret)) = self.start.zip(secret) else { return Ok((plan, None)) };
        let binary = match &self.gateway_binary {
            Some(binary) => std::path::absolute(binary)?,
            None => std::env::current_exe()?.with_file_name("doorbell"),
        };
        plan.api_key.get_or_insert_with(fresh_secret);
        let launch =
            Launch { binary: &binary, plan: &plan, secret: &secret, identity: identity.as_ref() };
        let launched = launch.start(count).await?;
        plan.gateways = launched.gateways();
        Ok((plan, Some(launched)))
    }

    fn gateways(&self) -> Result<Vec<Gateway>> {
        let paired = self.api.is_empty() || self.api.len() == self.url.len();
        ensure!(paired, "give one --api for each --url, or none");
        let gateway = |(index, url): (usize, &Url)| {
            let root = as_http(url)?.join("/")?;
            let api = self.api.get(index).cloned().unwrap_or(root);
            ensure!(matches!(api.scheme(), "http" | "https"), "--api must be an http(s):// URL");
            Ok(Gateway { url: url.clone(), api })
        };
        self.url.iter().enumerate().map(gateway).collect()
    }
}
