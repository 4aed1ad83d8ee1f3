//! A configuration, checked and made ready for use.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use compact_str::format_compact;
use ipnet::IpNet;
use parking_lot::RwLock;

use crate::auth::{ApiKey, Origins, Verifier};
use crate::config::{ChannelOptions, Config, DataFormat};
use crate::protocol::{ChannelName, Error, Publication};
use crate::tls;

pub struct Settings {
    pub config: Config,
    pub verifier: Verifier,
    /// Set where subscription tokens have keys of their own.
    pub subscription_verifier: Option<Verifier>,
    pub origins: Origins,
    pub api_key: ApiKey,
    pub tls: Option<tls::Identity>,
    proxies: Vec<IpNet>,
    /// The request headers that some webhook lists.
    pub forwarded_headers: Vec<String>,
    /// Serve only requests whose `Host` is a loopback name, so that DNS rebinding gains nothing.
    pub loopback_only: bool,
    /// What stands before the user id in a personal channel's name.
    pub personal_prefix: ChannelName,
}

impl Settings {
    pub fn new(mut config: Config) -> Result<Self> {
        config.fill_default_paths();
        config.validate()?;
        let personal = &config.client.subscribe_to_user_personal_channel;
        let names = &config.channel;
        let personal_prefix = match personal.personal_channel_namespace.as_str() {
            "" => names.user_boundary.as_str().into(),
            namespace => {
                format_compact!("{namespace}{}{}", names.namespace_boundary, names.user_boundary)
            }
        };
        let own_keys = Some(&config.client.subscription_token).filter(|token| token.enabled);
        let proxies = config.later_proxies().chain(config.connect_proxy());
        let for_check = (!config.client.session_check.url.is_empty()).then(|| "cookie".into());
        let server = &config.http_server;
        Ok(Self {
            verifier: Verifier::new(&config.client.token, "client.token")?,
            subscription_verifier: own_keys
                .map(|keys| Verifier::new(keys, "client.subscription_token"))
                .transpose()?,
            forwarded_headers: proxies
                .flat_map(|proxy| proxy.http_headers.clone())
                .chain(for_check)
                .collect(),
            tls: server.tls.enabled.then(|| tls::Identity::load(&server.tls)).transpose()?,
            proxies: server
                .trusted_proxies
                .iter()
                .map(|text| network(text))
                .collect::<Result<_>>()?,
            origins: Origins::new(&config.client.allowed_origins),
            api_key: ApiKey::new(&config.http_api),
            loopback_only: false,
            personal_prefix,
            config,
        })
    }

    /// Fails if TLS is on, and its certificate has expired or is not valid yet.
    pub fn check_certificate(&self) -> Result<()> {
        self.tls.as_ref().map_or(Ok(()), |tls| tls.validity.check())
    }

    /// Whether what a peer says of its clients is believed. One with no address is on a Unix socket.
    pub fn is_proxy(&self, peer: Option<IpAddr>) -> bool {
        peer.is_none_or(|peer| {
            self.proxies.iter().any(|network| network.contains(&peer.to_canonical()))
        })
    }

    pub fn personal_channel(&self, user: &str) -> ChannelName {
        let mut name = self.personal_prefix.clone();
        name.push_str(user);
        name
    }

    /// The user whose personal channel this is. The id may hold any character, `:` included.
    pub fn owner<'a>(&self, channel: &'a str) -> Option<&'a str> {
        channel.strip_prefix(self.personal_prefix.as_str())
    }

    /// The options of the namespace that `channel` is in.
    pub fn options(&self, channel: &str) -> Result<&ChannelOptions, Error> {
        let channels = &self.config.channel;
        let name = if self.owner(channel).is_some() { &self.personal_prefix } else { channel };
        let Some((namespace, _)) = name
            .strip_prefix(&channels.private_prefix)
            .unwrap_or(name)
            .split_once(&channels.namespace_boundary)
        else {
            return Ok(&channels.without_namespace);
        };
        channels.namespaces.iter().find(|options| options.name == namespace).ok_or_else(|| {
            Error::unknown_channel().because(format!("{namespace:?} is not in channel.namespaces"))
        })
    }

    /// Refuses a payload that the channel's subscribers could not be given.
    pub fn check_payload(
        &self,
        options: &ChannelOptions,
        publication: &Publication,
        is_json: bool,
    ) -> Result<(), Error> {
        let formats =
            [options.publication_data_format, self.config.channel.publication_data_format];
        let format = formats
            .into_iter()
            .find(|format| *format != DataFormat::Unset)
            .unwrap_or(DataFormat::Json);
        let (data, limit) = (&publication.data, self.config.limits.payload_size);
        let cause = match format {
            _ if publication.size() > limit => {
                &format!("the payload is over limits.payload_size, {limit} bytes")
            }
            DataFormat::Binary => return Ok(()),
            _ if data.is_empty() => "data is missing",
            _ if !is_json => {
                "the payload is not JSON, and the channel's publication_data_format is not binary"
            }
            DataFormat::JsonObject if !data.trim_ascii_start().starts_with(b"{") => {
                "the payload is not a JSON object"
            }
            _ => return Ok(()),
        };
        Err(Error::bad_request().because(cause))
    }
}

fn network(text: &str) -> Result<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.with_context(|| {
        format!("http_server.trusted_proxies: {text:?} is neither an address nor a network")
    })
}

/// The settings in force. A reader takes them once per turn or request, and sees one version.
pub struct CurrentSettings(RwLock<Arc<Settings>>);

impl CurrentSettings {
    pub fn new(settings: Settings) -> Self {
        Self(RwLock::new(Arc::new(settings)))
    }

    pub fn set(&self, settings: Settings) {
        *self.0.write() = Arc::new(settings);
    }

    pub fn get(&self) -> Arc<Settings> {
        self.0.read().clone()
    }
}
