//! How a channel's messages on JetStream refer to one another, by their headers.
//!
//! A message is an event or a mark, which has a position and nothing else. Each names the one before
//! it, unless the history starts with it. The channel's history is the chain that ends with its last
//! message.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_nats::jetstream::message::StreamMessage;
use async_nats::{HeaderMap, header};
use doorbell_core::Position;

use crate::record;

/// A channel's last message, or what stands for it in a channel that has none.
pub struct Last {
    pub position: Position,
    pub version: Version,
    pub message: Option<StreamMessage>,
    /// The number of the latest renewal of all epochs, or zero.
    renewal: u32,
}

/// A publication's version, and the digest of its version epoch.
pub type Version = (u64, String);

/// An event's offset, and its sequence in the stream.
type Signpost = (u64, u64);

impl Last {
    pub fn new(message: Option<StreamMessage>, renewal: u32) -> Result<Self> {
        let Some(last) = &message else {
            // Never derived from anything, so a channel that was purged cannot get its old one.
            let position = Position { offset: 0, epoch: Position::new_epoch() };
            return Ok(Self { position, version: Version::default(), message, renewal });
        };
        let version = header_of(last, VERSION).and_then(|text| text.split_once(' '));
        let version = version.and_then(|(it, epoch)| Some((it.parse().ok()?, epoch.to_owned())));
        let mut position = record::split(&last.payload)?.0;
        if renewal != 0 && number_of(last, RENEWAL) != Some(renewal.into()) {
            position.epoch = position.epoch.wrapping_add(renewal).max(1);
        }
        Ok(Self { position, version: version.unwrap_or_default(), message, renewal })
    }

    /// The last message, if the history has events and they have not expired.
    pub fn living(&self, ttl: Duration) -> Option<&StreamMessage> {
        self.message.as_ref().filter(|last| has_history(last) && age(last) < ttl)
    }

    /// The headers of the next message. The stream takes it only if this one is still the last. With
    /// no `ttl`, or if that has passed, the history starts again and all its messages are removed.
    pub fn headers_of_next(&self, version: &Version, ttl: Option<Duration>) -> HeaderMap {
        let (mut headers, sequence) =
            (HeaderMap::new(), self.message.as_ref().map_or(0, |it| it.sequence));
        headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string());
        if version.0 > 0 {
            headers.insert(VERSION, format!("{} {}", version.0, version.1));
        }
        if self.renewal != 0 {
            headers.insert(RENEWAL, self.renewal.to_string());
        }
        if let Some(ttl) = ttl {
            headers.insert(TTL, ttl.as_millis().to_string());
        }
        if ttl.and_then(|ttl| self.living(ttl)).is_some() {
            let signposts =
                self.signposts().into_iter().map(|(offset, at)| format!("{offset}:{at}"));
            headers.insert(PREVIOUS, sequence.to_string());
            headers.insert(EARLIER, signposts.collect::<Vec<_>>().join(" "));
        } else if self.message.as_ref().is_some_and(has_history) {
            headers.insert("Nats-Rollup", "sub");
        }
        headers
    }

    /// The sequence to read from, to get the history from `offset` on. Zero if that is unknown.
    pub fn sequence_before(&self, offset: u64) -> u64 {
        let signposts = self.signposts();
        signposts.iter().rfind(|it| it.0 <= offset).or(signposts.first()).map_or(0, |it| it.1)
    }

    /// Where the history starts, and one event in each doubling of the distance from its end. So
    /// they are few, and a reading that starts at one takes at most four times what it needs.
    fn signposts(&self) -> Vec<Signpost> {
        let Some(last) = &self.message else { return Vec::new() };
        let parse = |text: &str| {
            text.split_once(':').and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)))
        };
        let mut all: Vec<Signpost> = match header_of(last, EARLIER) {
            Some(list) => list.split(' ').filter_map(parse).collect(),
            None => previous(last).map(|_| UNKNOWN_START).into_iter().collect(),
        };
        let top = self.position.offset;
        all.extend(is_event(last).then_some((top, last.sequence)));
        let start = all.first().copied();
        all.retain(|&it| {
            Some(it) == start || it.0 % (1 << (top.saturating_sub(it.0) + 1).ilog2()) == 0
        });
        all
    }
}

/// The sequence of the message before this one in its chain.
pub fn previous(message: &StreamMessage) -> Option<u64> {
    number_of(message, PREVIOUS)
}

pub fn is_event(message: &StreamMessage) -> bool {
    record::split(&message.payload).is_ok_and(|(_, body)| !body.is_empty())
}

/// Whether the chain that ends with this message has an event.
pub fn has_history(message: &StreamMessage) -> bool {
    is_event(message) || previous(message).is_some()
}

/// The `history_ttl` that its channel had when it was written, if it says.
pub fn ttl(message: &StreamMessage) -> Option<Duration> {
    number_of(message, TTL).map(Duration::from_millis)
}

pub fn age(message: &StreamMessage) -> Duration {
    SystemTime::from(message.time).elapsed().unwrap_or_default()
}

fn number_of(message: &StreamMessage, name: &'static str) -> Option<u64> {
    header_of(message, name)?.parse().ok()
}

fn header_of<'a>(message: &'a StreamMessage, name: &'static str) -> Option<&'a str> {
    message.headers.get(name).map(|value| value.as_str())
}

const PREVIOUS: &str = "Doorbell-Previous";
const EARLIER: &str = "Doorbell-Earlier";
const VERSION: &str = "Doorbell-Version";
const RENEWAL: &str = "Doorbell-Renewal";
const TTL: &str = "Doorbell-Ttl";
/// For a chain whose messages have no signposts.
const UNKNOWN_START: Signpost = (0, 0);
