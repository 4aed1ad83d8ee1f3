//! Commands as they are written in JSON.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::protocol::{ChannelName, Payload};

/// Declares the methods: each one's variant, name and request.
macro_rules! methods {
    ($($variant:ident $name:literal $request:ty,)*) => {
        pub enum Command {
            $($variant($request),)*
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
                    Self::Unknown => None,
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
    pub data: Payload,
    pub b64data: Option<String>,
    pub tags: Option<BTreeMap<String, String>>,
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
