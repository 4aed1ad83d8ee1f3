//! Who is listening on this node, and the one place where each channel's order is decided.
//!
//! A channel lives in one shard. Publishing locks that shard, numbers the event and posts it to the
//! reactors that have members, so every member sees the same order. The lock is held for a few
//! queue pushes at most, however many members there are: see [`Seat`].

mod event;
mod id;
mod inquiry;
mod members;
mod roster;
mod shard;
mod tap;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use compact_str::format_compact;
use parking_lot::{Mutex, MutexGuard};
use poller::SocketId;
use siphasher::sip::SipHasher13;

use crate::limit::{Charge, Ledger};
use crate::protocol::api::Control;
use crate::protocol::{ChannelName, Push, PushBody};
use members::Target;
use shard::Shard;
use tap::Taps;

pub use event::{Body, Event, Order};
pub use id::{ChannelId, ConnectionId};
pub use inquiry::{Description, Findings, Inquiry, Listening};
pub use roster::{Rosters, Seat};
pub use tap::{News, Tap};

pub struct Hub {
    shards: Box<[Mutex<Shard>]>,
    /// Keyed, because users choose channel names.
    hasher: SipHasher13,
    mailboxes: Vec<Arc<dyn Mailbox>>,
    ledger: Arc<Ledger>,
    gaps: AtomicU32,
    taps: Taps,
}

impl Hub {
    /// A hub for as many reactors as there are `mailboxes`.
    pub fn new(mailboxes: Vec<Arc<dyn Mailbox>>, hash_key: &[u8; 16]) -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            hasher: SipHasher13::new_with_key(hash_key),
            mailboxes,
            ledger: Arc::default(),
            gaps: AtomicU32::new(0),
            taps: Taps::default(),
        }
    }

    /// Makes `member` hear every event published to `name` from now on. Only the member's own
    /// reactor calls this, with its `rosters`.
    pub fn join(&self, name: &str, member: ConnectionId, rosters: &mut Rosters) -> Membership {
        let (number, hash) = self.locate(name);
        let mut shard = self.shards[number].lock();
        let (index, direct) = shard.join(name, hash, member, &self.hasher);
        let (channel, since) = (ChannelId::new(number, index), shard.sequence);
        drop(shard);
        let seat = if direct { Seat::DIRECT } else { rosters.join(channel, member.socket()) };
        Membership { channel, seat, since }
    }

    pub fn leave(&self, membership: Membership, member: ConnectionId, rosters: &mut Rosters) {
        let Membership { channel, seat, .. } = membership;
        let direct = seat == Seat::DIRECT;
        if !direct {
            rosters.leave(channel, seat);
        }
        self.shard(channel).leave(channel.index(), member, direct, &self.hasher);
    }

    /// Has `tap` hear all that happens from now on, until its last reference is dropped.
    pub fn tap(&self, tap: &Arc<dyn Tap>) {
        self.taps.add(tap);
    }

    /// The name of a channel that the caller is a member of.
    pub fn name(&self, channel: ChannelId) -> ChannelName {
        self.shard(channel).name(channel.index()).into()
    }

    /// The id that `name` has at this moment. It means something only to a member.
    pub fn find(&self, name: &str) -> Option<ChannelId> {
        let (number, hash) = self.locate(name);
        Some(ChannelId::new(number, self.shards[number].lock().find(name, hash)?))
    }

    /// How many of this node's connections are in a channel.
    pub fn members(&self, name: &str) -> u32 {
        let (number, hash) = self.locate(name);
        let shard = self.shards[number].lock();
        shard.find(name, hash).map_or(0, |index| shard.members(index))
    }

    /// The number of the next event in `channel`, or a lower one.
    pub fn sequence(&self, channel: ChannelId) -> u64 {
        self.shard(channel).sequence
    }

    /// The twin of a personal channel, for that user's connections that do not listen to it.
    pub fn unlisted(personal: &str) -> ChannelName {
        format_compact!("{UNLISTED}{personal}")
    }

    /// The personal channel that `name` is the twin of.
    pub fn unlisted_owner(name: &str) -> Option<&str> {
        name.strip_prefix(UNLISTED)
    }

    /// Has the connections of a user carry out `control`. It waits for them a little, so that what
    /// is published after a subscribe finds its member.
    pub async fn order(&self, personal: &str, control: Control) {
        self.taps.tell(News::Order { channel: personal, control: &control });
        let (_done, done) = tokio::sync::oneshot::channel();
        let order = Arc::new(Order { control, _done });
        self.post_to_user(personal, move || Body::Order(order.clone()));
        let _ = tokio::time::timeout(ORDER_WAIT_MAX, done).await;
    }

    /// Hands a message to the connection whose id has these bits.
    pub fn forward(&self, bits: u64, message: Vec<u8>, charge: Charge) {
        let Some(id) = ConnectionId::from_bits(bits) else { return };
        if let Some(mailbox) = self.mailboxes.get(id.reactor()) {
            mailbox.push(Delivery::Message(id.socket(), message, charge));
            mailbox.wake();
        }
    }

    /// Calls `visit` with each channel's name and number of members, locking a shard at a time.
    pub fn for_each_channel(&self, mut visit: impl FnMut(&str, u32)) {
        self.shards.iter().for_each(|shard| shard.lock().for_each_channel(&mut visit));
    }

    /// Starts a run of publishes. Reactors are woken once, at its end.
    pub fn batch(&self) -> Batch<'_> {
        Batch { hub: self, reactors_to_wake: 0 }
    }

    /// What the events that have not reached all their sockets yet are costing.
    pub fn pending_bytes(&self) -> usize {
        self.ledger.bytes()
    }

    /// Declares that events were lost on the way here, so that every present client is told.
    pub fn report_gap(&self) {
        self.gaps.fetch_add(1, Relaxed);
        self.taps.tell(News::Gap);
    }

    /// How many gaps there have been. A client that has not been told of the latest is owed that.
    pub fn gaps(&self) -> u32 {
        self.gaps.load(Relaxed)
    }

    /// How many channels have a member here.
    pub fn channels(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().channels()).sum()
    }

    /// Reaches a user's connections whether or not they listen to the personal channel.
    fn post_to_user(&self, personal: &str, body: impl Fn() -> Body) {
        let mut batch = self.batch();
        batch.post(personal, 0, &body);
        batch.post(&Self::unlisted(personal), 0, &body);
    }

    /// A hash of a channel's name that users cannot predict, and that an upgrade does not change.
    pub fn hash(&self, name: &str) -> u64 {
        self.hasher.hash(name.as_bytes())
    }

    #[cfg(test)]
    pub fn shard_of(&self, name: &str) -> usize {
        self.locate(name).0
    }

    fn locate(&self, name: &str) -> (usize, u64) {
        let hash = self.hash(name);
        // The shard's table takes the lowest bits and the highest seven for itself.
        ((hash >> 32) as usize % SHARDS, hash)
    }

    fn shard(&self, channel: ChannelId) -> MutexGuard<'_, Shard> {
        self.shards[channel.shard()].lock()
    }
}

