//! What a backend can ask for, whichever way it came in.

use std::sync::Arc;

use crate::options::Options;
use crate::rooms::{EVERYONE, Room};
use crate::{
    CHANNEL_BYTES_MAX, ChannelName, Claims, Content, Disconnect, Error, GivenPosition, Glob,
    HistoryRequest, Payload, Revocation,
};

#[derive(Clone)]
pub enum Command {
    Publish(ChannelName, Arc<Content>),
    Broadcast(Vec<ChannelName>, Arc<Content>),
    User(Box<UserCommand>),
    Presence(ChannelName),
    PresenceStats(ChannelName),
    History(Box<HistoryRequest>),
    RemoveHistory(ChannelName),
    /// Lists the channels whose names match a pattern.
    Channels(String),
    Info,
    UserStatus(Vec<String>),
    /// Lists a user's connections.
    Connections(String),
    /// Reads a user's entries, from a Unix time on.
    Journal(String, f64),
    /// One of a channel's events did not get through. Its members are told, and its history gets a
    /// new epoch, so that those who resume learn of it too. Not part of the API.
    Resync(ChannelName),
    /// The same for every channel, when events were lost and their channels are unknown.
    ResyncAll,
    /// Passes a client's message to the node that holds its stream. Not part of the API.
    Forward(Box<Forward>),
    /// A request that could not be understood. It keeps its place in a batch, to be answered there.
    Invalid(Box<Error>),
}

/// A command for the connections of one user.
#[derive(Clone)]
pub struct UserCommand {
    /// Empty for anonymous connections.
    pub user: String,
    /// Narrows it to the connection with this client id.
    pub client: Option<String>,
    /// Narrows it to the connection with this session id.
    pub session: Option<String>,
    /// If it is set, the command is for this room's members instead, whoever they are.
    pub room: Option<Room>,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    Subscribe { channel: String, grant: Claims, since: Option<GivenPosition> },
    Unsubscribe { channel: String },
    Refresh { grant: Claims, is_expired: bool },
    Disconnect(Logout),
}

#[derive(Clone, Default)]
pub struct Logout {
    pub reason: Disconnect,
    /// Narrows it to the connections of this session of the site's.
    pub sid: Option<String>,
    /// The client ids that are spared.
    pub except: Vec<String>,
    /// Until this Unix time, the session or the user's earlier tokens may not come back.
    pub revoke_until: Option<u64>,
    /// Set by the node that is asked, so that all nodes agree on which tokens came earlier.
    pub issued_at: u64,
}

/// A message for one connection, which may be on any node. A client without WebSocket sends its
/// messages this way, each in an HTTP request apart from its stream.
#[derive(Clone)]
pub struct Forward {
    /// Names the node that holds the stream, and proves that it issued `session`.
    pub ticket: String,
    pub session: String,
    pub message: Payload,
    /// The message comes from another socket of the gateway, and not straight from a client.
    /// Socket.IO's polling uses such relays.
    pub is_relay: bool,
}

