//! One share of the channels: their names, and an index over them.

use std::collections::BTreeMap;

use hashbrown::HashTable;
use poller::Arena;
use siphasher::sip::SipHasher13 as Hasher;

use super::ConnectionId;
use super::members::{Groups, Members, Target};
use crate::ChannelName;

#[derive(Default)]
pub struct Shard {
    channels: Arena<Channel, 32>,
    /// Indices into `channels`, so that a name is stored once.
    index: HashTable<u32>,
    groups: Groups,
    /// For the few personal channels that have any: how many members are there by a subscription,
    /// and not because the channel is where commands find them.
    pub guests: BTreeMap<u32, u32>,
    /// The number of the next event.
    pub sequence: u64,
}

struct Channel {
    name: ChannelName,
    members: Members,
}
const _: () = assert!(size_of::<Channel>() == 32);

impl Shard {
    pub fn find(&self, name: &str, hash: u64) -> Option<u32> {
        self.index.find(hash, |&index| self.channels[index].name == name).copied()
    }

    /// Returns the channel's index, and whether the hub lists the member itself.
    pub fn join(
        &mut self,
        name: &str,
        hash: u64,
        id: ConnectionId,
        hasher: &Hasher,
    ) -> (u32, bool) {
        if let Some(index) = self.find(name, hash) {
            return (index, self.groups.add(&mut self.channels[index].members, id));
        }
        let index = self.channels.insert(Channel { name: name.into(), members: Members::One(id) });
        let rehash = |&index: &u32| hasher.hash(self.channels[index].name.as_bytes());
        self.index.insert_unique(hash, index, rehash);
        (index, true)
    }

    pub fn leave(&mut self, index: u32, member: ConnectionId, direct: bool, hasher: &Hasher) {
        if self.groups.remove(&mut self.channels[index].members, member, direct) {
            return;
        }
        let hash = hasher.hash(self.name(index).as_bytes());
        self.index.find_entry(hash, |&found| found == index).expect("it is indexed").remove();
        self.channels.remove(index);
    }

    pub fn name(&self, index: u32) -> &str {
        &self.channels[index].name
    }

    pub fn members(&self, index: u32) -> u32 {
        self.groups.count(&self.channels[index].members)
    }

    pub fn for_each_target(&self, index: u32, visit: impl FnMut(Target)) {
        self.groups.for_each_target(&self.channels[index].members, visit);
    }

    pub fn members_but_guests(&self, index: u32) -> u32 {
        self.members(index) - self.guests.get(&index).unwrap_or(&0)
    }

    pub fn for_each_channel(&self, mut visit: impl FnMut(&str, u32)) {
        self.channels.values().for_each(|it| visit(&it.name, self.groups.count(&it.members)));
    }

    pub fn channels(&self) -> usize {
        self.channels.len()
    }
}
