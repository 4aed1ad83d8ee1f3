//! What the hub posts to the reactors: one copy, shared by all the members that it is for.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{ChannelId, Hub, Lookup};
use crate::limit::Charge;
use crate::session::SharedDelta;
use crate::{Event, EventId, Position, Publication, UserCommand};

pub struct Post {
    pub body: Body,
    /// The epoch of the history that the event is in, or zero.
    pub epoch: u32,
    pub channel: ChannelId,
    /// Its place in the order of its shard.
    pub sequence: u64,
    arrived: Instant,
    encodings: Mutex<SmallVec<[Encoding; 1]>>,
    /// Made for the first member who takes deltas.
    pub(crate) delta: OnceLock<Box<SharedDelta>>,
    /// This bounds the reactors' mailboxes: sources look at the ledger before they take more in.
    _charge: Charge,
}

/// The key of a kind of connection, and the event's bytes there, if that kind can carry it.
type Encoding = (u16, Option<Bytes>);

/// Commands are posted as events are, so that they keep their place among them.
pub enum Body {
    Event(Event),
    Resync,
    Command(Arc<ForUser<UserCommand>>),
    Lookup(Arc<ForUser<Lookup>>),
    /// The user has acknowledged these apart from any connection.
    Receipts(Arc<ForUser<Vec<EventId>>>),
}

/// Something for all the connections of one user.
pub struct ForUser<T> {
    pub what: T,
    pub(super) _done: oneshot::Sender<()>,
}

/// Completes when every connection has dealt with a [`ForUser`], and so has dropped it.
pub type Done = oneshot::Receiver<()>;

impl Post {
    pub(super) fn new(
        body: Body,
        epoch: u32,
        channel: ChannelId,
        sequence: u64,
        hub: &Hub,
    ) -> Self {
        let parsed = body.publication().map_or(0, |found| found.footprint() - found.size());
        let _charge = hub.ledger.charge(body.size() + parsed + size_of::<Self>());
        let (arrived, encodings) = (Instant::now(), Mutex::default());
        Self { body, epoch, channel, sequence, arrived, encodings, delta: OnceLock::new(), _charge }
    }

    /// The event's bytes for the kind of connection that `key` stands for. They are made once.
    pub fn encoded(&self, key: u16, encode: impl FnOnce(&Event) -> Option<Bytes>) -> Option<Bytes> {
        let Body::Event(event) = &self.body else { return None };
        let mut encodings = self.encodings.lock();
        if let Some((_, bytes)) = encodings.iter().find(|(found, _)| *found == key) {
            return bytes.clone();
        }
        let bytes = encode(event);
        encodings.push((key, bytes.clone()));
        bytes
    }

    /// Its place in a history, which is zero if it is in none. `None` if it is no publication.
    pub fn position(&self) -> Option<Position> {
        Some(Position { offset: self.body.publication()?.offset, epoch: self.epoch })
    }

    /// Whether both are publications, and a member that takes this one will take `next` after it.
    pub fn leads_to(&self, next: &Self) -> bool {
        let is_for_all = !self.has_exceptions() && !next.has_exceptions();
        is_for_all
            && self.position().zip(next.position()).is_some_and(|(this, next)| {
                this.epoch == next.epoch && next.offset == this.offset + u64::from(this.offset > 0)
            })
    }

    /// Whether it is a publication that some members are not to get.
    pub fn has_exceptions(&self) -> bool {
        self.body.publication().is_some_and(|it| !it.except.is_empty())
    }

    /// The time since it reached the hub. It is for metrics: no decision may depend on it.
    pub fn age(&self, now: Instant) -> Duration {
        now - self.arrived
    }
}

impl Body {
    /// About how many bytes it takes on a socket.
    pub fn size(&self) -> usize {
        let own = match self {
            Self::Event(event) => event.size(),
            Self::Receipts(events) => size_of_val(&events.what[..]),
            _ => 0,
        };
        own + ENVELOPE_BYTES
    }

    pub fn publication(&self) -> Option<&Publication> {
        let Self::Event(event) = self else { return None };
        event.publication()
    }
}

const ENVELOPE_BYTES: usize = 40;
