//! One thing that happened in a channel, shared by all who are to hear of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{ChannelId, Inquiry};
use crate::limit::{Charge, Ledger};
use crate::protocol::api::Control;
use crate::protocol::{Position, Publication, Push};

pub struct Event {
    pub body: Body,
    /// Of the history that it is in, or zero.
    pub epoch: u32,
    pub channel: ChannelId,
    /// Its place in the order of its shard.
    pub sequence: u64,
    arrived: Instant,
    encodings: Mutex<SmallVec<[Encoding; 1]>>,
    /// This is what bounds the reactors' mailboxes: sources look at the ledger before they take more in.
    _charge: Charge,
}

/// A wire's key, and the event's bytes on that wire if it can carry them.
type Encoding = (u8, Option<Bytes>);

pub enum Body {
    Push(Push),
    Order(Arc<Order>),
    Inquiry(Arc<Inquiry>),
}

/// A command for a user's connections. It travels as an event, so that it keeps its place among them.
pub struct Order {
    pub control: Control,
    /// Dropped with the last reference, which tells the sender that all have dealt with it.
    pub(super) _done: oneshot::Sender<()>,
}

impl Event {
    pub(super) fn new(
        body: Body,
        epoch: u32,
        channel: ChannelId,
        sequence: u64,
        ledger: &Arc<Ledger>,
    ) -> Arc<Self> {
        let parsed = match &body {
            Body::Push(push) => {
                push.publication().map_or(0, |found| found.footprint() - found.size())
            }
            Body::Order(_) | Body::Inquiry(_) => 0,
        };
        let _charge = ledger.charge(wire_size(&body) + parsed + size_of::<Self>());
        let (arrived, encodings) = (Instant::now(), Mutex::default());
        Arc::new(Self { body, epoch, channel, sequence, arrived, encodings, _charge })
    }

    /// The bytes for the wire format that `key` stands for, if it has any. They are made once.
    pub fn encoded(&self, key: u8, encode: impl FnOnce(&Push) -> Option<Bytes>) -> Option<Bytes> {
        let Body::Push(push) = &self.body else { return None };
        let mut encodings = self.encodings.lock();
        if let Some((_, bytes)) = encodings.iter().find(|(found, _)| *found == key) {
            return bytes.clone();
        }
        let bytes = encode(push);
        encodings.push((key, bytes.clone()));
        bytes
    }

    /// Its place in a history, which is zero if it is in none. `None` if it is no publication.
    pub fn position(&self) -> Option<Position> {
        let Body::Push(push) = &self.body else { return None };
        Some(Position { offset: push.publication()?.offset, epoch: self.epoch })
    }

    /// Whether both are publications, and a member that takes this one will take `next` after it.
    pub fn leads_to(&self, next: &Self) -> bool {
        self.position().zip(next.position()).is_some_and(|(this, next)| {
            this.epoch == next.epoch && next.offset == this.offset + u64::from(this.offset > 0)
        })
    }

    /// About how many bytes it takes on the wire.
    pub fn size(&self) -> usize {
        wire_size(&self.body)
    }

    /// The time since it reached the hub. It is for metrics: no decision may depend on it.
    pub fn age(&self, now: Instant) -> Duration {
        now - self.arrived
    }
}

fn wire_size(body: &Body) -> usize {
    let Body::Push(push) = body else { return ENVELOPE_BYTES };
    push.publication().map_or(0, Publication::size) + push.channel.len() + ENVELOPE_BYTES
}

const ENVELOPE_BYTES: usize = 40;
