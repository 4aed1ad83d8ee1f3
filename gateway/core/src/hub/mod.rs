//! Who is listening on this node, and the one place where each channel's order is decided.
//!
//! A channel lives in one shard. Publishing locks that shard, numbers the event and posts it to the
//! reactors that have members, so every member sees the same order. The lock is held for a few
//! queue pushes at most, however many members there are: see [`RosterSlot`].

mod batch;
mod id;
mod lookup;
mod mailbox;
mod members;
mod observer;
mod post;
mod presence;
mod roster;
mod shard;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

pub use batch::Batch;
use compact_str::format_compact;
pub use id::{ChannelId, ConnectionId};
pub use lookup::{Description, Findings, Lookup};
pub use mailbox::{Delivery, Mailbox};
use members::Target;
use observer::Observers;
pub use observer::{Observation, Observer};
use parking_lot::{Mutex, MutexGuard};
pub use post::{Body, Done, ForUser, Post};
use presence::Present;
pub use roster::{RosterSlot, Rosters, UnderWay};
use shard::Shard;
use siphasher::sip::SipHasher13;
use tokio::sync::oneshot;

use crate::alias::is_alias;
use crate::limit::{Charge, Ledger};
use crate::options::Options;
use crate::rooms::EVERYONE;
use crate::{ChannelName, EventId, Ids, UserCommand};

pub struct Hub {
    shards: Box<[Mutex<Shard>]>,
    /// Keyed, because users choose channel names.
    hasher: SipHasher13,
    mailboxes: Vec<Arc<dyn Mailbox>>,
    ledger: Arc<Ledger>,
    gaps: AtomicU32,
    observers: Observers,
    /// Apart from the shards, so that a large reading holds up no event.
    present: Box<[Mutex<Present>]>,
    /// Set if there are [rooms](crate::rooms), to tell which names are those of connections.
    room_ids: OnceLock<Ids>,
}

impl Hub {
    /// A hub for as many reactors as there are `mailboxes`.
    pub fn new(mailboxes: &[Arc<impl Mailbox + 'static>], hash_key: &[u8; 16]) -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            hasher: SipHasher13::new_with_key(hash_key),
            mailboxes: mailboxes.iter().map(|mailbox| mailbox.clone() as _).collect(),
            ledger: Arc::default(),
            gaps: AtomicU32::new(0),
            observers: Observers::default(),
            present: (0..SHARDS).map(|_| Mutex::default()).collect(),
            room_ids: OnceLock::new(),
        }
    }

    /// Has events and commands reach the [rooms](crate::rooms) that nobody joins.
    pub fn open_rooms(&self, ids: Ids) {
        self.room_ids.get_or_init(|| ids);
    }

    /// Makes `member` hear every event published to `name` from now on. Only the member's own
    /// reactor calls this, with its `rosters`. A *guest* joins a personal channel by a subscription,
    /// and so does not count as one of that user's connections.
    pub fn join(
        &self,
        name: &str,
        member: ConnectionId,
        is_guest: bool,
        rosters: &mut Rosters,
    ) -> Membership {
        let (number, hash) = self.locate(name);
        let mut shard = self.shards[number].lock();
        let (index, direct) = shard.join(name, hash, member, &self.hasher);
        if is_guest {
            *shard.guests.entry(index).or_default() += 1;
        }
        let (channel, since) = (ChannelId::new(number, index), shard.sequence);
        drop(shard);
        let roster_slot = (!direct).then(|| rosters.join(channel, member.socket()));
        Membership { channel, roster_slot, since }
    }

    pub fn leave(
        &self,
        membership: Membership,
        member: ConnectionId,
        is_guest: bool,
        rosters: &mut Rosters,
    ) {
        let Membership { channel, roster_slot, .. } = membership;
        roster_slot.inspect(|&slot| rosters.leave(channel, slot));
        let mut shard = self.shard(channel);
        if is_guest && let Some(guests @ 2..) = shard.guests.remove(&channel.index()) {
            shard.guests.insert(channel.index(), guests - 1);
        }
        shard.leave(channel.index(), member, roster_slot.is_none(), &self.hasher);
    }

    /// Has `observer` hear all that happens from now on, until its last reference is dropped.
    pub fn observe(&self, observer: &Arc<dyn Observer>) {
        self.observers.add(observer);
    }

    /// The name of a channel that the caller is a member of.
    pub fn name(&self, channel: ChannelId) -> ChannelName {
        self.shard(channel).name(channel.index()).into()
    }

    /// The id that `name` has at this moment. Only a member can be sure that it keeps that id.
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

    /// How many connections the user with that personal channel has here.
    pub fn connections(&self, personal: &str) -> u32 {
        let (number, hash) = self.locate(personal);
        let shard = self.shards[number].lock();
        let listening = shard.find(personal, hash).map_or(0, |it| shard.members_but_guests(it));
        drop(shard);
        listening + self.members(&Self::unlisted(personal))
    }

    /// Calls `visit` once or twice with each named user who has a connection here.
    pub fn for_each_user(&self, personal_prefix: &str, mut visit: impl FnMut(&str)) {
        for shard in self.shards.iter().map(Mutex::lock) {
            let only_guests = shard.guests.keys().filter(|&&it| shard.members_but_guests(it) == 0);
            let only_guests: HashSet<_> = only_guests.map(|&index| shard.name(index)).collect();
            shard.for_each_channel(|name, _| {
                let user = Self::unlisted_owner(name).unwrap_or(name).strip_prefix(personal_prefix);
                user.filter(|user| !user.is_empty() && !only_guests.contains(name)).map(&mut visit);
            });
        }
    }

