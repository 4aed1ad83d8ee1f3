//! From an event, or a session's message, to a push.

use doorbell_core::session::{Ending, Form, Message};
use doorbell_core::{Disconnect, Event, EventKind, Position};
use serde::Serialize;

use super::{Encoding, deltas, replies};
use crate::schema::client::push::Body;
use crate::schema::client::{self, ConnectPush, PresenceChange, Push, SubscribeResult};

/// `None` for a message that can only be a reply. `names_user` adds the user to a greeting.
pub fn of(message: Message, names_user: bool, encoding: Encoding) -> Option<Push> {
    let (channel, body) = match message {
        Message::Connected(mut connected) => {
            let user = if names_user { std::mem::take(&mut connected.user) } else { String::new() };
            let result = replies::connect_result(*connected, encoding);
            let push = ConnectPush {
                client: result.client,
                version: result.version,
                data: result.data,
                subs: result.subs,
                expires: result.expires,
                ttl: result.ttl,
                ping: result.ping,
                session: result.session,
                time: result.time,
                user,
            };
            (String::new(), Body::Connect(push))
        }
        Message::Subscribed(channel, subscribed) => {
            let SubscribeResult { recoverable, epoch, offset, positioned, data, .. } =
                replies::subscribe_result(*subscribed, encoding);
            let push = client::SubscribePush { recoverable, epoch, offset, positioned, data };
            (channel, Body::Subscribe(push))
        }
        Message::Unsubscribed(channel, reason) => {
            let (code, reason) = match reason {
                Ending::Asked => (2000, "server unsubscribe"),
                Ending::Gap => (2500, "insufficient state"),
                Ending::Expired => (2501, "subscription expired"),
            };
            (channel, Body::Unsubscribe(client::Unsubscribe { code, reason: reason.into() }))
        }
        Message::Refreshed(ttl) => (String::new(), Body::Refresh(replies::expiry(ttl))),
        Message::Resync(cause) => {
            (String::new(), Body::Resync(client::Resync { reason: cause.reason().into() }))
        }
        _ => return None,
    };
    Some(Push { channel, body: Some(body) })
}

pub fn of_event(event: &Event, epoch: u32, form: Form, encoding: Encoding) -> Push {
    let body = match event.kind.clone() {
        EventKind::Publication(publication) => {
            Body::Pub(with_epoch(deltas::publication(publication, form, encoding), epoch))
        }
        EventKind::Join(info) => Body::Join(PresenceChange { info: Some((*info).into()) }),
        EventKind::Leave(info) => Body::Leave(PresenceChange { info: Some((*info).into()) }),
    };
    Push { channel: event.channel.to_string(), body: Some(body) }
}

/// Names the epoch on a history's first event. A client that subscribed to the empty history may have
/// been told another. An `epoch` of zero is unknown.
pub fn with_epoch(mut publication: client::Publication, epoch: u32) -> client::Publication {
    if publication.offset == 1 && epoch != 0 {
        publication.epoch = Position { offset: 1, epoch }.epoch_text();
    }
    publication
}

pub fn of_disconnect(disconnect: &Disconnect) -> Push {
    Push { channel: String::new(), body: Some(Body::Disconnect(disconnect.clone().into())) }
}

/// Writes a message with `size` bytes of users' data into a buffer that need not grow.
pub fn to_json(message: &impl Serialize, size: usize) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(size + ENVELOPE_BYTES);
    serde_json::to_writer(&mut out, message).ok().map(|()| out)
}

/// Room for the rest of a usual push.
const ENVELOPE_BYTES: usize = 192;