impl Command {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(Error::invalid(cause).into())
    }

    pub fn unknown() -> Self {
        Self::Invalid(Error::not_found().because("no such method").into())
    }

    /// The channels that it publishes to, and what. `None` for any other command.
    pub fn publishes(&self) -> Option<(&[ChannelName], &Arc<Content>)> {
        match self {
            Self::Publish(channel, content) => Some((std::slice::from_ref(channel), content)),
            Self::Broadcast(channels, content) => Some((channels, content)),
            _ => None,
        }
    }

    /// What a disconnect revokes, unless that has run out by the time that it was given.
    pub fn revocation(&self) -> Option<Revocation> {
        let Self::User(command) = self else { return None };
        let Action::Disconnect(logout) = &command.action else { return None };
        let at = logout.issued_at;
        let until = logout.revoke_until.filter(|&until| until > at)?;
        let (user, sid) = (command.user.clone(), logout.sid.clone().unwrap_or_default());
        Some(Revocation { user, sid, at, until: until.min(at + Revocation::SECONDS_MAX) })
    }

    /// Checks a command on the first node that it reaches, and stamps a disconnect with the time. A
    /// publication is checked separately, for each channel, by
    /// [`Publish::new`](crate::Publish::new).
    pub fn checked(mut self, options: &Options, now: u64) -> Result<Self, Error> {
        match &mut self {
            Self::Invalid(error) => return Err(Error::clone(error)),
            Self::User(command) => command.check(options, now)?,
            Self::Presence(channel) | Self::PresenceStats(channel)
                if !options.checked_namespace(channel)?.presence =>
            {
                return Err(Error::not_available().because("the channel has no presence"));
            }
            Self::UserStatus(users) if !(1..=USERS_MAX).contains(&users.len()) => {
                return Err(Error::invalid(format!("users must name 1 to {USERS_MAX} users")));
            }
            Self::UserStatus(users) => users.iter().try_for_each(|user| check_user(user))?,
            Self::Connections(user) | Self::Journal(user, _) => check_user(user)?,
            Self::Channels(pattern) if Glob::new(pattern).is_none() => {
                let cause =
                    "the pattern has a bracket or a brace that is not closed, or is too long";
                return Err(Error::invalid(cause));
            }
            Self::Resync(channel) if channel == EVERYONE => {
                return Err(Error::invalid("the channel's name is reserved"));
            }
            Self::Resync(channel) => _ = options.checked_namespace(channel)?,
            Self::RemoveHistory(channel) => _ = options.required_retention(channel)?,
            _ => {}
        }
        Ok(self)
    }
}

impl Forward {
    /// `address` is what [`Ids::address`](crate::Ids::address) has made.
    pub fn to(address: &str, message: Payload, is_relay: bool) -> Self {
        let (ticket, session) = address.split_once('_').unwrap_or_default();
        Self { ticket: ticket.into(), session: session.into(), message, is_relay }
    }

    pub fn address(&self) -> String {
        format!("{}_{}", self.ticket, self.session)
    }
    pub fn node(&self) -> &str {
        self.ticket.split_once('.').map_or(&self.ticket, |(node, _)| node)
    }
}

impl UserCommand {
    pub fn disconnect(user: String, logout: Logout) -> Self {
        Self { user, client: None, session: None, room: None, action: Action::Disconnect(logout) }
    }

    pub fn for_room(room: Room, action: Action) -> Self {
        Self { user: String::new(), client: None, session: None, room: Some(room), action }
    }

    /// A command must never reach more connections than its sender meant it to.
    fn check(&mut self, options: &Options, now: u64) -> Result<(), Error> {
        if let Action::Subscribe { channel, .. } | Action::Unsubscribe { channel } = &self.action {
            options.checked_namespace(channel)?;
        }
        if let Action::Disconnect(logout) = &mut self.action {
            logout.issued_at = now;
        }
        let is_narrowed = self.client.is_some() || self.session.is_some() || self.room.is_some();
        let cause = match &self.action {
            _ if self.user.is_empty() && !is_narrowed => {
                "user is missing or empty; an anonymous connection needs its client or session"
            }
            Action::Subscribe { grant, .. } if grant.expiry().is_some_and(|at| at <= now) => {
                "expire_at is a Unix time in the past"
            }
            Action::Disconnect(logout) if !Disconnect::CODES.contains(&logout.reason.code) => {
                "disconnect.code must be from 3000 to 4999"
            }
            Action::Disconnect(Logout { sid: Some(sid), .. }) if sid.is_empty() => {
                "sid is empty; leave it out to reach all of the user's sessions"
            }
            Action::Disconnect(Logout { revoke_until: Some(until), sid, .. })
                if *until > now
                    && (!(1..CHANNEL_BYTES_MAX).contains(&self.user.len())
                        || sid.as_ref().is_some_and(|sid| sid.len() > SID_BYTES_MAX)) =>
            {
                "revoke_until needs a user of 1 to 1,023 bytes, and a sid of at most 4,096"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(cause))
    }
}

/// Refuses an id that is too long, and the empty id, which all anonymous clients share.
fn check_user(user: &str) -> Result<(), Error> {
    let is_valid = (1..CHANNEL_BYTES_MAX).contains(&user.len());
    is_valid
        .then_some(())
        .ok_or_else(|| Error::invalid("a user's id is missing, empty or over 1,023 bytes"))
}

/// In one call of `user_status`.
const USERS_MAX: usize = 500;
/// A session's id may be the whole value of a cookie.
const SID_BYTES_MAX: usize = 4096;
