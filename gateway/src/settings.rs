//! A configuration, checked and made ready for use.

use std::sync::Arc;

use anyhow::Result;
use compact_str::format_compact;
use parking_lot::RwLock;

use crate::auth::{ApiKey, Origins, Verifier};
use crate::config::{ChannelOptions, Config};
use crate::protocol::{ChannelName, Error};

pub struct Settings {
    pub config: Config,
    pub verifier: Verifier,
    pub origins: Origins,
    pub api_key: ApiKey,
    /// Serve only requests whose `Host` is a loopback name, so that DNS rebinding gains nothing.
    pub loopback_only: bool,
    /// What stands before the user id in a personal channel's name.
    personal_prefix: ChannelName,
}

impl Settings {
    pub fn new(config: Config) -> Result<Self> {
        config.validate()?;
        let personal = &config.client.subscribe_to_user_personal_channel;
        let personal_prefix = match personal.personal_channel_namespace.as_str() {
            "" => "#".into(),
            namespace => format_compact!("{namespace}:#"),
        };
        Ok(Self {
            verifier: Verifier::new(&config.client.token, "client.token")?,
            origins: Origins::new(&config.client.allowed_origins),
            api_key: ApiKey::new(&config.http_api),
            loopback_only: false,
            personal_prefix,
            config,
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
        let Some((namespace, _)) = name.strip_prefix('$').unwrap_or(name).split_once(':') else {
            return Ok(&channels.without_namespace);
        };
        channels.namespaces.iter().find(|options| options.name == namespace).ok_or_else(|| {
            Error::UNKNOWN_CHANNEL.because(format!("{namespace:?} is not in channel.namespaces"))
        })
    }
}

/// The settings in force. A reader takes them once per turn or request, and sees one version.
pub struct CurrentSettings(RwLock<Arc<Settings>>);

impl CurrentSettings {
    pub fn new(settings: Settings) -> Self {
        Self(RwLock::new(Arc::new(settings)))
    }

    pub fn get(&self) -> Arc<Settings> {
        self.0.read().clone()
    }
}