    /// The number of the next event in `channel`, or a lower one.
    pub fn sequence(&self, channel: ChannelId) -> u64 {
        self.shard(channel).sequence
    }

    /// The hidden channel in which commands find those connections of a user that do not listen to
    /// the personal channel.
    pub fn unlisted(personal: &str) -> ChannelName {
        format_compact!("{UNLISTED}{personal}")
    }

    /// The personal channel that [`unlisted`](Self::unlisted) made `name` from.
    pub fn unlisted_owner(name: &str) -> Option<&str> {
        name.strip_prefix(UNLISTED)
    }

    /// Has the connections of the user with that personal channel carry out `command`. If its
    /// user is an alias, it reaches those who have that alias, and if it has a room, that room's members.
    pub fn command(&self, personal: &str, command: UserCommand) -> Done {
        if let Some(name) = command.room.as_ref().map(|room| room.name.clone()) {
            let (_done, done) = oneshot::channel();
            self.batch()
                .post(&name, 0, || Body::Command(Arc::new(ForUser { what: command, _done })));
            return done;
        }
        self.observers.tell(Observation::Command(personal, &command));
        let alias = is_alias(&command.user).then(|| command.user.clone());
        self.post_to_user(personal, alias.as_deref(), command, Body::Command)
    }

    /// Has the connections of the user with that personal channel describe themselves.
    pub fn look_up(&self, personal: &str, lookup: Lookup) -> Done {
        self.post_to_user(personal, None, lookup, Body::Lookup)
    }

    /// Has the connections of the user with that personal channel acknowledge `events`.
    pub fn acknowledge(&self, personal: &str, events: Vec<EventId>) {
        self.post_to_user(personal, None, events, Body::Receipts);
    }

    /// Tells a channel's members that one of its events did not get through.
    pub fn resync(&self, channel: &str) {
        self.observers.tell(Observation::Resync(channel));
        self.batch().post(channel, 0, || Body::Resync);
    }

    /// Hands a connection a message that its client sent by a request of its own, or another
    /// connection's relay.
    pub fn forward(&self, id: ConnectionId, message: Vec<u8>, is_relay: bool, charge: Charge) {
        if let Some(mailbox) = self.mailboxes.get(id.reactor()) {
            let delivery = if is_relay { Delivery::Relay } else { Delivery::Message };
            mailbox.push(delivery(id.socket(), message, charge));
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

    /// Whether the reactors can take more events.
    pub fn has_room(&self, options: &Options) -> bool {
        self.pending_bytes() < options.limits.pending_event_bytes
    }

    /// Declares that events were lost on the way here, so that every present client is told.
    pub fn report_gap(&self) {
        self.gaps.fetch_add(1, Relaxed);
        self.observers.tell(Observation::Gap);
    }

    /// How many gaps there have been.
    pub fn gaps(&self) -> u32 {
        self.gaps.load(Relaxed)
    }

    /// How many channels have a member here.
    pub fn channels(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().channels()).sum()
    }

    /// Reaches a user's connections whether or not they listen to the personal channel.
    fn post_to_user<T>(
        &self,
        personal: &str,
        alias: Option<&str>,
        what: T,
        body: fn(Arc<ForUser<T>>) -> Body,
    ) -> Done {
        let (_done, done) = oneshot::channel();
        let (shared, mut batch) = (Arc::new(ForUser { what, _done }), self.batch());
        for name in [personal, &Self::unlisted(personal)].into_iter().chain(alias) {
            batch.post(name, 0, || body(shared.clone()));
        }
        done
    }

    /// A hash of a channel's name that users cannot predict, and that an upgrade does not change.
    pub fn hash(&self, name: &str) -> u64 {
        self.hasher.hash(name.as_bytes())
    }

    /// The number of a channel's shard, and its hash.
    pub fn locate(&self, name: &str) -> (usize, u64) {
        let hash = self.hash(name);
        // The shard's table takes the lowest bits and the highest seven for itself.
        ((hash >> 32) as usize % SHARDS, hash)
    }

    /// Where to post, if `name` is a room that nobody joins.
    fn unjoined_targets(&self, name: &str) -> Option<Vec<Target>> {
        let (ids, reactors) = (self.room_ids.get()?, self.mailboxes.len());
        match name {
            EVERYONE => Some((0..reactors).map(Target::Roster).collect()),
            _ => Some(vec![Target::Member(
                ids.connection_of_client(name).filter(|it| it.reactor() < reactors)?,
            )]),
        }
    }

    fn shard(&self, channel: ChannelId) -> MutexGuard<'_, Shard> {
        self.shards[channel.shard()].lock()
    }
}

/// One connection's place in one channel. The channel, which is never zero, is kept first, so that
/// an enum around it needs no tag.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Membership {
    pub channel: ChannelId,
    /// `None` if the hub lists the member itself.
    pub roster_slot: Option<RosterSlot>,
    /// Events numbered below this were published before the join, perhaps to an earlier channel
    /// with the same id, and are not this member's.
    pub since: u64,
}

/// Enough that reactors seldom meet on a lock, and that at 3 million channels a shard's index
/// doubles in about a millisecond.
const SHARDS: usize = 64;
/// The prefix of the channels that [`Hub::unlisted`] names. No client may use this character in a
/// channel's name.
const UNLISTED: char = '\0';
/// A set of reactors is kept as the bits of a `u64`, so there can be no more than this.
pub const REACTORS_MAX: NonZeroUsize = NonZeroUsize::new(64).unwrap();
