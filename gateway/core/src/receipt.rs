//! The ids of events, and the receipts by which clients say that they have had them.

use std::fmt;
use std::hash::Hash;
use std::num::NonZeroU64;

use compact_str::CompactString;
use siphasher::sip::SipHasher13;
use siphasher::sip128::Hasher128;

use crate::ClientId;

/// Names an event of a channel that has `ack_timeout`. It is the same on every node, and no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventId {
    pub high: NonZeroU64,
    pub low: u64,
}

/// A client's word that it has had some events.
pub struct Receipt {
    pub events: Vec<EventId>,
    /// The [digests](channel_digest) of the client's channels. The receipt counts only for events
    /// of these channels.
    pub channels: Vec<u64>,
    pub user: CompactString,
    /// `None` if it came by a request of its own. `channels` then has only what the credentials
    /// grant, and the user's connections may be in more.
    pub client: Option<ClientId>,
}

impl EventId {
    /// The most that one message of a client's may name.
    pub const PER_MESSAGE_MAX: usize = 1000;

    pub fn new(high: u64, low: u64) -> Self {
        Self { high: NonZeroU64::new(high).unwrap_or(NonZeroU64::MAX), low }
    }

    pub fn random() -> Self {
        Self::new(fastrand::u64(..), fastrand::u64(..))
    }

    /// A repeated publish must be answered with the id of the first, by whichever node.
    pub fn of_key(channel: &str, idempotency_key: &str) -> Self {
        let mut hasher = siphasher::sip128::SipHasher13::new();
        (channel, idempotency_key).hash(&mut hasher);
        let hash = hasher.finish128();
        Self::new(hash.h1, hash.h2)
    }

    /// The id of the event that ends a coalescing window. It follows from the one before, so that
    /// nodes agree on it even if they differ on which event came last.
    pub fn following(self) -> Self {
        Self::of_key("", &self.to_string())
    }

    /// Stands for the id where a protocol has room only for a number that JavaScript can hold.
    pub fn number(self) -> u64 {
        self.low >> 16
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bits = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32)?;
        Some(Self { high: NonZeroU64::new((bits >> 64) as u64)?, low: bits as u64 })
    }

    /// Empty for `None`, as the schemas have it.
    pub fn text(id: Option<Self>) -> String {
        id.map(|id| id.to_string()).unwrap_or_default()
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}{:016x}", self.high, self.low)
    }
}

/// A hash of a channel's name that is the same on every node. Cursors and stored events hold such
/// digests, so the way it is made may not change.
pub fn channel_digest(channel: &str) -> u64 {
    SipHasher13::new().hash(channel.as_bytes())
}
