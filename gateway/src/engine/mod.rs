//! Where channels live: an engine keeps their history and presence, and decides which nodes' hubs
//! hear of their events.

mod gate;
mod history;
mod memory;
mod reading;
mod relay;
pub mod shared;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::config::{ChannelOptions, Config};
use crate::protocol::api::{Control, Emulation, Report, Revocation};
use crate::protocol::{
    ChannelName, ClientInfo, Error, Position, PresenceResult, Publication, PushBody,
};

pub use gate::Gate;
pub use memory::MemoryEngine;
pub use reading::{Page, Query, read_pages};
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
