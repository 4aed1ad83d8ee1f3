//! Messages that the server sends unasked.

use serde::Serialize;

use super::message::messages;
use super::{Disconnect, SubscribeResult, Unsubscribe, is_default};

#[derive(Clone, PartialEq, prost::Message, Serialize)]
pub struct Push {
    #[prost(string, tag = 2)]
    #[serde(skip_serializing_if = "is_default")]
    pub channel: String,
    #[prost(oneof = "PushBody", tags = "4, 5, 6, 7, 9, 10, 11, 12, 100")]
    #[serde(flatten)]
    pub body: Option<PushBody>,
}

#[derive(Clone, PartialEq, prost::Oneof, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PushBody {
    #[prost(message, tag = 4)]
    Pub(Publication),
    #[prost(message, tag = 5)]
    Join(Visit),
    #[prost(message, tag = 6)]
    Leave(Visit),
    #[prost(message, tag = 7)]
    Unsubscribe(Unsubscribe),
    #[prost(message, tag = 9)]
    Subscribe(SubscribePush),
    #[prost(message, tag = 10)]
    Connect(Box<ConnectPush>),
    #[prost(message, tag = 11)]
    Disconnect(Disconnect),
    #[prost(message, tag = 12)]
    Refresh(Expiry),
    /// Ours alone, and never sent to an SDK.
    #[prost(message, tag = 100)]
    Resync(Resync),
}

messages! {
    Publication {
        4 data: raw,
        /// The publisher, if it was a client.
        5 info: ClientInfo,
        /// Zero unless it is in the history.
        6 offset: u64,
        7 tags: {str},
        16 version: u64,
    }
    ClientInfo {
        1 user: str = always,
        2 client: str = always,
        3 conn_info: raw,
        4 chan_info: raw,
    }
    Visit {
        1 info: ClientInfo,
    }
    SubscribePush {
        1 recoverable: bool,
        4 epoch: str,
        5 offset: u64,
        6 positioned: bool,
        7 data: raw,
    }
    ConnectPush {
        1 client: str,
        2 version: str,
        3 data: raw,
        4 subs: {SubscribeResult},
        5 expires: bool,
        6 ttl: u32,
        7 ping: u32,
        9 session: str,
        11 time: i64,
        /// Ours alone: who a `/notify` client is signed in as.
        100 user: str,
    }
    Expiry {
        1 expires: bool,
        2 ttl: u32,
    }
    /// Events may have been missed.
    Resync {
        1 reason: str,
    }
}

impl Push {
    pub fn new(channel: impl Into<String>, body: PushBody) -> Self {
        Self { channel: channel.into(), body: Some(body) }
    }

    pub fn publication(&self) -> Option<&Publication> {
        match &self.body {
            Some(PushBody::Pub(publication)) => Some(publication),
            _ => None,
        }
    }
}

impl From<PushBody> for Push {
    /// A push about the connection, rather than about a channel.
    fn from(body: PushBody) -> Self {
        Self::new("", body)
    }
}

impl Publication {
    /// The bytes that its publisher chose.
    pub fn size(&self) -> usize {
        let tags: usize = self.tags.iter().map(|(key, value)| key.len() + value.len()).sum();
        let info = self.info.as_ref().map_or(0, |info| info.conn_info.len() + info.chan_info.len());
        self.data.len() + tags + info
    }

    /// A JSON form that binary data has too.
    pub fn textual(&self) -> impl Serialize + use<> {
        #[derive(Serialize)]
        struct Textual {
            #[serde(flatten)]
            data: super::payload::Textual,
            #[serde(flatten)]
            rest: Publication,
        }
        Textual {
            data: (&self.data).into(),
            rest: Self { data: Default::default(), ..self.clone() },
        }
    }
}

impl Expiry {
    /// Zero is never.
    pub fn after(ttl: u32) -> Self {
        Self { expires: ttl > 0, ttl }
    }
}
