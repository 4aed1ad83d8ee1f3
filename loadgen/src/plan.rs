//! What a run is to do.

use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::HeaderMap;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::accounts::Accounts;
use crate::endpoint::Endpoint;
use crate::protocol::{Protocol, has_tls};
use crate::sign_in::SignIn;
use crate::tls::Trust;

/// One run. Its moments count from the start of the event phase, when all clients are connected.
///
/// Users are numbered from zero, and each has one connection, to gateway `user % gateways.len()`.
#[derive(Clone)]
pub struct Plan {
    pub gateways: Vec<Gateway>,
    pub trust: Trust,
    pub api_key: Option<String>,
    pub sign_in: SignIn,
    /// Without them, each run makes up its own.
    pub accounts: Option<Accounts>,
    pub namespace: Option<String>,
    pub broadcast_channel: Option<String>,
    pub conduct: Conduct,
    /// Where the gateways send their reports, if those are to be counted.
    pub endpoint: Option<Endpoint>,
    pub route: Route,
    /// Events in each `/api/batch` call. Without it, each has an `/api/publish` call.
    pub batch: Option<u32>,
    /// All clients, the slow, storming and churning ones included.
    pub connections: u32,
    pub connect_rate: Option<u32>,
    pub sources: Vec<IpAddr>,
    pub processes: Option<u32>,
    pub duration: Duration,
    /// Personal events a second.
    pub rate: u32,
    pub payload_bytes: usize,
    pub broadcasts: Broadcasts,
    pub slow_clients: u32,
    pub storm: Storm,
    pub churn: Churn,
    pub outage: Option<Outage>,
    pub drain: Duration,
    pub max_p99: Option<Duration>,
    pub max_missed: Option<u64>,
}

impl Plan {
    /// Refuses a plan that is out of bounds or at odds with itself, naming the flag.
    pub fn check(&self) -> Result<()> {
        within("the number of --url", self.gateways.len(), 1..=1000)?;
        within("--connections", self.connections, 1..=100_000_000)?;
        within("--connect-rate", self.connect_rate.unwrap_or(1), 1..=RATE_MAX)?;
        within("--rate", self.rate, 0..=RATE_MAX)?;
        within("--churn", self.churn.rate, 0..=RATE_MAX)?;
        within("--duration", self.duration, Duration::from_millis(1)..=DURATION_MAX)?;
        within("--drain", self.drain, Duration::from_millis(1)..=DURATION_MAX)?;
        within("--payload-bytes", self.payload_bytes, 0..=PAYLOAD_BYTES_MAX)?;
        within("--broadcast-bytes", self.broadcasts.payload_bytes, 0..=PAYLOAD_BYTES_MAX)?;
        within("--broadcasts", self.broadcasts.count, 0..=10_000_000)?;
        within("--batch", self.batch.unwrap_or(1), 1..=10_000)?;
        within("--processes", self.processes.unwrap_or(1), 1..=PROCESSES_MAX)?;
        self.check_sign_in()?;
        match &self.route {
            Route::Api { publishers, .. } => {
                within("--publishers", publishers.unwrap_or(1), 1..=10_000)?
            }
            Route::Bus { subject, .. } => {
                let is_word = !subject.is_empty() && !subject.contains(char::is_whitespace);
                ensure!(is_word, "--subject must be one word");
            }
        }

        let others = [self.slow_clients, self.storm.clients, self.churn.clients];
        let others: u64 = others.into_iter().map(u64::from).sum();
        ensure!(
            others + u64::from(self.publishes()) <= u64::from(self.connections),
            "{others} of {} connections are slow, storm or churn, which leaves none to measure",
            self.connections
        );
        ensure!(self.churn.rate == 0 || self.churn.clients > 0, "--churn-clients must not be 0");
        within("--storm-at", self.storm.at, Duration::ZERO..=self.duration)?;
        if let Some(outage) = self.outage {
            within(
                "the time to stop or kill a gateway",
                outage.at,
                Duration::ZERO..=self.duration,
            )?;
            let has_stand_in = self.gateways.len() > 1 && self.route.reaches_all();
            ensure!(
                has_stand_in,
                "to lose a gateway, start two or more, with --bus or --clustered"
            );
        }
        let Broadcasts { count, at, interval, .. } = self.broadcasts;
        let last = at.saturating_add(interval.saturating_mul(count.saturating_sub(1)));
        ensure!(last <= self.duration, "the last broadcast is due at {last:?}, after --duration");
        Ok(())
    }

    fn check_sign_in(&self) -> Result<()> {
        let (listed, needed) = (self.accounts.as_ref().and_then(Accounts::count), self.connections);
        if let Some(listed) = listed.filter(|&listed| listed < needed as usize) {
            bail!("--tokens has {listed} users, and --connections is {needed}");
        }
        match &self.sign_in.signer {
            Some(signer) => _ = signer.sign("user", vec!["channel".into()])?,
            None => ensure!(
                self.broadcasts.count == 0 || self.broadcast_channel.is_some(),
                "these clients cannot be put in a new channel, so name one of theirs in --broadcast-channel"
            ),
        }
        Ok(())
    }

