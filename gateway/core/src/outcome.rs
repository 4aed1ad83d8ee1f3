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
    Presence(Gathered<Presence>),
    PresenceStats(PresenceStats),
    History(Page),
    /// How many members each has.
    Channels(Gathered<BTreeMap<String, u32>>),
    Info(Gathered<Vec<NodeInfo>>),
}

/// A reading that has a part from each node.
#[derive(Debug)]
pub struct Gathered<T> {
    pub found: T,
    /// A live node's part is missing.
    pub partial: bool,
}

#[derive(Debug)]
pub struct PresenceStats {
    pub num_clients: u32,
    pub num_users: u32,
    pub partial: bool,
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
    /// Names each live node that did not say that it had carried the command out.
    pub missing: Vec<String>,
}

impl Outcome {
    /// The memory that it takes, where that does not follow from the size of its request.
    pub fn footprint(&self) -> usize {
        match self {
            Self::Presence(presence) => presence.found.values().map(ClientInfo::footprint).sum(),
            Self::History(page) => page.footprint(),
            Self::Channels(channels) => {
                channels.found.keys().map(|name| name.len() + ITEM_BYTES).sum()
            }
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
    pub fn of(&Gathered { ref found, partial }: &Gathered<Presence>) -> Self {
        let users: HashSet<_> = found.values().map(|info| &info.user).collect();
        Self { num_clients: found.len() as u32, num_users: users.len() as u32, partial }
    }
}

impl Report {
    /// The part that a reading is for.
    pub fn gathered<T>(self, part: fn(Self) -> T) -> Gathered<T> {
        Gathered { partial: !self.missing.is_empty(), found: part(self) }
    }

    /// Fails unless every live node has carried the command out.
    pub fn confirmed(self) -> Result<(), Error> {
        if self.missing.is_empty() {
            return Ok(());
        }
        Err(Error::unconfirmed(format!("not confirmed by {}", self.missing.join(", "))))
    }
    pub fn add(&mut self, other: Self) {
        self.presence.extend(other.presence);
        self.nodes.extend(other.nodes);
        for (channel, members) in other.channels {
            *self.channels.entry(channel).or_default() += members;
        }
    }
}
