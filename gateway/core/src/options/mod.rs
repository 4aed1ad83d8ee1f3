//! The sections of the configuration that say what clients may do. Every field is a public key.

mod channel;
mod client;
mod limits;
mod pattern;
mod proxy;
mod reports;
mod secret;
mod tls;

use std::sync::Arc;

pub use channel::{ChannelOptions, Channels, DEFAULT_PROXY, DataFormat, DeltaType, RecoveryMode};
pub use client::{Client, Issuer, SessionCheck, Token};
use compact_str::format_compact;
pub use limits::{KIB, Limits, MIB};
use parking_lot::RwLock;
pub use pattern::Pattern;
pub use proxy::{ErrorCode, Proxy, Rpc, StatusTransform};
pub use reports::{Journal, ReportKind, Reports};
pub use secret::Secret;
pub use tls::{ClientTls, read_pem};

use crate::{CHANNEL_BYTES_MAX, ChannelName, Content, Error, Retention};

/// Declares sections of the configuration, with each key's default beside it.
#[macro_export]
macro_rules! section {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$attribute:meta])* $field:ident: $type:ty $(= $default:expr)?,)*
    })*) => {$(
        $(#[$doc])*
        #[serde_with::apply(Duration => #[serde(with = "humantime_serde")])]
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::section!(@default $($default)?),)* }
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

pub struct Options {
    pub client: Client,
    pub channel: Channels,
    pub rpc: Rpc,
    pub proxies: Vec<Proxy>,
    pub limits: Limits,
    pub reports: Reports,
    pub journal: Journal,
    /// What stands before the user id in a personal channel's name.
    pub personal_prefix: ChannelName,
}

impl Options {
    pub fn personal_prefix(client: &Client, channel: &Channels) -> ChannelName {
        let Channels { namespace_boundary, user_boundary, .. } = channel;
        match &*client.subscribe_to_user_personal_channel.personal_channel_namespace {
            "" => user_boundary.into(),
            namespace => format_compact!("{namespace}{namespace_boundary}{user_boundary}"),
        }
    }

    pub fn personal_channel(&self, user: &str) -> ChannelName {
        self.personal_prefix.clone() + user
    }

    /// The user whose personal channel this is. The id may hold any character, `:` included.
    pub fn owner<'a>(&self, channel: &'a str) -> Option<&'a str> {
        channel.strip_prefix(self.personal_prefix.as_str())
    }

    /// The options of the namespace that `channel` is in.
    pub fn namespace(&self, channel: &str) -> Result<&ChannelOptions, Error> {
        let channels = &self.channel;
        let name = if self.owner(channel).is_some() { &self.personal_prefix } else { channel };
        let name = name.strip_prefix(&channels.private_prefix).unwrap_or(name);
        let parts = name.split_once(&channels.namespace_boundary);
        let Some((namespace, _)) = parts.filter(|(namespace, _)| !namespace.is_empty()) else {
            return Ok(&channels.without_namespace);
        };
        channels.namespaces.iter().find(|options| options.name == namespace).ok_or_else(|| {
            Error::unknown_channel().because(format!("{namespace:?} is not in channel.namespaces"))
        })
    }

    /// Like [`namespace`](Self::namespace), for a name whose length has not been checked.
    pub fn checked_namespace(&self, channel: &str) -> Result<&ChannelOptions, Error> {
        match channel.len() {
            0 => Err(Error::invalid("channel is missing or empty")),
            1..=CHANNEL_BYTES_MAX => self.namespace(channel),
            _ => Err(Error::invalid(format!("channel is over {CHANNEL_BYTES_MAX} bytes"))),
        }
    }

    /// `None` if the namespace has no history.
    pub fn retention(&self, namespace: &ChannelOptions) -> Option<Retention> {
        let own = Some(namespace.history_meta_ttl).filter(|ttl| !ttl.is_zero());
        let (size, ttl) = (namespace.history_size, namespace.history_ttl);
        let meta_ttl = own.unwrap_or(self.channel.history_meta_ttl);
        (size > 0).then_some(Retention { size, ttl, meta_ttl })
    }

    pub fn required_retention(&self, channel: &str) -> Result<Retention, Error> {
        let retention = self.retention(self.checked_namespace(channel)?);
        retention.ok_or_else(|| Error::not_available().because("the channel has no history_size"))
    }

    /// Refuses a payload that the channel's subscribers could not be given.
    pub fn check_payload(&self, channel: &ChannelOptions, content: &Content) -> Result<(), Error> {
        let format = match channel.publication_data_format {
            DataFormat::Unset => self.channel.publication_data_format,
            format => format,
        };
        let (data, limit) = (&content.publication.data, self.limits.payload_size);
        let cause = match format {
            _ if content.publication.size() > limit => {
                &format!("the payload is over limits.payload_size, {limit} bytes")
            }
            DataFormat::Binary => return Ok(()),
            _ if data.is_empty() => "data is missing",
            _ if !content.is_json() => {
                "the payload is not JSON, and the channel's publication_data_format is not binary"
            }
            DataFormat::JsonObject if !data.trim_ascii_start().starts_with(b"{") => {
                "the payload is not a JSON object"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(cause))
    }
}

/// Options that a reload can replace. A reader takes them once per turn or request, and so sees
/// one version throughout.
pub struct Current<T>(Arc<RwLock<Arc<T>>>);

impl<T> Current<T> {
    pub fn new(options: Arc<T>) -> Self {
        Self(Arc::new(RwLock::new(options)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.read().clone()
    }

    pub fn set(&self, options: Arc<T>) {
        *self.0.write() = options;
    }
}

impl<T> Clone for Current<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
