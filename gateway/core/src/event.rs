//! What happens in a channel, and what a publisher hands in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::json::payload;
use crate::limit::ITEM_BYTES;
use crate::options::Options;
use crate::rooms::{EVERYONE, Except};
use crate::{Error, EventId, Retention};

/// A channel's name. Up to 24 bytes it needs no allocation.
pub type ChannelName = compact_str::CompactString;

/// A user's data. Empty means absent. It is JSON, unless it came as binary or base64.
pub type Payload = bytes::Bytes;

/// One thing that all members of a channel may hear of.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub channel: ChannelName,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Publication(Publication),
    Join(Box<ClientInfo>),
    Leave(Box<ClientInfo>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Publication {
    pub data: Payload,
    /// The publisher, if it was a client.
    pub info: Option<Box<ClientInfo>>,
    /// Zero unless it is in a history.
    pub offset: u64,
    pub tags: BTreeMap<String, String>,
    pub version: u64,
    /// Set in a channel with receipts.
    pub id: Option<EventId>,
    /// If coalescing held this event back, how many events it stands for, itself included.
    pub coalesced: u32,
    /// Its publisher lets it go as a patch, to those who take deltas.
    pub wants_delta: bool,
    pub except: Except,
}

/// What other clients are shown of a client.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientInfo {
    pub user: String,
    pub client: String,
    pub conn_info: Payload,
    pub chan_info: Payload,
}

/// A publication, with what its publisher says about storing it.
#[derive(Clone, Default)]
pub struct Content {
    pub publication: Publication,
    /// The data has been through a JSON parser, so it need not be checked again.
    pub is_known_json: bool,
    /// Why the publish request could not be read, if it could not. The publish is then refused, but
    /// its channels are known, so their members can be told of the lost event.
    pub flaw: Option<Box<str>>,
    pub skip_history: bool,
    pub idempotency_key: String,
    pub version_epoch: String,
    pub coalesce_key: String,
    /// Orders the events with one `coalesce_key`, where they may come in another order. Zero is none.
    pub coalesce_version: u64,
    /// On a bus, the id for each channel, as the node that took the publish has given them.
    pub relayed_ids: Vec<String>,
    /// Allows a publish to [`EVERYONE`]. Naming that channel is not enough, since a backend might
    /// build a channel's name from a user's input.
    pub is_for_everyone: bool,
}

/// A publication that has been checked against the options of the one channel that it is for.
#[derive(Clone)]
pub struct Publish {
    pub channel: ChannelName,
    /// Shared by all the channels of a broadcast.
    pub content: Arc<Content>,
    /// Set if it is to be stored.
    pub retention: Option<Retention>,
    /// Set if the channel has receipts.
    pub id: Option<EventId>,
    /// Set if it has a `coalesce_key`, and the channel a window.
    pub coalescing: Option<Coalescing>,
}

#[derive(Clone, Copy)]
pub struct Coalescing {
    pub window: Duration,
    /// Set only with an engine.
    pub stamp: Stamp,
}

/// Names a publish by the node that took it, and its place among that node's publishes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    pub node: u64,
    pub number: u64,
}

impl Event {
    /// The bytes that its publisher chose, the channel's name included.
    pub fn size(&self) -> usize {
        self.publication().map_or(0, Publication::size) + self.channel.len()
    }

    pub fn publication(&self) -> Option<&Publication> {
        if let EventKind::Publication(publication) = &self.kind { Some(publication) } else { None }
    }
}

impl Publication {
    /// The bytes that its publisher chose.
    pub fn size(&self) -> usize {
        let tags: usize = self.tags.iter().map(|(key, value)| key.len() + value.len()).sum();
        let info = self.info.as_ref().map_or(0, |info| info.conn_info.len() + info.chan_info.len());
        self.data.len() + tags + info + size_of_val(&*self.except.0)
    }

    /// An upper estimate of the memory that it takes.
    pub fn footprint(&self) -> usize {
        let tags = if self.tags.is_empty() { 0 } else { TREE_BYTES + self.tags.len() * ITEM_BYTES };
        size_of::<Self>() + self.size() + tags
    }
}

impl ClientInfo {
    /// An upper estimate of the memory that it takes in a channel's presence.
    pub fn footprint(&self) -> usize {
        let names = self.user.len() + self.client.len();
        size_of::<Self>() + names + self.conn_info.len() + self.chan_info.len() + ITEM_BYTES
    }
}

impl Content {
    pub fn of(data: Payload) -> Self {
        Self { publication: Publication { data, ..Publication::default() }, ..Self::default() }
    }

    pub fn is_json(&self) -> bool {
        self.is_known_json || payload::check_json(&self.publication.data).is_ok()
    }
}

impl Publish {
    pub fn new(channel: &str, content: &Arc<Content>, options: &Options) -> Result<Self, Error> {
        let namespace = options.checked_namespace(channel)?;
        content.flaw.as_ref().map_or(Ok(()), |flaw| Err(Error::invalid(flaw)))?;
        if channel == EVERYONE && !content.is_for_everyone {
            return Err(Error::invalid("the channel's name is reserved"));
        }
        options.check_payload(namespace, content)?;
        let keys = [&content.idempotency_key, &content.version_epoch, &content.coalesce_key];
        if keys.iter().any(|key| key.len() > KEY_BYTES_MAX) {
            let cause = format!(
                "idempotency_key, version_epoch or coalesce_key is over {KEY_BYTES_MAX} bytes"
            );
            return Err(Error::invalid(cause));
        }
        // `EVERYONE` has no members, so it has neither a history nor receipts.
        let is_tracked = channel != EVERYONE;
        let retention =
            options.retention(namespace).filter(|_| is_tracked && !content.skip_history);
        let id = (is_tracked && namespace.has_receipts()).then(|| {
            match content.idempotency_key.as_str() {
                "" => EventId::random(),
                key => EventId::of_key(channel, key),
            }
        });
        let window = namespace.coalesce_window;
        let is_coalesced = !window.is_zero() && !content.coalesce_key.is_empty();
        let coalescing = is_coalesced.then_some(Coalescing { window, stamp: Stamp::default() });
        Ok(Self { channel: channel.into(), content: content.clone(), retention, id, coalescing })
    }

    /// What the channel's members get. `offset` is zero unless it is in a history.
    pub fn publication(&self, offset: u64) -> Publication {
        Publication { offset, id: self.id, ..self.content.publication.clone() }
    }
}

/// The longest channel name, and so about the longest user id.
pub const CHANNEL_BYTES_MAX: usize = 1024;
pub const KEY_BYTES_MAX: usize = 1024;
/// The first node of a `BTreeMap`, which has room for eleven entries.
const TREE_BYTES: usize = 560;
