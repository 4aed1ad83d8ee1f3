//! A client's place in all of its channels, as one opaque text: an SSE id, or a poll's cursor.
//!
//! Version 1 is `1.` and then, in unpadded base64url, 20 bytes for each channel: the SipHash-1-3 of
//! its name under a zero key, the epoch and the offset, each big-endian.

use std::fmt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::{Position, channel_digest};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor(Vec<(u64, Position)>);

impl Cursor {
    pub fn footprint(&self) -> usize {
        self.0.capacity() * size_of::<(u64, Position)>()
    }

    pub fn channels(&self) -> usize {
        self.0.len()
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix("1.")?).ok()?;
        let entry = |entry: &[u8]| {
            let (key, rest) = entry.split_first_chunk()?;
            let (epoch, offset) = rest.split_first_chunk()?;
            let offset = u64::from_be_bytes(offset.try_into().ok()?);
            Some((u64::from_be_bytes(*key), Position { epoch: u32::from_be_bytes(*epoch), offset }))
        };
        bytes.chunks(20).map(entry).collect::<Option<_>>().map(Self)
    }

    pub fn get(&self, channel: &str) -> Option<Position> {
        let key = channel_digest(channel);
        self.0.iter().find(|(found, _)| *found == key).map(|&(_, position)| position)
    }

    pub fn set(&mut self, channel: &str, position: Position) {
        let key = channel_digest(channel);
        match self.0.iter_mut().find(|(found, _)| *found == key) {
            Some(entry) => entry.1 = position,
            None => self.0.push((key, position)),
        }
    }

    /// Takes each of `other`'s positions, unless it is known to be the earlier one.
    pub fn catch_up_with(&mut self, other: Self) {
        for (key, position) in other.0 {
            match self.0.iter_mut().find(|(found, _)| *found == key) {
                Some((_, own)) if own.epoch == position.epoch && own.offset > position.offset => {}
                Some((_, own)) => *own = position,
                None => self.0.push((key, position)),
            }
        }
    }

    /// Sets the offset of a channel that it has.
    pub fn move_to(&mut self, channel: &str, offset: u64) {
        if let Some(position) = self.get(channel) {
            self.set(channel, Position { offset, ..position });
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |&(key, at): &(u64, Position)| {
            [&key.to_be_bytes()[..], &at.epoch.to_be_bytes(), &at.offset.to_be_bytes()].concat()
        };
        let bytes: Vec<_> = self.0.iter().flat_map(entry).collect();
        write!(formatter, "1.{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}
