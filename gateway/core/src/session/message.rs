//! What a client asks of its session, and what it is told. A protocol translates both.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use crate::limit::ITEM_BYTES;
use crate::{
    Cursor, Error, Event, EventId, Fault, Gathered, GivenPosition, HistoryRequest, Page, Payload,
    Position, Presence, PresenceStats, Publication, TagFilter,
};

/// What a client calls a request by, where its protocol has replies.
pub type RequestId = NonZeroU32;
/// The seconds that a grant has left, if the client is to renew it.
pub type Ttl = Option<u32>;
/// The requests of one message.
pub type Requests = Vec<(Option<RequestId>, Request)>;

pub enum Request {
    Connect(Box<ConnectRequest>),
    /// Signs the client in, or else renews its connection, which may change its channels.
    Token(String),
    /// Renews the connection by a token that must grant the same channels.
    Refresh(String),
    Subscribe(Box<SubscribeRequest>),
    /// A channel, and its new token.
    RefreshSubscription(String, String),
    Unsubscribe(String),
    Publish(String, Payload),
    Presence(String),
    PresenceStats(String),
    History(Box<HistoryRequest>),
    /// A method of the backend's, and its argument.
    Rpc(String, Payload),
    Pong,
    Acknowledge(Vec<EventId>),
    /// For the event with this [number](EventId::number).
    AcknowledgeNumber(u64),
    Leave,
    /// It asks for something that is not served. The cause is for the log, and the bytes are the
    /// protocol's own answer.
    Unserved(String, Vec<u8>),
    /// The protocol has found fault with it. It is answered in its turn.
    Invalid(Fault),
}

#[derive(Clone, Default, PartialEq)]
pub struct ConnectRequest {
    pub token: String,
    /// The token was in a cookie, which may be stale, so a backend that can be asked decides.
    pub backend_overrules_token: bool,
    pub data: Payload,
    pub name: String,
    pub version: String,
    pub headers: BTreeMap<String, String>,
    /// The channels that the client names, and where it left off in each.
    pub channels: BTreeMap<String, Option<Resume>>,
    /// Those of them in which it takes deltas.
    pub deltas: BTreeSet<String>,
    /// Where it left off in its personal channel, whose name it may not know.
    pub personal: Option<Resume>,
    /// Where it left off in all its channels, with what it calls the session that it had then.
    pub earlier: Option<(String, Cursor)>,
    /// Set if the client signs in only to acknowledge these events.
    pub receipts: Option<Vec<EventId>>,
}

/// A request for the events that came after a position.
#[derive(Clone, Default, PartialEq)]
pub struct Resume {
    pub since: GivenPosition,
    /// If they cannot all be replayed, the client wants an error and no subscription.
    pub is_required: bool,
}

pub struct SubscribeRequest {
    pub channel: String,
    pub token: String,
    pub data: Payload,
    pub resume: Option<Resume>,
    pub wants_position: bool,
    pub wants_recovery: bool,
    pub wants_joins: bool,
    pub wants_deltas: bool,
    /// A fault in it is told only to a client that may subscribe.
    pub filter: Option<Result<TagFilter, Error>>,
}

/// With a request's id it is the reply to that request. Without one, the server says it unasked.
pub enum Message {
    Connected(Box<Connected>),
    Subscribed(String, Box<Subscribed>),
    Unsubscribed(String, Ending),
    Refreshed(Ttl),
    SubscriptionRefreshed(Ttl),
    /// An event from a history. Live events are shared, and go as [`Effect::Event`](super::Effect).
    Replayed(Box<Event>),
    Published,
    Presence(Gathered<Presence>),
    PresenceStats(PresenceStats),
    History(Page),
    RpcResult(Payload),
    /// Events may have been missed, so the client should read its state again.
    Resync(GapCause),
    /// The answer of a [`Request::Unserved`].
    Verbatim(Vec<u8>),
    Error(Error),
}

