//! The latest commands for users' connections.
//!
//! A node gives them to another that has missed some. They also show which commands are repeats,
//! and which have come so late that a newer one has undone them.

use std::collections::{BTreeMap, BTreeSet};

use doorbell_core::{Action, Command, Disconnect, UserCommand};
use doorbell_wire::schema::node::{CommandsQuery, Missed, Request};
use prost::Message;

pub struct RecentCommands {
    /// Every command after this order is here, if this node has heard it.
    since: u64,
    /// By order and id.
    entries: BTreeMap<(u64, u64), Entry>,
    bytes: usize,
}

struct Entry {
    encoded: Vec<u8>,
    /// `None` for a logout or a room's command, which nothing is known to undo.
    target: Option<Target>,
}

/// What a command changes.
struct Target {
    user: String,
    /// `None` for the connection's own grant.
    channel: Option<String>,
    client_and_session: [Option<String>; 2],
}

impl RecentCommands {
    pub fn since(since: u64) -> Self {
        Self { since, entries: BTreeMap::new(), bytes: 0 }
    }

    /// The highest order here.
    pub fn newest(&self) -> u64 {
        self.entries.last_key_value().map_or(self.since, |(&(order, _), _)| order)
    }

    /// Remembers a command, and returns whether it is to be carried out.
    pub fn admit(&mut self, request: &Request, command: &UserCommand) -> bool {
        // A disconnect for the connection limit is not remembered. Every new connection may cause
        // one, and it is of no use to a node that gets it late.
        if matches!(&command.action, Action::Disconnect(it) if it.reason == Disconnect::connection_limit())
        {
            return true;
        }
        let (key, target) = ((request.order, request.id), Target::of(command));
        if self.entries.contains_key(&key)
            || (request.is_late && self.has_twin(request, target.as_ref()))
        {
            return false;
        }
        let mut newer = self.entries.range(key..).filter_map(|(_, entry)| entry.target.as_ref());
        let is_undone =
            target.as_ref().is_some_and(|target| newer.any(|newer| newer.covers(target)));

        let encoded = request.encode_to_vec();
        self.bytes += encoded.len();
        self.entries.insert(key, Entry { encoded, target });

        while (self.entries.len() > COMMANDS_MAX || self.bytes > BYTES_MAX)
            && let Some(((order, _), oldest)) = self.entries.pop_first()
        {
            (self.since, self.bytes) = (self.since.max(order), self.bytes - oldest.encoded.len());
        }
        !is_undone
    }

    /// What asks another node for the commands that are not here.
    pub fn query(&self) -> CommandsQuery {
        let (orders, ids) = self.entries.keys().copied().unzip();
        CommandsQuery { since: self.since, ids, orders }
    }

    /// The answer to another node's query, oldest first.
    pub fn missed_by(&self, CommandsQuery { since, ids, orders }: CommandsQuery) -> Missed {
        // Each command that the asker knows cancels only one of ours, since a backend may send the
        // same command twice.
        let mut known: BTreeSet<_> = ids.into_iter().zip(orders).collect();
        let mut is_known = |order: u64, id| {
            let twin = known
                .range(
                    (id, order.saturating_sub(ORDER_SKEW_MAX))
                        ..=(id, order.saturating_add(ORDER_SKEW_MAX)),
                )
                .next()
                .copied();
            twin.is_some_and(|twin| known.remove(&twin))
        };
        let missed =
            self.entries.iter().filter(|&(&(order, id), _)| !is_known(order, id) && order > since);
        let commands = missed.filter_map(|(_, entry)| Request::decode(&entry.encoded[..]).ok());
        Missed { commands: commands.collect(), commands_since: self.since, ..Missed::default() }
    }

    pub fn save(&self) -> (u64, Vec<Request>) {
        (self.since, self.missed_by(CommandsQuery::default()).commands)
    }

    /// Whether `request` is another node's copy of a command that is already here: the latest
    /// command for the same target, with about the same order, has the same id.
    fn has_twin(&self, request: &Request, target: Option<&Target>) -> bool {
        let near = (request.order.saturating_sub(ORDER_SKEW_MAX), 0)
            ..(request.order.saturating_add(ORDER_SKEW_MAX), 0);
        let covers = |entry: &Entry| {
            entry.target.as_ref().zip(target).is_some_and(|(it, target)| it.covers(target))
        };
        let last =
            self.entries.range(near).rfind(|&(&(_, id), entry)| id == request.id || covers(entry));
        last.is_some_and(|(&(_, id), _)| id == request.id)
    }