    /// For the gateways' API and metrics.
    pub fn http_client(&self) -> Result<reqwest::Client> {
        let mut headers = HeaderMap::new();
        if let Some(key) = &self.api_key {
            headers
                .insert("x-api-key", key.parse().context("--api-key cannot be sent in a header")?);
        }
        Ok(self.trust.http_client()?.default_headers(headers).build()?)
    }

    /// Whether every gateway is on the generator's own host.
    pub fn is_on_loopback(&self) -> bool {
        self.gateways.iter().all(|it| resolve(&it.url).is_ok_and(|it| it.ip().is_loopback()))
    }

    /// Whether any client speaks TLS.
    pub fn has_tls(&self) -> bool {
        self.gateways.iter().any(|gateway| has_tls(&gateway.url))
    }

    /// The most calls that one gateway has under way. Each takes a descriptor at both ends.
    pub fn calls_max(&self) -> u32 {
        match self.route {
            Route::Api { publishers: Some(given), .. } => given,
            Route::Api { .. } => (8192 / self.gateways.len() as u32).min(256),
            Route::Bus { .. } => 1,
        }
    }

    pub fn publishes(&self) -> bool {
        self.rate > 0 || self.broadcasts.count > 0
    }

    /// How many turns at `rate` a second are due within the event phase.
    pub fn turns_at(&self, rate: u32) -> u64 {
        (self.duration.as_nanos() * u128::from(rate)).div_ceil(1_000_000_000) as u64
    }

    /// How many times a client is due to be reset, by the storm and the churn.
    pub fn reconnects(&self) -> u64 {
        u64::from(self.storm.clients) + self.turns_at(self.churn.rate)
    }

    /// The users that have a role. The roles follow each other in the order of [`Role::ALL`].
    pub fn users(&self, role: Role) -> Range<u32> {
        let churning = self.connections - self.churn.clients;
        let storming = churning - self.storm.clients;
        let slow = storming - self.slow_clients;
        match role {
            Role::Measured => 0..slow,
            Role::Slow => slow..storming,
            Role::Storming => storming..churning,
            Role::Churning => churning..self.connections,
        }
    }
}

#[derive(Clone)]
pub struct Gateway {
    pub url: Url,
    pub api: Url,
}

impl Gateway {
    /// The URL of `path` under the API's base, which may have a prefix of its own.
    pub fn endpoint(&self, path: &str) -> Url {
        let mut url = self.api.clone();
        url.set_path(&format!("{}/{path}", self.api.path().trim_end_matches('/')));
        url
    }
}

/// How events reach the gateways.
#[derive(Clone)]
pub enum Route {
    /// A personal event goes to the gateway that holds its user. A broadcast goes to all, unless
    /// they are `clustered` and pass it on themselves.
    Api {
        publishers: Option<u32>,
        clustered: bool,
    },
    Bus {
        url: Url,
        subject: String,
    },
}

impl Route {
    /// Whether every gateway hears every event.
    pub fn reaches_all(&self) -> bool {
        matches!(self, Self::Bus { .. } | Self::Api { clustered: true, .. })
    }
}

/// How all clients behave.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Conduct {
    pub protocol: Protocol,
    pub sends_receipts: bool,
    /// A client whose connection ends connects again and resumes. A call that fails is made again.
    pub comes_back: bool,
}

/// The end of one of the gateways that the run has started.
#[derive(Clone, Copy)]
pub struct Outage {
    pub process: Pid,
    pub signal: Signal,
    pub at: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Broadcasts {
    pub count: u32,
    pub payload_bytes: usize,
    pub at: Duration,
    pub interval: Duration,
    /// They wait until the event phase has drained, and `at` counts from then.
    pub are_last: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Storm {
    pub clients: u32,
    pub at: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Churn {
    pub clients: u32,
    pub rate: u32,
}

/// What a client does for the whole run.
///
/// Whether a client that comes and goes should have had an event cannot be told from outside. So
/// only those that stay and read are measured, and the count of their losses is exact.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Role {
    Measured,
    /// Is sent events, and reads nothing after its `connect` push.
    Slow,
    Storming,
    Churning,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Measured, Self::Slow, Self::Storming, Self::Churning];
}

/// The address that a URL names. IPv4 is preferred, since most servers listen only there.
pub fn resolve(url: &Url) -> Result<SocketAddr> {
    let unknown = || format!("cannot resolve {}", url.host_str().unwrap_or_default());
    let addresses = url.socket_addrs(|| None).with_context(unknown)?;
    addresses.into_iter().min_by_key(SocketAddr::is_ipv6).with_context(unknown)
}

fn within<T: Debug + PartialOrd>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    let (low, high) = (range.start(), range.end());
    ensure!(range.contains(&value), "{name} must be from {low:?} to {high:?}, not {value:?}");
    Ok(())
}

pub const DURATION_MAX: Duration = Duration::from_hours(7 * 24);
pub const PAYLOAD_BYTES_MAX: usize = 16 << 20;
pub const PROCESSES_MAX: u32 = 5000;
const RATE_MAX: u32 = 10_000_000;
