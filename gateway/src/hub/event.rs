//! One thing that happened in a channel, shared by all who are to hear of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::ChannelId;
use crate::limit::{Charge, Ledger};
use crate::protocol::{Push, PushBody};

pub struct Event {
    pub push: Push,
    pub channel: ChannelId,
    /// Its place in the order of its shard.
    pub sequence: u64,
    arrived: Instant,
    encodings: Mutex<SmallVec<[(u8, Bytes); 1]>>,
    /// This is what bounds the reactors' mailboxes: sources look at the ledger before they take more in.
    _charge: Charge,
}

impl Event {
    pub(super) fn new(
        push: Push,
        channel: ChannelId,
        sequence: u64,
        ledger: &Arc<Ledger>,
    ) -> Arc<Self> {
        let _charge = ledger.charge(wire_size(&push) + size_of::<Self>());
        let (arrived, encodings) = (Instant::now(), Mutex::default());
        Arc::new(Self { push, channel, sequence, arrived, encodings, _charge })
    }

    /// The bytes for the wire format that `key` stands for. They are made once.
    pub fn encoded(&self, key: u8, encode: impl FnOnce(&Push) -> Bytes) -> Bytes {
        let mut encodings = self.encodings.lock();
        if let Some((_, bytes)) = encodings.iter().find(|(found, _)| *found == key) {
            return bytes.clone();
        }
        let bytes = encode(&self.push);
        encodings.push((key, bytes.clone()));
        bytes
    }

    /// About how many bytes it takes on the wire.
    pub fn size(&self) -> usize {
        wire_size(&self.push)
    }

    /// The time since it reached the hub. It is for metrics: no decision may depend on it.
    pub fn age(&self) -> Duration {
        self.arrived.elapsed()
    }
}

fn wire_size(push: &Push) -> usize {
    let payload = match &push.body {
        PushBody::Pub(publication) => publication.size(),
        _ => 0,
    };
    payload + push.channel.len() + ENVELOPE_BYTES
}

const ENVELOPE_BYTES: usize = 40;
