//! Small names for connections and channels, which say where each is kept.

use std::num::NonZeroU32;

use poller::SocketId;

use super::SHARDS;

/// Names a connection within the process: its reactor, slot and generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId {
    /// The slot plus one, above the reactor. Never zero, so that enums around it need no tag.
    place: NonZeroU32,
    generation: u32,
}

impl ConnectionId {
    pub fn new(reactor: usize, socket: SocketId) -> Self {
        let place = (socket.slot() + 1).checked_mul(REACTORS).and_then(NonZeroU32::new);
        let place = place.expect("a reactor holds fewer than 67 million sockets") | reactor as u32;
        Self { place, generation: socket.generation() }
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        let place = NonZeroU32::new(bits as u32).filter(|place| place.get() >= REACTORS)?;
        Some(Self { place, generation: (bits >> 32) as u32 })
    }

    pub fn reactor(self) -> usize {
        (self.place.get() % REACTORS) as usize
    }

    pub fn socket(self) -> SocketId {
        SocketId::new(self.place.get() / REACTORS - 1, self.generation)
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.place.get())
    }
}

/// Names a channel for as long as it has a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ChannelId(NonZeroU32);

impl ChannelId {
    /// The id that all the [rooms](crate::rooms) that nobody joins share. No channel in a shard has
    /// this id.
    pub const UNJOINED: Self = Self(NonZeroU32::MIN);
    pub(super) fn new(shard: usize, index: u32) -> Self {
        let bits = (index + 1).checked_mul(SHARDS as u32).and_then(NonZeroU32::new);
        Self(bits.expect("a shard holds fewer than 67 million channels") | shard as u32)
    }

    pub(super) fn shard(self) -> usize {
        self.0.get() as usize % SHARDS
    }

    pub(super) fn index(self) -> u32 {
        self.0.get() / SHARDS as u32 - 1
    }
}

const REACTORS: u32 = super::REACTORS_MAX.get() as u32;