/// A run of publishes.
pub struct Batch<'a> {
    hub: &'a Hub,
    reactors_to_wake: u64,
}

impl Batch<'_> {
    /// Whether a member or a tap would hear of an event in `name`.
    pub fn is_heard(&self, name: &str) -> bool {
        self.hub.find(name).is_some() || self.hub.taps.want(name)
    }

    /// Posts an event to the members of `name`. If nobody would hear, `body` is never called.
    pub fn publish(&mut self, name: &str, epoch: u32, body: impl FnOnce() -> PushBody) {
        self.post(name, epoch, || Body::Push(Push::new(name, body())));
    }

    fn post(&mut self, name: &str, epoch: u32, body: impl FnOnce() -> Body) {
        let (number, hash) = self.hub.locate(name);
        let mut shard = self.hub.shards[number].lock();
        let index = shard.find(name, hash);
        if index.is_none() && !self.hub.taps.want(name) {
            return;
        }
        let body = body();
        if let Body::Push(push) = &body {
            self.hub.taps.tell(News::Event(push));
        }
        let Some(index) = index else { return };
        let channel = ChannelId::new(number, index);
        let event = Event::new(body, epoch, channel, shard.sequence, &self.hub.ledger);
        shard.sequence += 1;
        shard.for_each_target(index, |target| {
            let (reactor, delivery) = match target {
                Target::Member(id) => (id.reactor(), Delivery::Direct(id.socket(), event.clone())),
                Target::Roster(reactor) => (reactor, Delivery::Roster(event.clone())),
            };
            self.hub.mailboxes[reactor].push(delivery);
            self.reactors_to_wake |= 1 << reactor;
        });
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        while self.reactors_to_wake != 0 {
            self.hub.mailboxes[self.reactors_to_wake.trailing_zeros() as usize].wake();
            self.reactors_to_wake &= self.reactors_to_wake - 1;
        }
    }
}

/// The hub's way to one reactor.
pub trait Mailbox: Send + Sync {
    fn push(&self, delivery: Delivery);
    fn wake(&self);
}

pub enum Delivery {
    /// For one member.
    Direct(SocketId, Arc<Event>),
    /// For all on this reactor's roster of the event's channel.
    Roster(Arc<Event>),
    /// What a client said by a request apart from its stream.
    Message(SocketId, Vec<u8>, Charge),
}

/// One connection's place in one channel. The channel, which is never zero, is kept first, so that
/// an enum around it needs no tag.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Membership {
    pub channel: ChannelId,
    pub seat: Seat,
    /// Events numbered below this were published before the join, perhaps to an earlier channel
    /// with the same id, and are not this member's.
    pub since: u64,
}

/// Enough that reactors seldom meet on a lock, and that at 3 million channels a shard's index
/// doubles in about a millisecond.
const SHARDS: usize = 64;
/// No client may name a channel that holds it.
const UNLISTED: char = '\0';
const ORDER_WAIT_MAX: Duration = Duration::from_millis(250);
