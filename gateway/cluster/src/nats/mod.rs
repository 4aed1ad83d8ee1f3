//! NATS, with JetStream where it is an engine.
//!
//! The [`Connector`] is the one way to it, for the bus, the engine and the consumers.

mod connection;
mod revocations;
mod store;

use anyhow::{Context, Result};
use async_nats::{Client, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
pub(crate) use store::Streams;
use url::Url;

use crate::broker::refuse_options;
use crate::options::Nats;

/// Where the servers are, and how to sign in to them.
pub struct Connector {
    servers: Vec<Url>,
    options: Nats,
    /// Set where the authorities are not the system's.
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
        let tls = options.tls.authorities()?.map(|pem| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
            let builder = ClientConfig::builder_with_provider(default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?;
            anyhow::Ok(builder.with_root_certificates(roots).with_no_client_auth())
        });
        Ok(Self { servers, options: options.clone(), tls: tls.transpose()? })
    }

    /// Connects to any of the servers. `start` has the caller's own options.
    pub async fn connect(&self, start: ConnectOptions) -> Result<Client> {
        let Nats { credentials_file, username, password, token, tls, .. } = &self.options;
        // The fewest retries that can be asked for. Ours start from a fresh client.
        let mut start = start.name("doorbell").max_reconnects(1);
        start = start.require_tls(tls.enabled || self.tls.is_some());
        if let Some(config) = self.tls.clone() {
            start = start.tls_client_config(config);
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let start = match (self.servers[0].username(), self.servers[0].password()) {
            _ if !credentials_file.is_empty() => {
                start.credentials_file(credentials_file).await.context("credentials_file")?
            }
            _ if !username.is_empty() => {
                start.user_and_password(username.clone(), password.expose().into())
            }
            _ if !token.is_empty() => start.token(token.expose().into()),
            ("", None) => start,
            (token, None) => start.token(decode(token)),
            (user, Some(password)) => start.user_and_password(decode(user), decode(password)),
        };
        Ok(start.connect(self.addresses()).await?)
    }

    /// The servers' URLs without their credentials.
    fn addresses(&self) -> Vec<String> {
        let place = url::Position::BeforeHost..url::Position::AfterPort;
        let address = |url: &Url| format!("{}://{}", url.scheme(), &url[place.clone()]);
        self.servers.iter().map(address).collect()
    }
}
