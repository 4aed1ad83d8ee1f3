//! Finding a NATS server, and signing in to it.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Client, ConnectOptions, ServerAddr};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::time::sleep;
use url::Url;

use crate::broker::refuse_options;
use crate::options::Nats;
use crate::tls::client_config;

/// Where the servers are, and how to sign in to them.
pub struct Connector {
    servers: Vec<Url>,
    /// The other servers of the cluster, as one of them last named them.
    pub(super) announced: Mutex<Vec<String>>,
    options: Nats,
    /// Set if the `tls` section asks for TLS. A URL or the server may also ask for it.
    tls: Option<ClientConfig>,
}

impl Connector {
    pub fn new(options: &Nats) -> Result<Self> {
        let server = |url: &str| {
            // The parser's own message could quote a password.
            let url = url.trim().parse().map(ServerAddr::into_inner).ok().filter(Url::has_host);
            let url = url.context("it must look like nats://HOST:PORT")?;
            refuse_options(&url, &[]).map(|()| url)
        };
        // A lone URL may have a comma in its password.
        let list = options.url.expose();
        let is_one = list.matches("://").count() == 1 && list.rfind('@') > list.rfind(',');
        let servers =
            list.split(|mark| mark == ',' && !is_one).map(server).collect::<Result<_>>()?;
        let tls = options.tls.is_on().then(|| client_config(&options.tls).context("tls"));
        Ok(Self {
            servers,
            announced: Mutex::default(),
            options: options.clone(),
            tls: tls.transpose()?,
        })
    }

    /// Connects to whichever server answers first. `start` makes the caller's own options.
    ///
    /// The servers are tried in a random order, those of the configuration first. Each has a head
    /// start on the next, so that one which is frozen costs little time.
    pub async fn connect(&self, start: impl Fn() -> ConnectOptions) -> Result<Client> {
        let (mut configured, mut announced) = (self.addresses(), self.announced.lock().clone());
        fastrand::shuffle(&mut configured);
        fastrand::shuffle(&mut announced);
        let attempt = |(index, address): (usize, &String)| {
            let (start, address, is_announced) =
                (start(), address.clone(), index >= configured.len());
            Box::pin(async move {
                sleep(HEAD_START * index as u32).await;
                self.connect_to(&address, start, is_announced).await
            })
        };
        let attempts: Vec<_> =
            configured.iter().chain(&announced).enumerate().map(attempt).collect();
        let client = select_ok(attempts).await?.0;
        self.note_announced(&client).await;
        Ok(client)
    }

    /// Remembers the servers that `client` has been told of.
    pub(super) async fn note_announced(&self, client: &Client) {
        let Ok(pool) = client.server_pool().await else { return };
        let configured = self.addresses();
        let addresses = pool.into_iter().map(|server| address(&server.addr.into_inner()));
        *self.announced.lock() =
            addresses.filter(|it| !configured.contains(it)).take(ANNOUNCED_MAX).collect();
    }

    /// The configured servers' URLs without their credentials.
    pub(super) fn addresses(&self) -> Vec<String> {
        self.servers.iter().map(address).collect()
    }

    async fn connect_to(
        &self,
        address: &str,
        start: ConnectOptions,
        is_announced: bool,
    ) -> Result<Client> {
        let Nats { credentials_file, nkey_file, username, password, token, .. } = &self.options;
        // The fewest retries that can be asked for. Ours start from a fresh client.
        let mut start = start.name("doorbell").max_reconnects(1);
        start = start.require_tls(self.tls.is_some() || self.servers[0].scheme() == "tls");
        if let Some(config) = self.tls.clone() {
            start = start.tls_client_config(config);
        }
        // Servers announce IP addresses, while their certificates have the name that was configured.
        let is_ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let name = self.servers[0].host_str().filter(|host| !is_ip(host));
        if let Some(name) = name.filter(|_| is_announced)
            && is_ip(address.parse::<ServerAddr>()?.host())
        {
            start = start.tls_server_name(name);
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let start = match (self.servers[0].username(), self.servers[0].password()) {
            _ if !credentials_file.is_empty() => {
                start.credentials_file(credentials_file).await.context("credentials_file")?
            }
            _ if !nkey_file.is_empty() => {
                let text = tokio::fs::read_to_string(nkey_file).await.context("nkey_file")?;
                let seed = text
                    .split(|mark: char| !mark.is_ascii_alphanumeric())
                    .find(|word| word.starts_with("SU"));
                start.nkey(
                    seed.context("nkey_file: it has no user's seed, which begins with SU")?.into(),
                )
            }
            _ if !username.is_empty() => {
                start.user_and_password(username.clone(), password.expose().into())
            }
            _ if !token.is_empty() => start.token(token.expose().into()),
            ("", None) => start,
            (token, None) => start.token(decode(token)),
            (user, Some(password)) => start.user_and_password(decode(user), decode(password)),
        };
        Ok(start.connect(address).await?)
    }
}

fn address(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}

const HEAD_START: Duration = Duration::from_millis(200);
/// As many as can be tried before the caller gives up.
const ANNOUNCED_MAX: usize = 16;
