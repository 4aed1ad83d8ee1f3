//! Commands as they are written in JSON.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::protocol::{
    ChannelName, ChannelRequest, ClientInfo, Empty, Payload, api, from_json_object, nullable,
    payload,
};

/// Declares the methods: each one's variant, name and request.
macro_rules! methods {
    ($($variant:ident $name:literal $request:ty,)*) => {
        pub enum Command {
            $($variant($request),)*
            /// A client's own commands. The API has no such method.
            Emulate(Box<api::Emulation>),
            /// Nor has it this one.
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
                    Self::Emulate(_) | Self::Resync(_) | Self::Unknown => None,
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
        }

        /// A method reads its own request.
        impl<'de> DeserializeSeed<'de> for Method {
            type Value = Command;

            fn deserialize<D: Deserializer<'de>>(self, request: D) -> Result<Command, D::Error> {
                match self {
                    $(Self::$variant => Deserialize::deserialize(request).map(Command::$variant),)*
                }
            }
        }
    };
}

methods! {
    Publish "publish" PublishRequest,
    Broadcast "broadcast" PublishRequest,
    Subscribe "subscribe" Box<api::Subscribe>,
    Unsubscribe "unsubscribe" Box<api::Unsubscribe>,
    Disconnect "disconnect" Box<api::DisconnectUser>,
    Refresh "refresh" Box<api::Refresh>,
    Presence "presence" ChannelRequest,
    PresenceStats "presence_stats" ChannelRequest,
    History "history" api::History,
    HistoryRemove "history_remove" ChannelRequest,
    Channels "channels" api::Channels,
    Info "info" Empty,
}

impl Method {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|method| method.name() == name)
    }

    /// Reads this method's request from a whole JSON text.
    pub fn parse(self, json: &[u8]) -> serde_json::Result<Command> {
        let mut deserializer = serde_json::Deserializer::from_slice(crate::protocol::object(json)?);
        let command = self.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| command)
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
            Method::named(name)
                .map_or_else(|| Self::unanswered(name, json), |method| method.parse(json))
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
        let Envelope { method, payload } = from_json_object(json)?;
        match serde_json::from_str::<String>(payload.get()) {
            Ok(text) => parse(&method, text.as_bytes()),
            Err(_) => parse(&method, payload.get().as_bytes()),
        }
    }

    /// Reads the request of a method that changes something. Any other is unknown.
    pub fn unanswered(method: &str, json: &[u8]) -> serde_json::Result<Self> {
        use Method::*;
        match Method::named(method) {
            None if method == "resync" => from_json_object(json).map(Self::Resync),
            None if method == "emulate" => from_json_object(json).map(Self::Emulate),
            None | Some(Presence | PresenceStats | History | Channels | Info) => Ok(Self::Unknown),
            Some(method) => method.parse(json),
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

/// An entry of a batch: an object with the request under its method's name.
impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entry;

        impl<'de> Visitor<'de> for Entry {
            type Value = Command;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object with a method's name as its key")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Command, A::Error> {
                let mut command = Command::Unknown;
                while let Some(key) = map.next_key::<CompactString>()? {
                    match (Method::named(&key), &command) {
                        (Some(method), Command::Unknown) => {
                            command = map.next_value_seed(method)?
                        }
                        (Some(_), _) => {
                            return Err(serde::de::Error::custom("two methods in one command"));
                        }
                        (None, _) => _ = map.next_value::<IgnoredAny>()?,
                    }
                }
                Ok(command)
            }
        }

        deserializer.deserialize_map(Entry)
    }
}
