//! What commands are answered.

use std::collections::{BTreeMap, HashSet};

use crate::limit::ITEM_BYTES;
use crate::{ClientInfo, Error, Page, Position};

pub type CommandResult = Result<Outcome, Error>;
/// A publication that is stored has a position.
pub type PublishResult = Result<Option<Position>, Error>;
/// The members of a channel, by client id.
pub type Presence = BTreeMap<String, ClientInfo>;

#[derive(Debug)]
pub enum Outcome {
    Done,
    Published(Option<Position>),
    Broadcast(Vec<PublishResult>),
    Presence(Presence),
    PresenceStats(PresenceStats),
    History(Page),
    /// How many members each has.
    Channels(BTreeMap<String, u32>),
    Info(Vec<NodeInfo>),
}

#[derive(Debug)]
pub struct PresenceStats {
    pub num_clients: u32,
    pub num_users: u32,
}

#[derive(Debug, Default)]
pub struct NodeInfo {
    pub uid: String,
    pub name: String,
    pub version: String,
    pub num_clients: u32,
    pub num_users: u32,
    pub num_channels: u32,
    pub num_subs: u32,
    pub uptime: u32,
}

/// What one node, or several together, found for a command that reads.
#[derive(Default)]
pub struct Report {
    pub presence: Presence,
    pub channels: BTreeMap<String, u32>,
    pub nodes: Vec<NodeInfo>,
}

impl Outcome {
    /// The memory that it takes, where that does not follow from the size of its request.
    pub fn footprint(&self) -> usize {
        match self {
            Self::Presence(presence) => presence.values().map(ClientInfo::footprint).sum(),
            Self::History(page) => page.footprint(),
            Self::Channels(channels) => channels.keys().map(|name| name.len() + ITEM_BYTES).sum(),
            _ => 0,
        }
    }

    /// The errors in `result`, those of a broadcast's single channels included.
    pub fn errors(result: &CommandResult) -> impl Iterator<Item = &Error> {
        let channels = if let Ok(Self::Broadcast(channels)) = result { &channels[..] } else { &[] };
        let of_channels = channels.iter().filter_map(|channel| channel.as_ref().err());
        result.as_ref().err().into_iter().chain(of_channels)
    }
}

impl PresenceStats {
    pub fn of(presence: &Presence) -> Self {
        let users: HashSet<_> = presence.values().map(|info| &info.user).collect();
        Self { num_clients: presence.len() as u32, num_users: users.len() as u32 }
    }
}

impl Report {
    pub fn add(&mut self, other: Self) {
        self.presence.extend(other.presence);
        self.nodes.extend(other.nodes);
        for (channel, members) in other.channels {
            *self.channels.entry(channel).or_default() += members;
        }
    }
}
