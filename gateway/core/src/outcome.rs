//! What commands are answered.

use std::collections::{BTreeMap, HashSet};

use crate::hub::Findings;
use crate::journal::{Entry, Excerpt};
use crate::limit::ITEM_BYTES;
use crate::{ClientInfo, Error, EventId, Page, Position};

pub type CommandResult = Result<Outcome, Error>;
/// A publication that is stored has a position.
pub type PublishResult = Result<Option<Position>, Error>;
/// The members of a channel, by client id.
pub type Presence = BTreeMap<String, ClientInfo>;

/// A user's entries in the journals, each with the name of its node.
pub type NodeEntries = Excerpt<(String, Entry)>;

#[derive(Debug)]
pub enum Outcome {
    Done,
    Published(Published),
    Broadcast(Vec<Result<Published, Error>>),
    Presence(Gathered<Presence>),
    PresenceStats(PresenceStats),
    History(Page),
    /// How many members each has.
    Channels(Gathered<BTreeMap<String, u32>>),
    Info(Gathered<Vec<NodeInfo>>),
    UserStatus(Gathered<BTreeMap<String, UserStatus>>),
    Connections(Gathered<Findings>),
    Journal(Gathered<NodeEntries>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Published {
    pub position: Option<Position>,
    pub id: Option<EventId>,
}

#[derive(Debug, Default)]
pub struct UserStatus {
    pub connections: u32,
    /// Unix seconds, or zero if no journal knows.
    pub last_seen: u64,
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
    pub users: BTreeMap<String, UserStatus>,
    pub connections: Findings,
    pub journal: NodeEntries,
    /// Names each live node that did not say that it had carried the command out.
    pub missing: Vec<String>,
}

impl Outcome {
    /// The memory that it takes, where that does not follow from the size of its request.
    pub fn footprint(&self) -> usize {
        match self {
            Self::Presence(presence) => presence.found.values().map(ClientInfo::footprint).sum(),
            Self::History(page) => page.footprint(),
            Self::Journal(journal) => journal.found.entries.len() * 4 * ITEM_BYTES,
            Self::Connections(all) => all.found.connections.iter().map(|it| it.footprint()).sum(),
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
        self.connections.connections.extend(other.connections.connections);
        self.connections.count += other.connections.count;
        self.journal.entries.extend(other.journal.entries);
        self.journal.complete_since = self.journal.complete_since.max(other.journal.complete_since);
        for (user, theirs) in other.users {
            let ours = self.users.entry(user).or_default();
            ours.connections += theirs.connections;
            ours.last_seen = ours.last_seen.max(theirs.last_seen);
        }
        self.presence.extend(other.presence);
        self.nodes.extend(other.nodes);
        for (channel, members) in other.channels {
            *self.channels.entry(channel).or_default() += members;
        }
    }
}
