//! Where channels live: an engine keeps their history and presence, and decides which nodes' hubs
//! hear of their events.

mod gate;
mod history;
mod memory;
mod relay;
pub mod shared;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::config::{ChannelOptions, Config};
use crate::protocol::api::{Control, Emulation, Report, Revocation};
use crate::protocol::{
    ChannelName, ClientInfo, Error, HistoryResult, Position, PresenceResult, Publication, PushBody,
    StreamPosition,
};

pub use gate::Gate;
pub use memory::MemoryEngine;
pub use relay::{CONTROL_SUBJECT, RelayEngine, subjects};

/// Answers are futures, because an engine may be across a network. The methods that return nothing
/// never block, and take effect in the order in which they are called.
pub trait Engine: Send + Sync {
    /// Whether [`history`](Self::history) is ready at once, so that a reactor may ask itself.
    fn reads_at_once(&self) -> bool;

    /// Publishes each of `batch`, in order. Each that is stored is answered with its position.
    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>>;

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>>;

    /// Empties a history, and keeps its position.
    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>>;

    fn add_presence(&self, channel: &str, info: ClientInfo);

    fn remove_presence(&self, channel: &str, client: &str);

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>>;

    /// Tells a channel's members of a join or a leave.
    fn announce(&self, channel: &str, visit: PushBody);

    /// Takes a command to the connections of the user with that personal channel.
    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>>;

    /// Whether this node's hub is the one in this process. After an upgrade it is the new one's.
    fn holds_clients(&self) -> Pending<'_, bool> {
        Box::pin(async { true })
    }

    /// Takes a client's commands to the hub that holds its stream, which is not this one.
    fn emulate(&self, _: Emulation) -> Pending<'_, Answer<()>> {
        Box::pin(async { Err(Error::not_found().because("no such node")) })
    }

    /// Has the other nodes carry out a command that reads, where the engine can.
    fn ask_others(&self, _envelope: serde_json::Value) -> Pending<'_, Answer<Vec<Report>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Has the other nodes carry out a command, and waits for none.
    fn tell_others(&self, _envelope: serde_json::Value) -> Pending<'_, Answer<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Keeps a revocation for the nodes that start later, where the engine outlives them.
    fn keep_revocation(&self, _: Revocation) -> Pending<'_, Answer<()>> {
        Box::pin(async { Ok(()) })
    }
}

pub type Pending<'a, T> = BoxFuture<'a, T>;
pub type Answer<T> = Result<T, Error>;

/// One publication to one channel.
pub struct Publish {
    pub channel: ChannelName,
    /// Shared by all the channels of a broadcast.
    pub content: Arc<Content>,
    /// Set if it is to be stored.
    pub retention: Option<Retention>,
}

impl Publish {
    pub fn new(
        channel: ChannelName,
        content: Arc<Content>,
        options: &ChannelOptions,
        config: &Config,
    ) -> Answer<Self> {
        if content.idempotency_key.len().max(content.version_epoch.len()) > KEY_BYTES_MAX {
            return Err(Error::bad_request().because(format!(
                "idempotency_key or version_epoch is over {KEY_BYTES_MAX} bytes"
            )));
        }
        let retention = Retention::of(options, config).filter(|_| !content.skip_history);
        Ok(Self { channel, content, retention })
    }
}

#[derive(Default)]
pub struct Content {
    pub publication: Publication,
    pub skip_history: bool,
    pub idempotency_key: String,
    pub version_epoch: String,
}

/// How much of a channel's history is kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub size: usize,
    /// For the events, from the last of them.
    pub ttl: Duration,
    /// For the position, from its last use.
    pub meta_ttl: Duration,
}

impl Retention {
    pub fn of(options: &ChannelOptions, config: &Config) -> Option<Self> {
        let meta_ttl = config.history_meta_ttl(options);
        options.has_history().then_some(Self {
            size: options.history_size,
            ttl: options.history_ttl,
            meta_ttl,
        })
    }
}

/// Which events to read. The default reads none, and so only the position.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query {
    /// Start after this offset, or before it in reverse.
    pub since: Option<u64>,
    pub limit: usize,
    pub reverse: bool,
}

#[derive(Debug)]
pub struct Page {
    pub publications: Vec<Publication>,
    /// The stream's last event.
    pub top: Position,
}

impl Query {
    /// How far back a store must read: to the offset after the first number, and no more than the
    /// newest so many events.
    pub fn reach(self, kept: usize) -> (u64, usize) {
        match (self.reverse, self.since) {
            _ if self.limit == 0 => (0, 0),
            (false, since) => (since.unwrap_or(0), kept),
            (true, Some(since)) => {
                (since.saturating_sub(1).saturating_sub(self.limit as u64), kept)
            }
            (true, None) => (0, kept.min(self.limit)),
        }
    }

    /// Picks from a stream's events, which are consecutive and end at `top`. Returns the indices,
    /// in ascending order.
    pub fn select(self, kept: usize, top: u64) -> std::ops::Range<usize> {
        let before_first = top - kept as u64;
        let count_through =
            |offset: u64| offset.saturating_sub(before_first).min(kept as u64) as usize;
        match (self.reverse, self.since) {
            (false, since) => {
                let start = since.map_or(0, count_through);
                start..kept.min(start.saturating_add(self.limit))
            }
            (true, Some(since)) if since > top.saturating_add(1) => 0..0,
            (true, since) => {
                let end = since.map_or(kept, |since| count_through(since.saturating_sub(1)));
                end.saturating_sub(self.limit)..end
            }
        }
    }
}

impl dyn Engine {
    /// Answers a client's or a backend's request for history.
    pub async fn read_history(
        &self,
        channel: &str,
        retention: Retention,
        since: Option<&StreamPosition>,
        limit: usize,
        reverse: bool,
    ) -> Answer<HistoryResult> {
        if reverse && since.is_some_and(|since| since.offset == 0) {
            return Err(Error::bad_request().because("nothing comes before offset 0"));
        }
        let query = Query { since: since.map(|since| since.offset), limit, reverse };
        let Page { publications, top } = self.history(channel, retention, query).await?;
        if since.is_some_and(|since| !top.is_in(&since.epoch)) {
            return Err(Error::unrecoverable_position().because("the history has another epoch"));
        }
        Ok(HistoryResult { publications, epoch: top.epoch_text(), offset: top.offset })
    }
}

/// The failure among `answers` that its publisher will try again after. What was to follow must fail
/// too, or it would overtake.
pub fn outage<T>(answers: &[Answer<T>]) -> Option<Error> {
    answers
        .iter()
        .filter_map(|answer| answer.as_ref().err())
        .find(|error| error.is_internal())
        .cloned()
}

/// How long a repeated `idempotency_key` publishes nothing.
const IDEMPOTENCY_TTL: Duration = Duration::from_secs(300);
const KEY_BYTES_MAX: usize = 1024;
