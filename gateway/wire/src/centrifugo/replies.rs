//! From a session's message to the reply to a command.

use doorbell_core::Gathered;
use doorbell_core::session::{Connected, Message, Recovery, Subscribed};

use crate::schema::client::reply::Body;
use crate::schema::client::{self, Empty};
use crate::schema::{each, each_value};

/// `None` for a message that answers no command.
pub fn of(message: Message, has_frame_pings: bool) -> Option<Body> {
    Some(match message {
        Message::Connected(connected) => {
            let result = client::ConnectResult::from(*connected);
            let ping = if has_frame_pings { 0 } else { result.ping };
            Body::Connect(client::ConnectResult { ping, pong: !has_frame_pings, ..result })
        }
        Message::Subscribed(_, subscribed) => Body::Subscribe((*subscribed).into()),
        Message::Unsubscribed(..) => Body::Unsubscribe(Empty {}),
        Message::Refreshed(ttl) => {
            Body::Refresh(client::RefreshResult { expires: ttl.is_some(), ttl: ttl.unwrap_or(0) })
        }
        Message::SubscriptionRefreshed(ttl) => Body::SubRefresh(expiry(ttl)),
        Message::Published => Body::Publish(Empty {}),
        Message::Presence(Gathered { found, partial }) => {
            Body::Presence(client::PresenceResult { presence: each_value(found), partial })
        }
        Message::PresenceStats(stats) => Body::PresenceStats(stats.into()),
        Message::History(page) => Body::History(client::HistoryResult {
            publications: each(page.publications),
            epoch: page.top.epoch_text(),
            offset: page.top.offset,
        }),
        Message::RpcResult(data) => Body::Rpc(client::RpcResult { data }),
        Message::Error(error) => Body::Error(error.into()),
        Message::Replayed(_) | Message::Resync(_) => return None,
    })
}

pub fn expiry(ttl: Option<u32>) -> client::Expiry {
    client::Expiry { expires: ttl.is_some(), ttl: ttl.unwrap_or(0) }
}

impl From<Connected> for client::ConnectResult {
    fn from(connected: Connected) -> Self {
        let (session, node) = connected.session.unwrap_or_default();
        Self {
            client: connected.client,
            version: env!("CARGO_PKG_VERSION").into(),
            expires: connected.ttl.is_some(),
            ttl: connected.ttl.unwrap_or(0),
            data: connected.data,
            subs: each_value(connected.subscriptions),
            ping: connected.ping_interval.as_secs_f64().ceil() as u32,
            pong: false,
            session,
            node,
            time: connected.server_time.map_or(0, |time| time.as_millis() as i64),
        }
    }
}

impl From<Subscribed> for client::SubscribeResult {
    fn from(subscribed: Subscribed) -> Self {
        let Subscribed { ttl, data, position, is_recoverable, recovery, missed } = subscribed;
        Self {
            expires: ttl.is_some(),
            ttl: ttl.unwrap_or(0),
            recoverable: is_recoverable,
            epoch: position.map(|at| at.epoch_text()).unwrap_or_default(),
            publications: each(missed),
            recovered: recovery == Recovery::Recovered,
            offset: position.map_or(0, |at| at.offset),
            positioned: position.is_some(),
            data,
            was_recovering: recovery != Recovery::NotAsked,
        }
    }
}
