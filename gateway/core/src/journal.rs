//! What has lately happened to each user on this node, for support to look up.
//!
//! The journal is many small rings, and a user's entries all go to one of them. So a look-up reads
//! one ring, and holds its lock for microseconds. A full ring forgets its oldest entries.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use siphasher::sip::SipHasher13;

use crate::options::KIB;
use crate::{ClientId, EventId, clock, shortened};

pub struct Journal {
    rings: Box<[Mutex<Ring>]>,
    /// The memory for each ring: half for its entries, and half for their details.
    ring_bytes: usize,
    hasher: SipHasher13,
}

struct Ring {
    /// Oldest first, each with a keyed hash of its user.
    entries: VecDeque<(u64, Entry)>,
    detail_bytes: usize,
    /// Nothing from this time on has been forgotten.
    complete_since: u64,
}

/// One thing that happened to a user. An entry never holds an event's payload.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Unix microseconds.
    pub time: u64,
    pub kind: Kind,
    pub client: Option<ClientId>,
    pub event: Option<EventId>,
    /// The event's place in its history, or zero.
    pub offset: u64,
    /// Of an error or a close, or zero.
    pub code: u32,
    /// The usual entry, of an event in a personal channel, has none.
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Connected,
    Refused,
    Published,
    Written,
    Acknowledged,
    Undelivered,
    Resync,
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    pub reason: Box<str>,
    /// Empty for the user's personal channel.
    pub channel: Box<str>,
    pub transport: Box<str>,
    pub address: Option<IpAddr>,
    pub user_agent: Box<str>,
    /// For the list of connections only. The journal's own answer leaves it out.
    pub sid: Box<str>,
}

/// The entries of one user, or of one ring, oldest first.
#[derive(Debug, Default)]
pub struct Excerpt<T> {
    pub entries: Vec<T>,
    /// Unix microseconds. What is older may have been forgotten.
    pub complete_since: u64,
}

impl Journal {
    /// With no `bytes`, it is off.
    pub fn new(bytes: usize, hash_key: &[u8; 16]) -> Self {
        let (count, complete_since) = (bytes.div_ceil(RING_BYTES_MAX), now());
        let ring = |_| Ring { entries: VecDeque::new(), detail_bytes: 0, complete_since }.into();
        Self {
            rings: (0..count).map(ring).collect(),
            ring_bytes: bytes / count.max(1),
            hasher: SipHasher13::new_with_key(hash_key),
        }
    }

    pub fn is_on(&self) -> bool {
        !self.rings.is_empty()
    }

    /// Dates an entry and keeps it. Anonymous clients have no entries.
    pub fn add(&self, user: &str, entry: Entry) {
        if self.is_on() && !user.is_empty() {
            let user = self.hasher.hash(user.as_bytes());
            self.ring(user).push(user, Entry { time: now(), ..entry }, self.ring_bytes);
        }
    }

    /// Copies those of a user's entries that are wanted.
    pub fn read(&self, user: &str, is_wanted: impl Fn(&Entry) -> bool) -> Excerpt<Entry> {
        if !self.is_on() {
            return Excerpt { entries: Vec::new(), complete_since: now() };
        }
        let user = self.hasher.hash(user.as_bytes());
        let ring = self.ring(user);
        let wanted = ring.entries.iter().filter(|(of, entry)| *of == user && is_wanted(entry));
        let entries = wanted.map(|(_, entry)| entry.clone()).collect();
        Excerpt { entries, complete_since: ring.complete_since }
    }

    /// When a user was last known to be there, in Unix microseconds.
    pub fn last_seen(&self, user: &str) -> Option<u64> {
        let user = self.is_on().then(|| self.hasher.hash(user.as_bytes()))?;
        let shows_user = |(of, entry): &&(u64, Entry)| {
            *of == user && matches!(entry.kind, Kind::Connected | Kind::Acknowledged | Kind::Closed)
        };
        self.ring(user).entries.iter().rfind(shows_user).map(|(_, entry)| entry.time)
    }

    /// For the next process: a copy of the entries of a span of time, made a ring at a time.
    pub fn save(&self, span: std::ops::Range<u64>) -> impl Iterator<Item = Excerpt<(u64, Entry)>> {
        self.rings.iter().map(move |ring| {
            let ring = ring.lock();
            let entries = ring.entries.iter().filter(|(_, entry)| span.contains(&entry.time));
            Excerpt { entries: entries.cloned().collect(), complete_since: ring.complete_since }
        })
    }

