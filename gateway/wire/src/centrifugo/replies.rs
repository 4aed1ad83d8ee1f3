//! From a session's message to the reply to a command.

use doorbell_core::Gathered;
use doorbell_core::session::{Connected, Message, Recovery, Subscribed};

use super::pushes::with_epoch;
use super::{Encoding, deltas};
use crate::schema::client::reply::Body;
use crate::schema::client::{self, Empty};
use crate::schema::{each, each_value};

/// `None` for a message that answers no command.
pub fn of(message: Message, has_frame_pings: bool, encoding: Encoding) -> Option<Body> {
    Some(match message {
        Message::Connected(connected) => {
            let pong = connected.wants_pongs && !has_frame_pings;
            let result = connect_result(*connected, encoding);
            let ping = if has_frame_pings { 0 } else { result.ping };
            Body::Connect(client::ConnectResult { ping, pong, ..result })
        }
        Message::Subscribed(_, made) => Body::Subscribe(subscribe_result(*made, encoding)),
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
            publications: page
                .publications
                .into_iter()
                .map(|it| with_epoch(it.into(), page.top.epoch))
                .collect(),
            epoch: page.top.epoch_text(),
            offset: page.top.offset,
        }),
        Message::RpcResult(data) => Body::Rpc(client::RpcResult { data }),
        Message::Error(error) => Body::Error(error.into()),
        Message::Replayed(_) | Message::Resync(_) | Message::Verbatim(_) => return None,
    })
}

pub fn expiry(ttl: Option<u32>) -> client::Expiry {
    client::Expiry { expires: ttl.is_some(), ttl: ttl.unwrap_or(0) }
}

pub fn connect_result(connected: Connected, encoding: Encoding) -> client::ConnectResult {
    let (session, node) = connected.session.unwrap_or_default();
    let subs = connected.subscriptions.into_iter();
    client::ConnectResult {
        client: connected.client,
        version: env!("CARGO_PKG_VERSION").into(),
        expires: connected.ttl.is_some(),
        ttl: connected.ttl.unwrap_or(0),
        data: connected.data,
        subs: subs.map(|(channel, made)| (channel, subscribe_result(made, encoding))).collect(),
        ping: connected.ping_interval.as_secs_f64().ceil() as u32,
        pong: false,
        session,
        node,
        time: connected.server_time.map_or(0, |time| time.as_millis() as i64),
    }
}
pub fn subscribe_result(subscribed: Subscribed, encoding: Encoding) -> client::SubscribeResult {
    let Subscribed { ttl, data, position, is_recoverable, recovery, missed, has_deltas } =
        subscribed;
    let missed = if has_deltas { deltas::recovered(missed, encoding) } else { each(missed) };
    let epoch = position.map_or(0, |at| at.epoch);
    client::SubscribeResult {
        expires: ttl.is_some(),
        ttl: ttl.unwrap_or(0),
        recoverable: is_recoverable,
        epoch: position.map(|at| at.epoch_text()).unwrap_or_default(),
        publications: missed.into_iter().map(|it| with_epoch(it, epoch)).collect(),
        recovered: recovery == Recovery::Recovered,
        offset: position.map_or(0, |at| at.offset),
        positioned: position.is_some(),
        data,
        was_recovering: recovery != Recovery::NotAsked,
        delta: has_deltas,
    }
}
