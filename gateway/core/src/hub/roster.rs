//! Each reactor's own list of its members of the large channels.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use poller::{Arena, SocketId};

use super::{ChannelId, Post};

/// A member's place on its reactor's roster of a channel, counted from one.
///
/// A channel's first few members have none: the hub lists them, and posts to each directly. For the
/// rest, the hub posts an event once per reactor, which walks its roster at its own pace, with no
/// lock. A member keeps its place until it leaves, so it has one path and one order, and a walk
/// that is under way survives joins and leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RosterSlot(NonZeroU32);

#[derive(Default)]
pub struct Rosters {
    by_channel: HashMap<ChannelId, Roster>,
}

/// The events that a reactor is still taking along its rosters.
pub trait UnderWay {
    /// Those of `channel` that have yet to reach `slot`, oldest first.
    fn owed(&self, channel: ChannelId, slot: RosterSlot) -> Vec<Arc<Post>>;
}

impl RosterSlot {
    pub fn index(self) -> u32 {
        self.0.get() - 1
    }
}

pub type Roster = Arena<SocketId, 1024>;

impl Rosters {
    pub fn get(&self, channel: ChannelId) -> Option<&Roster> {
        self.by_channel.get(&channel)
    }

    pub(super) fn join(&mut self, channel: ChannelId, socket: SocketId) -> RosterSlot {
        let index = self.by_channel.entry(channel).or_default().insert(socket);
        RosterSlot(NonZeroU32::MIN.saturating_add(index))
    }

    pub(super) fn leave(&mut self, channel: ChannelId, slot: RosterSlot) {
        let roster = self.by_channel.get_mut(&channel).expect("a slot is on a roster");
        roster.remove(slot.index());
        if roster.is_empty() {
            self.by_channel.remove(&channel);
        }
    }
}
