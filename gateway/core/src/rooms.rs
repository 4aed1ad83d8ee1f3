//! Choosing connections by the channels that they are in, as Socket.IO's backends do.
//!
//! A room is a channel, with two more kinds that nobody joins: [`EVERYONE`], and one for each
//! connection, which its client id names. Only clients whose profile has rooms are in those.

use crate::channel_digest;

/// Like all hidden channels, it begins with a character that no client may use.
pub const EVERYONE: &str = "\0everyone";

/// The members of one room, but for those in some others.
#[derive(Clone)]
pub struct Room {
    pub name: String,
    pub except: Except,
}

/// The [digests](channel_digest) of the rooms whose members are left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Except(pub Box<[u64]>);

impl Except {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, room: &str) -> bool {
        self.0.contains(&channel_digest(room))
    }
}