    pub fn restore(since: u64, requests: Vec<Request>) -> Self {
        let mut recent = Self::since(since);
        for request in requests {
            if let Command::User(command) = request.clone().into() {
                recent.admit(&request, &command);
            }
        }
        recent
    }
}

impl Target {
    fn of(command: &UserCommand) -> Option<Self> {
        let channel = match &command.action {
            _ if command.room.is_some() => return None,
            Action::Subscribe { channel, .. } | Action::Unsubscribe { channel } => {
                Some(channel.clone())
            }
            Action::Refresh { .. } => None,
            Action::Disconnect(_) => return None,
        };
        let client_and_session = [command.client.clone(), command.session.clone()];
        Some(Self { user: command.user.clone(), channel, client_and_session })
    }

    fn covers(&self, other: &Self) -> bool {
        (&self.user, &self.channel) == (&other.user, &other.channel)
            && [&[None, None], &other.client_and_session].contains(&&self.client_and_session)
    }
}

/// A query then takes 256 KiB.
const COMMANDS_MAX: usize = 16 * 1024;
const BYTES_MAX: usize = 4 << 20;
/// Five seconds. A command that a backend sends straight to the bus has its digest for an id, and
/// each node gives it an order of its own. Those differ by less than this.
const ORDER_SKEW_MAX: u64 = 5_000_000;

#[cfg(test)]
mod tests {
    use doorbell_core::Claims;

    use super::*;

    /// For Ann's subscription to a channel, or for that of one of her connections.
    fn command(joins: bool, client: Option<&str>) -> UserCommand {
        let action = match joins {
            true => {
                Action::Subscribe { channel: "a".into(), grant: Claims::default(), since: None }
            }
            false => Action::Unsubscribe { channel: "a".into() },
        };
        UserCommand {
            user: "ann".into(),
            client: client.map(Into::into),
            session: None,
            room: None,
            action,
        }
    }

    fn offer(recent: &mut RecentCommands, order: u64, joins: bool, client: Option<&str>) -> bool {
        let command = command(joins, client);
        recent.admit(
            &Request { id: order, order, ..Command::User(command.clone().into()).into() },
            &command,
        )
    }

    #[test]
    fn late_command_is_dropped_if_a_newer_one_covers_it() {
        let recent = &mut RecentCommands::since(0);
        assert!(offer(recent, 5, false, Some("tab")));
        assert!(!offer(recent, 5, false, Some("tab")), "a repeat");
        assert!(!offer(recent, 4, true, Some("tab")));
        assert!(offer(recent, 3, true, None), "her other connections still need it");
        assert!(!offer(recent, 2, false, Some("other")));
        assert!(offer(recent, 6, true, None));
    }

    #[test]
    fn another_node_is_given_what_it_lacks_since_it_began() {
        let (mut ours, mut theirs) = (RecentCommands::since(0), RecentCommands::since(1));
        (1..=4).for_each(|order| _ = offer(&mut ours, order, true, None));
        offer(&mut theirs, 3, true, None);
        let (since, saved) = theirs.save();
        let missed = ours.missed_by(RecentCommands::restore(since, saved).query());
        assert_eq!(missed.commands.iter().map(|request| request.order).collect::<Vec<_>>(), [2, 4]);
    }

    #[test]
    fn second_of_two_equal_commands_from_the_bus_is_missed_by_a_node_that_has_the_first() {
        let take = |recent: &mut RecentCommands, request: Request| {
            let Command::User(command) = request.clone().into() else { unreachable!() };
            recent.admit(&request, &command)
        };
        let request = |joins: bool, order| Request {
            id: joins.into(),
            order,
            ..Command::User(command(joins, None).into()).into()
        };
        let (mut ours, mut theirs) = (RecentCommands::since(0), RecentCommands::since(0));
        for (joins, order) in [(false, 10), (true, 20), (false, 30)] {
            take(&mut ours, request(joins, order));
            (order < 30).then(|| take(&mut theirs, request(joins, order + 1)));
        }
        assert_eq!(ours.missed_by(theirs.query()).commands, [request(false, 30)]);
        assert!(take(&mut theirs, Request { is_late: true, ..request(false, 30) }));
        assert!(
            !take(&mut theirs, Request { is_late: true, ..request(false, 32) }),
            "a third node's copy"
        );
    }

    #[test]
    fn forgotten_commands_are_not_asked_for() {
        let mut recent = RecentCommands::since(0);
        (1..=COMMANDS_MAX as u64 + 10).for_each(|order| _ = offer(&mut recent, order, true, None));
        let query = recent.query();
        assert_eq!((query.since, query.ids.len()), (10, COMMANDS_MAX));
    }
}
