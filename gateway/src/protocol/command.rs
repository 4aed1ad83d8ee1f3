//! What an SDK asks, and the replies.

use serde::Serialize;

use super::message::messages;
use super::{ClientInfo, Error, Expiry, Publication, is_default};

messages! {
    /// One request is set. With none, and no id, it is a pong.
    Command {
        1 id: u32,
        4 connect: ConnectRequest,
        5 subscribe: SubscribeRequest,
        6 unsubscribe: ChannelRequest,
        7 publish: PublishRequest,
        8 presence: ChannelRequest,
        9 presence_stats: ChannelRequest,
        10 history: HistoryRequest,
        12 send: Empty,
        13 rpc: RpcRequest,
        14 refresh: RefreshRequest,
        15 sub_refresh: SubRefreshRequest,
    }
    Empty {}
    StreamPosition {
        1 offset: u64,
        2 epoch: str,
    }

    ConnectRequest {
        1 token: str,
        2 data: raw,
        3 subs: {SubscribeRequest},
        4 name: str,
        5 version: str,
        6 headers: {str},
    }
    ConnectResult {
        1 client: str,
        2 version: str,
        3 expires: bool,
        4 ttl: u32,
        5 data: raw,
        6 subs: {SubscribeResult},
        7 ping: u32,
        8 pong: bool,
        9 session: str,
        10 node: str,
        11 time: i64,
    }
    SubscribeRequest {
        1 channel: str,
        2 token: str,
        3 recover: bool,
        6 epoch: str,
        7 offset: u64,
        8 data: raw,
        9 positioned: bool,
        10 recoverable: bool,
        11 join_leave: bool,
        12 delta: str,
        /// A filter on tags, which is not supported.
        13 tf: Empty,
        14 flag: i64,
        /// Other than zero, a kind of subscription that is not supported.
        15 r#type: i32,
    }
    SubscribeResult {
        1 expires: bool,
        2 ttl: u32,
        3 recoverable: bool,
        6 epoch: str,
        7 publications: [Publication],
        8 recovered: bool,
        9 offset: u64,
        10 positioned: bool,
        11 data: raw,
        12 was_recovering: bool,
    }
    ChannelRequest {
        1 channel: str,
    }
    PublishRequest {
        1 channel: str,
        2 data: raw,
        3 r#type: i32,
    }
    PresenceResult {
        1 presence: {ClientInfo} = always,
    }
    PresenceStatsResult {
        1 num_clients: u32 = always,
        2 num_users: u32 = always,
    }
    HistoryRequest {
        1 channel: str,
        7 limit: i32,
        8 since: StreamPosition,
        9 reverse: bool,
    }
    HistoryResult {
        1 publications: [Publication] = always,
        2 epoch: str = always,
        3 offset: u64 = always,
    }
    RpcRequest {
        1 data: raw,
        2 method: str,
    }
    RpcResult {
        1 data: raw,
    }
    RefreshRequest {
        1 token: str,
    }
    RefreshResult {
        3 expires: bool,
        4 ttl: u32,
    }
    SubRefreshRequest {
        1 channel: str,
        2 token: str,
    }
}

#[derive(Clone, PartialEq, prost::Message, Serialize)]
pub struct Reply {
    #[prost(uint32, tag = 1)]
    #[serde(skip_serializing_if = "is_default")]
    pub id: u32,
    #[prost(oneof = "ReplyBody", tags = "2, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15")]
    #[serde(flatten)]
    pub body: Option<ReplyBody>,
}

#[derive(Clone, PartialEq, prost::Oneof, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyBody {
    #[prost(message, tag = 2)]
    Error(Error),
    #[prost(message, tag = 5)]
    Connect(Box<ConnectResult>),
    #[prost(message, tag = 6)]
    Subscribe(SubscribeResult),
    #[prost(message, tag = 7)]
    Unsubscribe(Empty),
    #[prost(message, tag = 8)]
    Publish(Empty),
    #[prost(message, tag = 9)]
    Presence(PresenceResult),
    #[prost(message, tag = 10)]
    PresenceStats(PresenceStatsResult),
    #[prost(message, tag = 11)]
    History(HistoryResult),
    #[prost(message, tag = 13)]
    Rpc(RpcResult),
    #[prost(message, tag = 14)]
    Refresh(RefreshResult),
    #[prost(message, tag = 15)]
    SubRefresh(Expiry),
}

impl SubscribeRequest {
    /// Whether the client wants an error, rather than a subscription, if it cannot be recovered.
    pub fn rejects_unrecovered(&self) -> bool {
        self.flag & 2 != 0
    }
}

impl From<&PresenceResult> for PresenceStatsResult {
    fn from(result: &PresenceResult) -> Self {
        let users: std::collections::HashSet<_> =
            result.presence.values().map(|info| &info.user).collect();
        Self { num_clients: result.presence.len() as u32, num_users: users.len() as u32 }
    }
}