    /// Takes what the previous process saved of its ring number `index`, which was one of `count`.
    pub fn restore(&self, index: usize, count: usize, saved: Excerpt<(u64, Entry)>) {
        // With another number of rings, nobody can say what each of ours lacks from before now.
        if count == self.rings.len() && self.rings[index % count].lock().entries.is_empty() {
            self.rings[index % count].lock().complete_since = saved.complete_since;
        }
        for (user, entry) in saved.entries.into_iter().filter(|_| self.is_on()) {
            self.ring(user).push(user, entry, self.ring_bytes);
        }
    }

    pub fn rings(&self) -> usize {
        self.rings.len()
    }

    fn ring(&self, user: u64) -> MutexGuard<'_, Ring> {
        self.rings[user as usize % self.rings.len()].lock()
    }
}

impl Ring {
    fn push(&mut self, user: u64, entry: Entry, bytes: usize) {
        let slots = (bytes / 2 / size_of::<(u64, Entry)>()).max(1);
        self.detail_bytes += entry.detail_bytes();
        while (self.entries.len() >= slots || self.detail_bytes > bytes / 2)
            && let Some((_, oldest)) = self.entries.pop_front()
        {
            self.detail_bytes -= oldest.detail_bytes();
            self.complete_since = self.complete_since.max(oldest.time + 1);
        }
        self.entries.reserve_exact(slots - self.entries.len());
        self.entries.push_back((user, entry));
    }
}

impl Entry {
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Only the start of the reason is kept, since it may quote a peer.
    pub fn because(mut self, code: u32, reason: &str) -> Self {
        self.details.get_or_insert_default().reason = shortened(reason).into();
        Self { code, ..self }
    }

    pub fn in_channel(mut self, channel: &str) -> Self {
        self.details.get_or_insert_default().channel = shortened(channel).into();
        self
    }

    pub fn reason(&self) -> &str {
        self.details.as_ref().map_or("", |details| &details.reason)
    }

    fn detail_bytes(&self) -> usize {
        self.details.as_deref().map_or(0, Details::footprint)
    }
}

impl Kind {
    const NAMES: [(Self, &str); 8] = [
        (Self::Connected, "connected"),
        (Self::Refused, "refused"),
        (Self::Published, "published"),
        (Self::Written, "written"),
        (Self::Acknowledged, "acknowledged"),
        (Self::Undelivered, "undelivered"),
        (Self::Resync, "resync"),
        (Self::Closed, "closed"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, found)| *found == name).map(|&(kind, _)| kind)
    }
}

impl Details {
    /// The memory that it takes in a box.
    pub fn footprint(&self) -> usize {
        let texts = [&self.reason, &self.channel, &self.transport, &self.user_agent, &self.sid];
        let allocated = texts.into_iter().filter(|text| !text.is_empty());
        let bytes = allocated.map(|text| text.len()).chain([size_of::<Self>()]);
        bytes.map(|bytes| bytes + ALLOCATION_BYTES).sum()
    }
}

/// The time of a new entry.
pub fn now() -> u64 {
    clock::unix().as_micros() as u64
}

/// An entry's time as the API gives it.
pub fn seconds(time: u64) -> f64 {
    Duration::from_micros(time).as_secs_f64()
}

/// Room for about 1,600 entries.
const RING_BYTES_MAX: usize = 256 * KIB;
/// What the allocator adds, at most.
const ALLOCATION_BYTES: usize = 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_ring_forgets_the_oldest_and_says_since_when_it_is_complete() {
        let journal = Journal::new(16 * KIB, &[0; 16]);
        for offset in 1..=1000 {
            let entry = Entry { offset, ..Entry::new(Kind::Written) };
            journal.add(
                "ann",
                if offset % 2 == 0 { entry.in_channel(&"c".repeat(999)) } else { entry },
            );
        }
        let Excerpt { entries, complete_since } = journal.read("ann", |_| true);
        let offsets: Vec<_> = entries.iter().map(|entry| entry.offset).collect();
        assert!(
            offsets.len() > 20
                && offsets.iter().rev().copied().eq((0..=1000).rev().take(offsets.len()))
        );
        assert!(
            (entries[0].time.saturating_sub(1000)..=entries[0].time + 1).contains(&complete_since)
        );

        let ring = journal.rings[0].lock();
        assert!(
            ring.entries.capacity() * size_of::<(u64, Entry)>() + ring.detail_bytes <= 16 * KIB
        );
        drop(ring);
        assert!(journal.read("bob", |_| true).entries.is_empty());
    }
}
