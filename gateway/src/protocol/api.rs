//! The server API's requests and results, apart from publishing.

use serde::Serialize;

use super::message::messages;
use super::{ChannelRequest, ClientInfo, Disconnect, StreamPosition};

messages! {
    Subscribe {
        1 channel: str,
        2 user: str,
        3 expire_at: i64,
        4 info: raw,
        5 b64info: str,
        6 client: str,
        7 data: raw,
        8 b64data: str,
        9 recover_since: StreamPosition,
        10 r#override: Override,
        11 session: str,
        12 label_filter: raw,
    }
    /// Namespace options, changed for one subscription.
    Override {
        1 presence: BoolValue,
        2 join_leave: BoolValue,
        3 force_recovery: BoolValue,
        4 force_positioning: BoolValue,
        5 force_push_join_leave: BoolValue,
    }
    BoolValue {
        1 value: bool,
    }
    Unsubscribe {
        1 channel: str,
        2 user: str,
        3 client: str,
        4 session: str,
        5 label_filter: raw,
    }
    DisconnectUser {
        1 user: str,
        2 disconnect: Disconnect,
        3 client: str,
        4 whitelist: [str],
        5 session: str,
        6 label_filter: raw,
        /// Only the connections of this session of the site's.
        100 sid: (str),
        /// Unix seconds.
        101 revoke_until: i64,
        /// Set by the node that is asked.
        102 revoked_at: u64,
    }
    /// With no session, it is of the user's tokens issued by `at`. Times are Unix seconds.
    Revocation {
        1 user: str,
        2 sid: str,
        3 until: u64,
        4 at: u64,
    }
    Refresh {
        1 user: str,
        2 client: str,
        3 expired: bool,
        4 expire_at: i64,
        5 info: raw,
        6 session: str,
        7 label_filter: raw,
    }
    /// Commands for a session whose stream goes only one way. Between nodes they are in `b64data`.
    Emulation {
        1 node: str,
        2 session: str,
        3 data: raw,
        100 b64data: str,
    }
    /// How to check a node's tickets.
    Introduction {
        1 node: str,
        2 key: str,
        /// The sender may have missed the others' introductions.
        3 wants_replies: bool,
    }

    History {
        1 channel: str,
        2 limit: i32,
        3 since: StreamPosition,
        4 reverse: bool,
    }
    Channels {
        1 pattern: str,
    }
    ChannelsResult {
        1 channels: {ChannelInfo} = always,
    }
    ChannelInfo {
        1 num_clients: u32,
    }
    InfoResult {
        1 nodes: [NodeInfo],
    }
    /// One node's share of an answer.
    Report {
        1 presence: {ClientInfo},
        2 channels: {ChannelInfo},
        3 nodes: [NodeInfo],
        /// The node had more to report than an answer may hold.
        4 too_large: bool,
    }
    NodeInfo {
        1 uid: str = always,
        2 name: str = always,
        3 version: str = always,
        4 num_clients: u32 = always,
        5 num_users: u32 = always,
        6 num_channels: u32 = always,
        7 uptime: u32 = always,
        10 num_subs: u32 = always,
    }
}

/// A command for a user's connections, wherever they are. Its JSON is the envelope of the bus.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "method", content = "payload", rename_all = "snake_case")]
pub enum Control {
    Subscribe(Subscribe),
    Unsubscribe(Unsubscribe),
    Disconnect(DisconnectUser),
    Refresh(Refresh),
    /// Not for a user, but for a channel's members: one of its events was refused.
    Resync(ChannelRequest),
}

/// The connections that a [`Control`] is for. An empty client or session is any.
pub struct Addressee<'a> {
    pub user: &'a str,
    pub client: &'a str,
    pub session: &'a str,
}

impl Revocation {
    /// A year, which is also the longest that a connection goes without renewal.
    pub const SECONDS_MAX: u64 = 365 * 24 * 60 * 60;
}

impl Control {
    /// Fails if it would reach more connections than its sender can have meant.
    pub fn check_selectors(&self) -> Result<(), &'static str> {
        let label_filter = match self {
            Self::Disconnect(request) if request.sid.as_deref() == Some("") => {
                return Err("sid is empty; leave it out to reach all of the user's sessions");
            }
            Self::Subscribe(Subscribe { label_filter, .. })
            | Self::Unsubscribe(Unsubscribe { label_filter, .. })
            | Self::Disconnect(DisconnectUser { label_filter, .. })
            | Self::Refresh(Refresh { label_filter, .. }) => label_filter,
            Self::Resync(_) => return Ok(()),
        };
        match self.addressee() {
            _ if !label_filter.is_empty() => Err("label_filter is not supported"),
            Addressee { user: "", client: "", session: "" } => {
                Err("user is missing or empty; an anonymous connection needs its client or session")
            }
            _ => Ok(()),
        }
    }

    pub fn addressee(&self) -> Addressee<'_> {
        match self {
            Self::Subscribe(Subscribe { user, client, session, .. })
            | Self::Unsubscribe(Unsubscribe { user, client, session, .. })
            | Self::Disconnect(DisconnectUser { user, client, session, .. })
            | Self::Refresh(Refresh { user, client, session, .. }) => {
                Addressee { user, client, session }
            }
            Self::Resync(_) => Addressee { user: "", client: "", session: "" },
        }
    }
}
