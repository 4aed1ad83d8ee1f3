//! Messages that the server sends unasked.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{ChannelName, Disconnect, Payload, is_default};

#[derive(Clone, Debug, Serialize)]
pub struct Push {
    #[serde(skip_serializing_if = "is_default")]
    pub channel: ChannelName,
    #[serde(flatten)]
    pub body: PushBody,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PushBody {
    Pub(Publication),
    Connect(Box<ConnectPush>),
    Subscribe(SubscribeResult),
    Unsubscribe {
        code: u32,
        reason: &'static str,
    },
    Refresh {
        #[serde(skip_serializing_if = "is_default")]
        expires: bool,
        #[serde(skip_serializing_if = "is_default")]
        ttl: u32,
    },
    /// Events may have been missed.
    Resync {
        reason: &'static str,
    },
    Disconnect(Disconnect),
}

impl From<PushBody> for Push {
    /// A push about the connection, rather than about a channel.
    fn from(body: PushBody) -> Self {
        Self { channel: ChannelName::default(), body }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Publication {
    pub data: Payload,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, String>,
}

impl Publication {
    /// The bytes that its publisher chose.
    pub fn size(&self) -> usize {
        self.data.len()
            + self.tags.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ConnectPush {
    pub client: String,
    pub version: &'static str,
    pub subs: BTreeMap<ChannelName, SubscribeResult>,
    #[serde(skip_serializing_if = "is_default")]
    pub expires: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: u32,
    pub ping: u32,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SubscribeResult {}
