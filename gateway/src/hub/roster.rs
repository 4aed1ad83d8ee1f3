//! Each reactor's own list of its members of the large channels.

use std::collections::HashMap;

use poller::{Arena, SocketId};

use super::ChannelId;

/// How a member is reached.
///
/// A channel's first few members are listed in the hub, and each is posted its events directly.
/// The rest sit on their reactor's roster: the hub posts an event once per reactor, and the reactor
/// walks the roster at its own pace, with no lock. A member keeps its seat until it leaves, so it
/// has one path and one order, and a walk that is under way survives joins and leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat(u32);

impl Seat {
    pub const DIRECT: Self = Self(u32::MAX);
}

#[derive(Default)]
pub struct Rosters {
    by_channel: HashMap<ChannelId, Roster>,
}

/// Sockets by seat number.
pub type Roster = Arena<SocketId, 1024>;

impl Rosters {
    pub fn get(&self, channel: ChannelId) -> Option<&Roster> {
        self.by_channel.get(&channel)
    }

    pub(super) fn join(&mut self, channel: ChannelId, socket: SocketId) -> Seat {
        Seat(self.by_channel.entry(channel).or_default().insert(socket))
    }

    pub(super) fn leave(&mut self, channel: ChannelId, seat: Seat) {
        let roster = self.by_channel.get_mut(&channel).expect("a seat is on a roster");
        roster.remove(seat.0);
        if roster.is_empty() {
            self.by_channel.remove(&channel);
        }
    }
}
