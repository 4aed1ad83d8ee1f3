//! Publishing: numbering an event under its shard's lock, and posting it to the members' reactors.

use std::sync::Arc;

use super::members::Target;
use super::{Body, ChannelId, Delivery, Hub, Observation, Post};
use crate::{Event, EventKind};

/// A run of publishes. The reactors that were posted to are woken once, when the batch is dropped.
pub struct Batch<'a> {
    pub(super) hub: &'a Hub,
    /// One bit for each reactor.
    pub(super) reactors_to_wake: u64,
}

impl Batch<'_> {
    /// Whether a member or an observer would hear of an event in `name`.
    pub fn is_heard(&self, name: &str) -> bool {
        let hub = self.hub;
        hub.find(name).is_some() || hub.observers.want(name) || hub.unjoined_targets(name).is_some()
    }

    /// Posts an event to the members of `name`. If nobody would hear, `kind` is never called.
    pub fn publish(&mut self, name: &str, epoch: u32, kind: impl FnOnce() -> EventKind) {
        self.post(name, epoch, || Body::Event(Event { channel: name.into(), kind: kind() }));
    }

    pub(super) fn post(&mut self, name: &str, epoch: u32, body: impl FnOnce() -> Body) {
        let (number, hash) = self.hub.locate(name);
        let mut shard = self.hub.shards[number].lock();
        if let Some(targets) = self.hub.unjoined_targets(name) {
            let post = Arc::new(Post::new(body(), 0, ChannelId::UNJOINED, 0, self.hub));
            return targets.into_iter().for_each(|target| self.push(target, &post));
        }
        let index = shard.find(name, hash);
        if index.is_none() && !self.hub.observers.want(name) {
            return;
        }
        let body = body();
        if let Body::Event(event) = &body {
            self.hub.observers.tell(Observation::Event(event, index.is_some()));
        }
        let Some(index) = index else { return };
        let channel = ChannelId::new(number, index);
        let post = Arc::new(Post::new(body, epoch, channel, shard.sequence, self.hub));
        shard.sequence += 1;
        shard.for_each_target(index, |target| self.push(target, &post));
    }

    fn push(&mut self, target: Target, post: &Arc<Post>) {
        let (reactor, delivery) = match target {
            Target::Member(id) => (id.reactor(), Delivery::Direct(id.socket(), post.clone())),
            Target::Roster(reactor) => (reactor, Delivery::Roster(post.clone())),
        };
        self.hub.mailboxes[reactor].push(delivery);
        self.reactors_to_wake |= 1 << reactor;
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
