//! An event as the broker keeps and carries it: `EPOCH:OFFSET:` and then a push in Protobuf.
//!
//! The head is text so that a Redis script can write it. The epoch is in hexadecimal, and both are
//! zero for an event that is not stored.

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;

use crate::hub::Batch;
use crate::protocol::message::messages;
use crate::protocol::{Position, Publication, Push, PushBody};

messages! {
    /// A push, read only as far as its channel.
    Addressed {
        2 channel: raw,
    }
}

pub fn body(push: &Push) -> Vec<u8> {
    push.encode_to_vec()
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

pub fn publication(record: &Bytes) -> Result<Publication> {
    let (position, body) = split(record)?;
    match Push::decode(body)?.body {
        Some(PushBody::Pub(publication)) => {
            Ok(Publication { offset: position.offset, ..publication })
        }
        _ => anyhow::bail!("a record in a history is not a publication"),
    }
}

pub fn channel_of(record: &Bytes) -> Result<String> {
    Ok(String::from_utf8(Addressed::decode(split(record)?.1)?.channel.into())?)
}

/// Hands a record to this node's members of its channel. Most have none, and are not decoded.
pub fn deliver(record: &Bytes, hub: &mut Batch) -> Result<()> {
    let (position, body) = split(record)?;
    let Addressed { channel } = Addressed::decode(body.clone())?;
    let channel = str::from_utf8(&channel)?;
    if hub.is_heard(channel) {
        // Copied, so that an event in a queue does not keep the link's whole read buffer alive.
        let mut push = Push::decode(&body[..])?.body.context("a record holds no push")?;
        if let PushBody::Pub(publication) = &mut push {
            publication.offset = position.offset;
        }
        hub.publish(channel, position.epoch, || push);
    }
    Ok(())
}

/// More than the head, and the headers that NATS adds.
pub const OVERHEAD_BYTES: usize = 4096;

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
        let position = Position { offset: 7, epoch: 0xabcd };
        assert_eq!(
            frame(position, &body(&Push::new("#ann", PushBody::Pub(expected.clone())))),
            stored
        );
        assert_eq!(publication(&stored).unwrap(), Publication { offset: 7, ..expected });
    }
}
