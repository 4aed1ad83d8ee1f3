//! The flags that say where the gateways are, and how clients and events reach them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use url::Url;

use crate::launch::{Launch, Launched};
use crate::plan::{Broadcasts, Churn, Gateway, Plan, Route, Storm};
use crate::tls::{Identity, Trust};

#[derive(Args)]
pub struct Setup {
    /// A gateway's endpoint, such as ws://127.0.0.1:8000/notify or wss://…. Clients are dealt out over several
    #[arg(long, required_unless_present = "start", value_delimiter = ',')]
    #[arg(help_heading = "Gateways")]
    url: Vec<Url>,
    /// Where /api and /metrics are, one for each --url [default: the same host and port]
    #[arg(long, value_delimiter = ',', value_name = "URL", help_heading = "Gateways")]
    api: Vec<Url>,
    /// Start this many gateways on loopback, joined to --bus if given, and stop them afterwards
    #[arg(long, conflicts_with_all = ["url", "api", "clustered"], value_name = "N")]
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
    /// The HMAC secret that signs the clients' tokens
    #[arg(long, env = "DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", hide_env_values = true)]
    #[arg(required_unless_present = "start", help_heading = "Gateways")]
    secret: Option<String>,
    /// The gateways' personal_channel_namespace, if they have one
    #[arg(long, conflicts_with = "start", help_heading = "Gateways")]
    namespace: Option<String>,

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
    /// The gateways relay API calls to each other, so a broadcast goes to one alone
    #[arg(long, conflicts_with = "bus", help_heading = "Publishing")]
    clustered: bool,

    /// Addresses to connect from [default: on loopback, as many as the ports call for]
    #[arg(long, value_delimiter = ',', value_name = "IP", help_heading = "Generator")]
    source: Vec<IpAddr>,
    /// Processes for the measured clients [default: as many as the descriptor limit calls for]
    #[arg(long, value_name = "N", help_heading = "Generator")]
    processes: Option<u32>,
}

impl Setup {
    /// A plan of one idle client, and the gateways that were started for it, if any.
    pub async fn prepare(&self) -> Result<(Plan, Option<Launched>)> {
        let identity = self.tls.then(Identity::generate).transpose()?;
        let mut plan = Plan {
            gateways: self.gateways()?,
            trust: match (&identity, &self.ca) {
                (Some(identity), _) => Trust::Only(identity.certificate.clone()),
                (None, Some(path)) => Trust::read(path)?,
                (None, None) if self.insecure => Trust::Anybody,
                (None, None) => Trust::System,
            },
            api_key: self.api_key.clone(),
            secret: self.secret.clone().unwrap_or_else(fresh_secret),
            namespace: self.namespace.clone(),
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
            drain: Duration::from_secs(5),
            max_p99: None,
        };
        let Some(count) = self.start else { return Ok((plan, None)) };
        let binary = match &self.gateway_binary {
            Some(binary) => std::path::absolute(binary)?,
            None => std::env::current_exe()?.with_file_name("doorbell"),
        };
        let api_key = plan.api_key.get_or_insert_with(fresh_secret);
        let launch = Launch {
            binary: &binary,
            api_key,
            secret: &plan.secret,
            route: &plan.route,
            identity: identity.as_ref(),
            trust: &plan.trust,
        };
        let launched = launch.start(count).await?;
        plan.gateways = launched.gateways();
        Ok((plan, Some(launched)))
    }

    fn gateways(&self) -> Result<Vec<Gateway>> {
        let paired = self.api.is_empty() || self.api.len() == self.url.len();
        ensure!(paired, "give one --api for each --url, or none");
        let gateway = |(index, url): (usize, &Url)| {
            let scheme = match url.scheme() {
                "ws" => "http",
                "wss" => "https",
                _ => bail!("--url must start with ws:// or wss://"),
            };
            let api = match self.api.get(index) {
                Some(api) => api.clone(),
                None => format!("{scheme}://{}", url.authority()).parse().context("bad --url")?,
            };
            ensure!(matches!(api.scheme(), "http" | "https"), "--api must be an http(s):// URL");
            Ok(Gateway { url: url.clone(), api })
        };
        self.url.iter().enumerate().map(gateway).collect()
    }
}

/// It guards only a gateway on loopback that serves nobody else and ends with the run.
fn fresh_secret() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(48).collect()
}
