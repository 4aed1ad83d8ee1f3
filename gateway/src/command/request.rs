//! Commands as they are written in JSON.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::Error;
use serde_json::value::RawValue;

use crate::protocol::{
    ChannelName, ChannelRequest, ClientInfo, Empty, Payload, Reader, api, nullable, payload, spells,
};

/// Declares the methods: each one's variant, name and request, and how the request is read.
macro_rules! methods {
    ($($variant:ident $name:literal $request:ty: $read:ident,)*) => {
        pub enum Command {
            $($variant($request),)*
            /// A client's own commands. The API has no such method.
            Emulate(Box<api::Emulation>),
            /// Nor has it these two.
            Introduce(Box<api::Introduction>),
            Resync(ChannelRequest),
            /// An entry of a batch that names no method of ours.
            Unknown,
        }

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method {
            $($variant,)*
        }

        impl Command {
            pub fn method(&self) -> Option<Method> {
                match self {
                    $(Self::$variant(_) => Some(Method::$variant),)*
                    Self::Emulate(_) | Self::Introduce(_) | Self::Resync(_) | Self::Unknown => None,
                }
            }
        }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Reads this method's request.
            pub fn parse(self, json: &[u8], reader: &Reader) -> serde_json::Result<Command> {
                match self {
                    $(Self::$variant => reader.$read(json).map(Command::$variant),)*
                }
            }
        }

        /// An entry of a batch: an object with the request under its method's name.
        #[derive(Deserialize)]
        #[allow(non_snake_case)]
        pub struct BatchEntry<'a> {
            $(#[serde(borrow, rename = $name)] $variant: Option<&'a RawValue>,)*
        }

        impl BatchEntry<'_> {
            fn requests(&self) -> impl Iterator<Item = (Method, &RawValue)> {
                [$((Method::$variant, self.$variant),)*].into_iter().filter_map(|(method, json)| Some((method, json?)))
            }
        }
    };
}

methods! {
    Publish "publish" PublishRequest: read,
    Broadcast "broadcast" PublishRequest: read,
    Subscribe "subscribe" Box<api::Subscribe>: read_strictly,
    Unsubscribe "unsubscribe" Box<api::Unsubscribe>: read_strictly,
    Disconnect "disconnect" Box<api::DisconnectUser>: read_strictly,
    Refresh "refresh" Box<api::Refresh>: read_strictly,
    Presence "presence" ChannelRequest: read,
    PresenceStats "presence_stats" ChannelRequest: read,
    History "history" api::History: read,
    HistoryRemove "history_remove" ChannelRequest: read,
    Channels "channels" api::Channels: read,
    Info "info" Empty: read,
}

impl Method {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|method| spells(name, method.name()))
    }
}

/// A publish, with `channel`, or a broadcast, with `channels`.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a publish request")]
pub struct PublishRequest {
    pub channel: ChannelName,
    pub channels: Option<Vec<ChannelName>>,
    #[serde(with = "payload")]
    pub data: Payload,
    #[serde(deserialize_with = "nullable")]
    pub b64data: String,
    #[serde(deserialize_with = "nullable")]
    pub tags: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    pub skip_history: bool,
    #[serde(deserialize_with = "nullable")]
    pub idempotency_key: String,
    #[serde(deserialize_with = "nullable")]
    pub version: u64,
    #[serde(deserialize_with = "nullable")]
    pub version_epoch: String,
    /// The client that published, when a node relays its publish.
    pub info: Option<Box<ClientInfo>>,
}

impl Command {
    /// Reads `{"method": …, "payload": …}`, whose payload may be a string that holds the JSON.
    /// Nothing is sent back for such a command, so it may not be one that only reads.
    pub fn from_envelope(json: &[u8]) -> serde_json::Result<Self> {
        Self::open_envelope(json, Self::unanswered)
    }

    /// Reads another node's question, which may be any command.
    pub fn from_peer(json: &[u8]) -> serde_json::Result<Self> {
        Self::open_envelope(json, |name, json| {
            Method::named(name).map_or_else(
                || Self::unanswered(name, json),
                |method| method.parse(json, &Reader::default()),
            )
        })
    }

    fn open_envelope(
        json: &[u8],
        parse: fn(&str, &[u8]) -> serde_json::Result<Self>,
    ) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            method: CompactString,
            #[serde(borrow)]
            payload: &'a RawValue,
        }
        let Envelope { method, payload } = Reader::default().read(json)?;
        match serde_json::from_str::<String>(payload.get()) {
            Ok(text) => parse(&method, text.as_bytes()),
            Err(_) => parse(&method, payload.get().as_bytes()),
        }
    }

    /// Reads the request of a method that changes something. Any other is unknown.
    pub fn unanswered(method: &str, json: &[u8]) -> serde_json::Result<Self> {
        use Method::*;
        let reader = Reader::default();
        match Method::named(method) {
            None if method == "resync" => reader.read(json).map(Self::Resync),
            None if method == "introduce" => reader.read(json).map(Self::Introduce),
            None if method == "emulate" => reader.read(json).map(Self::Emulate),
            None | Some(Presence | PresenceStats | History | Channels | Info) => Ok(Self::Unknown),
            Some(method) => method.parse(json, &reader),
        }
    }
}

impl PublishRequest {
    /// A request whose `data` no parser has seen, so that it may not be JSON.
    pub fn of_bytes(data: Payload, b64data: String) -> Self {
        if b64data.is_empty() && payload::check_json(&data).is_err() {
            return Self { b64data: payload::to_base64(&data), ..Self::default() };
        }
        Self { data, b64data, ..Self::default() }
    }
}

impl From<PublishRequest> for Command {
    fn from(request: PublishRequest) -> Self {
        if request.channels.is_some() { Self::Broadcast(request) } else { Self::Publish(request) }
    }
}

impl BatchEntry<'_> {
    pub fn parse(&self, reader: &Reader) -> serde_json::Result<Command> {
        let mut requests = self.requests();
        match (requests.next(), requests.next()) {
            (None, _) => Ok(Command::Unknown),
            (Some((method, json)), None) => method.parse(json.get().as_bytes(), reader),
            (Some(_), Some(_)) => Err(Error::custom("two methods in one command")),
        }
    }
}
