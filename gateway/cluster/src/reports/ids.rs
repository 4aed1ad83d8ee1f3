//! Ids for events that a backend has sent straight to the bus, on which nodes agree without a word.
//!
//! The high half is a digest of the event. The low half tells equal events apart: it has the period
//! of time in which the event came, and how many equal ones had come in that period. The time is
//! that of the last heartbeat before the event, which is the same for all who hear one server.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;

use doorbell_core::{EventId, Publish};
use siphasher::sip::SipHasher13;

#[derive(Default)]
pub struct DerivedIds {
    pub period: u64,
    /// By digest, how many have come in this period.
    pub repeats: BTreeMap<u64, u32>,
}

impl DerivedIds {
    /// `time` is in Unix microseconds.
    pub fn next(&mut self, publish: &Publish, time: u64) -> EventId {
        if time / PERIOD_MICROSECONDS > self.period {
            *self = Self { period: time / PERIOD_MICROSECONDS, repeats: BTreeMap::new() };
        }
        let mut hasher = SipHasher13::new();
        (publish.channel.as_str(), &publish.content.publication.data[..]).hash(&mut hasher);
        let repeats = self.repeats.entry(hasher.finish()).or_default();
        *repeats += 1;
        EventId::new(hasher.finish(), self.period << 32 | u64::from(*repeats))
    }
}

/// The ids that an equal event would have in the same period, or in the one before or after.
pub fn near(id: EventId) -> RangeInclusive<EventId> {
    let start = id.low >> 32 << 32;
    let [first, last] = [start.saturating_sub(1 << 32), start.saturating_add((2 << 32) - 1)];
    EventId { low: first, ..id }..=EventId { low: last, ..id }
}

const PERIOD_MICROSECONDS: u64 = 4_000_000;
/// The time that [`near`] covers.
pub const NEAR_MS: u64 = 3 * PERIOD_MICROSECONDS / 1000;
