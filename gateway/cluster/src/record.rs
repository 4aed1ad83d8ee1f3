//! A message as the broker keeps and carries it: `EPOCH:OFFSET:` and then a `NodeMessage`.
//!
//! The head is text so that a Redis script can write it. The epoch is in hexadecimal, and both are
//! zero in all but a stored event.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use doorbell_core::{Event, EventKind, Position, Publication};
use doorbell_wire::schema::client::{self, PresenceChange};
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::{ChannelOnly, NodeMessage};
use prost::Message;
use siphasher::sip::SipHasher13;

/// An event as a `NodeMessage`.
pub fn body(event: Event) -> Vec<u8> {
    let wants_delta = event.publication().is_some_and(|it| it.wants_delta);
    let body = Some(match event.kind {
        EventKind::Publication(publication) => {
            Body::Publication(client::Publication::stored(publication))
        }
        EventKind::Join(info) => Body::Join(PresenceChange { info: Some((*info).into()) }),
        EventKind::Leave(info) => Body::Leave(PresenceChange { info: Some((*info).into()) }),
    });
    NodeMessage { channel: event.channel.into(), body, wants_delta, ..NodeMessage::default() }
        .encode_to_vec()
}

/// The event in a `NodeMessage`. It is copied, so that it keeps no read buffer alive.
pub fn event(body: &[u8], offset: u64) -> Result<Event> {
    into_event(NodeMessage::decode(body)?, offset)
}

pub(crate) fn into_event(message: NodeMessage, offset: u64) -> Result<Event> {
    let NodeMessage { channel, body, wants_delta, .. } = message;
    let info = |change: PresenceChange| Box::new(change.info.unwrap_or_default().into());
    let kind = match body {
        Some(Body::Publication(it)) => {
            EventKind::Publication(Publication { offset, wants_delta, ..it.restore() })
        }
        Some(Body::Join(change)) => EventKind::Join(info(change)),
        Some(Body::Leave(change)) => EventKind::Leave(info(change)),
        _ => bail!("a record with a channel holds no event"),
    };
    Ok(Event { channel: channel.into(), kind })
}

pub fn frame(position: Position, body: &[u8]) -> Bytes {
    [format!("{}:{}:", position.epoch_text(), { position.offset }).as_bytes(), body].concat().into()
}

pub fn split(record: &Bytes) -> Result<(Position, Bytes)> {
    let parse = || {
        let mut parts = record.splitn(3, |&byte| byte == b':');
        let epoch = u32::from_str_radix(str::from_utf8(parts.next()?).ok()?, 16).ok()?;
        let offset = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
        Some((Position { offset, epoch }, record.slice_ref(parts.next()?)))
    };
    parse().context("a record does not begin with its position")
}

pub(crate) fn publication(record: &Bytes) -> Result<Publication> {
    let (position, body) = split(record)?;
    match event(&body, position.offset)?.kind {
        EventKind::Publication(publication) => Ok(publication),
        _ => bail!("a record in a history is not a publication"),
    }
}

/// Empty unless it is an event.
pub(crate) fn channel_of(record: &Bytes) -> Result<String> {
    Ok(String::from_utf8(ChannelOnly::decode(split(record)?.1)?.channel.into())?)
}

/// Whether a record has a message, and that is not an event.
pub(crate) fn is_between_nodes(record: &Bytes) -> bool {
    let lacks_channel = |body| ChannelOnly::decode(body).is_ok_and(|it| it.channel.is_empty());
    split(record).is_ok_and(|(_, body)| !body.is_empty() && lacks_channel(body))
}

pub(crate) fn from_node(sender: &str, body: Body) -> Bytes {
    let message = NodeMessage { sender: sender.into(), body: Some(body), ..NodeMessage::default() };
    frame(Position::default(), &message.encode_to_vec())
}

/// Names a message in heartbeats.
pub(crate) fn digest(message: &[u8]) -> u64 {
    SipHasher13::new().hash(message)
}

/// The sender and the body of a record that is not an event.
pub(crate) fn node_message(record: &Bytes) -> Result<(String, Body)> {
    let NodeMessage { sender, body, .. } = NodeMessage::decode(&split(record)?.1[..])?;
    // It will be part of a subject.
    ensure!(uuid::Uuid::try_parse(&sender).is_ok(), "a message's sender is not a node's id");
    Ok((sender, body.context("a message is of a kind that is unknown here")?))
}

/// More than the head, and the headers that NATS adds.
pub(crate) const OVERHEAD_BYTES: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_opens() {
        let stored = Bytes::from_static(
            b"0000abcd:7:\x12\x04#ann\x22\x0c\x22\x02{}\x3a\x06\x0a\x01k\x12\x01v",
        );
        let expected = Publication {
            data: "{}".into(),
            tags: [("k".into(), "v".into())].into(),
            ..Publication::default()
        };
        let event =
            Event { channel: "#ann".into(), kind: EventKind::Publication(expected.clone()) };
        assert_eq!(frame(Position { offset: 7, epoch: 0xabcd }, &body(event)), stored);
        assert_eq!(publication(&stored).unwrap(), Publication { offset: 7, ..expected });
    }
}