pub struct Connected {
    pub client: String,
    pub user: String,
    pub data: Payload,
    pub ttl: Ttl,
    pub ping_interval: Duration,
    pub wants_pongs: bool,
    pub server_time: Option<Duration>,
    /// Its session id and that id's ticket, if its profile asks for them.
    pub session: Option<(String, String)>,
    pub subscriptions: Joined,
    /// Where the client starts, if it keeps a cursor.
    pub cursor: Option<Cursor>,
    /// What it called its earlier session, if it is to get all that it has missed since.
    pub recovered: Option<String>,
}

/// Channels that were just joined, each with what the client is told of it.
pub type Joined = Vec<(String, Subscribed)>;

#[derive(Default)]
pub struct Subscribed {
    pub ttl: Ttl,
    pub data: Payload,
    /// Where the subscription starts, if it keeps a position. `missed` follows this.
    pub position: Option<Position>,
    pub is_recoverable: bool,
    pub recovery: Recovery,
    pub missed: Vec<Publication>,
    /// From here on, `missed` included, a payload may be given as a patch.
    pub has_deltas: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Recovery {
    #[default]
    NotAsked,
    Recovered,
    Failed,
}

/// Why a subscription ends.
#[derive(Clone, Copy)]
pub enum Ending {
    /// The client or the backend asked for it, or a new token lacks the channel.
    Asked,
    Gap,
    Expired,
}

#[derive(Clone, Copy, PartialEq)]
pub enum GapCause {
    /// The channel's history does not reach back far enough, or has started again.
    History,
    Broker,
    /// This node gave up on an event.
    Overload,
    /// Private events were left out, because the site did not say that the session was still good.
    SessionCheck,
}

impl Message {
    /// The events from a history that it carries, each with its channel.
    pub fn replayed(&self) -> Vec<(&str, &Publication)> {
        fn missed<'a>(channel: &'a str, made: &'a Subscribed) -> Vec<(&'a str, &'a Publication)> {
            made.missed.iter().map(|publication| (channel, publication)).collect()
        }
        match self {
            Self::Replayed(it) => Vec::from_iter(it.publication().map(|all| (&*it.channel, all))),
            Self::Subscribed(channel, made) => missed(channel, made),
            Self::Connected(it) => {
                it.subscriptions.iter().flat_map(|(channel, made)| missed(channel, made)).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl GapCause {
    /// What a client is told.
    pub fn reason(self) -> &'static str {
        match self {
            Self::History => "history",
            Self::Broker => "bus",
            Self::Overload => "overload",
            Self::SessionCheck => "session",
        }
    }
    pub fn words(self) -> &'static str {
        match self {
            Self::History => "the history does not have all that was missed",
            Self::Broker => "events may have been lost on the way to the node",
            Self::Overload => "an event could not be passed on",
            Self::SessionCheck => "events were left out, since the session check failed",
        }
    }
}

impl Request {
    /// An upper estimate of the memory that it takes, apart from its text.
    pub fn footprint(&self) -> usize {
        let own = match self {
            Self::Connect(request) => request.footprint(),
            Self::Subscribe(request) => {
                request.filter.iter().flatten().map(TagFilter::footprint).sum()
            }
            _ => 0,
        };
        size_of::<ConnectRequest>() + 2 * ITEM_BYTES + own
    }
}

impl ConnectRequest {
    /// An upper estimate of the memory that it holds, apart from its token.
    pub fn footprint(&self) -> usize {
        let resume = |resume: &Option<Resume>| resume.as_ref().map_or(0, |at| at.since.epoch.len());
        let channels = self.channels.iter().map(|(name, at)| name.len() + resume(at));
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        let items: usize = channels
            .chain(headers)
            .chain(self.deltas.iter().map(String::len))
            .map(|bytes| bytes + 3 * ITEM_BYTES)
            .sum();
        let receipts = size_of_val(self.receipts.as_deref().unwrap_or_default());
        let texts = self.data.len() + self.name.len() + self.version.len();
        let earlier = self.earlier.as_ref().map_or(0, |(name, at)| name.len() + at.footprint());
        texts + resume(&self.personal) + earlier + items + receipts
    }
}
