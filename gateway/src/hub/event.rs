//! One thing that happened in a channel, shared by all who are to hear of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::ChannelId;
use crate::protocol::{Push, PushBody};

pub struct Event {
    pub push: Push,
    pub channel: ChannelId,
    /// Its place in the order of its shard.
    pub sequence: u64,
    encodings: Mutex<SmallVec<[(u8, Bytes); 1]>>,
    ledger: Arc<Ledger>,
}

impl Event {
    pub(super) fn new(
        push: Push,
        channel: ChannelId,
        sequence: u64,
        ledger: &Arc<Ledger>,
    ) -> Arc<Self> {
        let event =
            Self { push, channel, sequence, encodings: Mutex::default(), ledger: ledger.clone() };
        ledger.0.fetch_add(event.cost(), Relaxed);
        Arc::new(event)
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
        let payload = match &self.push.body {
            PushBody::Pub(publication) => publication.size(),
            _ => 0,
        };
        payload + self.push.channel.len() + ENVELOPE_BYTES
    }

    fn cost(&self) -> usize {
        self.size() + size_of::<Self>()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.ledger.0.fetch_sub(self.cost(), Relaxed);
    }
}

/// The memory held by events that still exist. This is what bounds the reactors' inboxes: sources
/// look at it before they take more in.
#[derive(Default)]
pub struct Ledger(AtomicUsize);

impl Ledger {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

const ENVELOPE_BYTES: usize = 40;
