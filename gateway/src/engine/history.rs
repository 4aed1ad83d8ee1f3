//! One shard of the embedded engine's streams and idempotency keys.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

use super::{Content, IDEMPOTENCY_TTL, Page, Query, Retention};
use crate::protocol::{ChannelName, Position, Publication, handover as saved};

pub struct Histories {
    /// The one that was published to longest ago comes first.
    streams: LinkedHashMap<ChannelName, Stream>,
    /// The epoch of every channel that has no stream, so that such a channel costs nothing. It
    /// changes whenever a stream is forgotten, since that channel then looks as if it had none.
    epoch: u32,
    /// By channel and key, oldest first.
    receipts: LinkedHashMap<(ChannelName, String), (Instant, Option<Position>)>,
    bytes: usize,
}

struct Stream {
    top: Position,
    publications: VecDeque<Publication>,
    publications_expire: Instant,
    expires: Instant,
    /// Of the last publication that had a version.
    version: (u64, String),
}

impl Histories {
    pub fn new() -> Self {
        Self {
            streams: LinkedHashMap::new(),
            epoch: Position::new_epoch(),
            receipts: LinkedHashMap::new(),
            bytes: 0,
        }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Stores a publication and returns its position, or returns the top as an error if its version
    /// is not newer than the last.
    pub fn append(
        &mut self,
        channel: &ChannelName,
        content: &Content,
        retention: Retention,
        now: Instant,
    ) -> Result<Position, Position> {
        self.expire(channel, now);
        if self.streams.to_back(channel).is_none() {
            let top = Position { offset: 0, epoch: self.epoch };
            let stream = Stream {
                top,
                publications: VecDeque::with_capacity(1),
                publications_expire: now,
                expires: now,
                version: Default::default(),
            };
            self.streams.insert(channel.clone(), stream);
            self.bytes += stream_bytes(channel);
        }
        let stream = self.streams.get_mut(channel).expect("it was just put there");
        if let version @ 1.. = content.publication.version {
            let comparable =
                content.version_epoch.is_empty() || content.version_epoch == stream.version.1;
            if comparable && version <= stream.version.0 {
                return Err(stream.top);
            }
            stream.version = (version, content.version_epoch.clone());
        }
        stream.top.offset += 1;
        (stream.publications_expire, stream.expires) =
            (now + retention.ttl, now + retention.meta_ttl);
        self.bytes -= stream.trim_to(retention.size - 1);
        self.bytes += publication_bytes(&content.publication);
        stream
            .publications
            .push_back(Publication { offset: stream.top.offset, ..content.publication.clone() });
        Ok(stream.top)
    }

    pub fn read(
        &mut self,
        channel: &str,
        retention: Retention,
        query: Query,
        now: Instant,
    ) -> Page {
        self.expire(channel, now);
        let Some(stream) = self.streams.get_mut(channel) else {
            return Page {
                publications: Vec::new(),
                is_withheld: false,
                top: Position { offset: 0, epoch: self.epoch },
            };
        };
        stream.expires = now + retention.meta_ttl;
        let selected = query.select(stream.publications.len(), stream.top.offset);
        let selected = stream.publications.range(selected);
        if selected.clone().map(Publication::footprint).sum::<usize>() > query.bytes_max {
            return Page::withheld(stream.top);
        }
        let mut publications: Vec<_> = selected.cloned().collect();
        if query.reverse {
            publications.reverse();
        }
        Page { publications, top: stream.top, is_withheld: false }
    }

    pub fn empty(&mut self, channel: &str) {
        self.bytes -= self.streams.get_mut(channel).map_or(0, |stream| stream.trim_to(0));
    }

    /// What the first publish with this key was answered.
    pub fn receipt(
        &self,
        channel: &ChannelName,
        key: &str,
        now: Instant,
    ) -> Option<Option<Position>> {
        let &(expires, position) = self.receipts.get(&(channel.clone(), key.to_owned()))?;
        (now < expires).then_some(position)
    }

    pub fn add_receipt(
        &mut self,
        channel: &ChannelName,
        key: &str,
        position: Option<Position>,
        now: Instant,
    ) {
        let key = (channel.clone(), key.to_owned());
        let bytes = receipt_bytes(&key);
        if self.receipts.insert(key, (now + IDEMPOTENCY_TTL, position)).is_none() {
            self.bytes += bytes;
        }
    }

    /// Gives up the oldest stream and the oldest receipt. Returns whether there was either.
    pub fn evict(&mut self) -> bool {
        let had_any = self.bytes > 0;
        if let Some(channel) = self.streams.front().map(|(channel, _)| channel.clone()) {
            self.forget(&channel);
        }
        self.forget_receipt();
        had_any
    }

    /// Frees all that has expired.
    pub fn sweep(&mut self, now: Instant) {
        while self.receipts.front().is_some_and(|(_, (expires, _))| *expires <= now) {
            self.forget_receipt();
        }
        let is_due = |stream: &Stream| {
            stream.expires <= now
                || (stream.publications_expire <= now && !stream.publications.is_empty())
        };
        let due: Vec<_> = self
            .streams
            .iter()
            .filter(|(_, stream)| is_due(stream))
            .map(|(channel, _)| channel.clone())
            .collect();
        due.iter().for_each(|channel| self.expire(channel, now));
    }

    pub fn save(&self, shard: usize, now: Instant) -> saved::Histories {
        let left = |until: Instant| (until - now).as_millis() as u64;
        let streams = self.streams.iter().map(|(channel, stream)| saved::Stream {
            channel: channel.to_string(),
            offset: stream.top.offset,
            epoch: stream.top.epoch,
            publications: stream.publications.iter().cloned().collect(),
            publications_ms: left(stream.publications_expire),
            position_ms: left(stream.expires),
            version: stream.version.0,
            version_epoch: stream.version.1.clone(),
        });
        let receipts = self.receipts.iter().map(|((channel, key), &(expires, position))| {
            let Position { offset, epoch } = position.unwrap_or_default();
            let (channel, key) = (channel.to_string(), key.clone());
            saved::Receipt { channel, key, offset, epoch, life_ms: left(expires) }
        });
        let (streams, receipts) = (streams.collect(), receipts.collect());
        saved::Histories { shard: shard as u32, epoch: self.epoch, streams, receipts }
    }

    pub fn restore_epoch(&mut self, epoch: u32) {
        self.epoch = epoch;
    }

    pub fn restore_stream(&mut self, saved: saved::Stream, now: Instant) {
        let stream = Stream {
            top: Position { offset: saved.offset, epoch: saved.epoch },
            publications: saved.publications.into(),
            publications_expire: now + Duration::from_millis(saved.publications_ms),
            expires: now + Duration::from_millis(saved.position_ms),
            version: (saved.version, saved.version_epoch),
        };
        self.bytes += stream.publications.iter().map(publication_bytes).sum::<usize>();
        self.bytes += stream_bytes(&saved.channel);
        self.streams.insert(saved.channel.into(), stream);
    }

    pub fn restore_receipt(&mut self, saved: saved::Receipt, now: Instant) {
        let saved::Receipt { channel, key, offset, epoch, life_ms } = saved;
        let position = (epoch != 0).then_some(Position { offset, epoch });
        let key = (channel.into(), key);
        self.bytes += receipt_bytes(&key);
        self.receipts.insert(key, (now + Duration::from_millis(life_ms), position));
    }

    fn expire(&mut self, channel: &str, now: Instant) {
        match self.streams.get(channel) {
            Some(stream) if stream.expires <= now => self.forget(channel),
            Some(stream) if stream.publications_expire <= now => self.empty(channel),
            _ => {}
        }
    }

    fn forget(&mut self, channel: &str) {
        self.empty(channel);
        self.streams.remove(channel);
        self.bytes -= stream_bytes(channel);
        self.epoch = Position::new_epoch();
    }

    fn forget_receipt(&mut self) {
        self.bytes -= self.receipts.pop_front().map_or(0, |(key, _)| receipt_bytes(&key));
    }
}

impl Stream {
    /// Drops all but the newest `size`, and returns the bytes freed.
    fn trim_to(&mut self, size: usize) -> usize {
        let excess = self.publications.len().saturating_sub(size);
        let freed =
            self.publications.drain(..excess).map(|dropped| publication_bytes(&dropped)).sum();
        if size == 0 {
            self.publications.shrink_to(1);
        }
        freed
    }
}

fn stream_bytes(channel: &str) -> usize {
    size_of::<(ChannelName, Stream)>() + channel.len() + ENTRY_OVERHEAD_BYTES
}

fn publication_bytes(publication: &Publication) -> usize {
    publication.footprint() + ENTRY_OVERHEAD_BYTES
}

fn receipt_bytes((channel, key): &(ChannelName, String)) -> usize {
    size_of::<(ChannelName, String, Instant, Option<Position>)>()
        + channel.len()
        + key.len()
        + ENTRY_OVERHEAD_BYTES
}

/// Links, table slots and the allocator's own bookkeeping.
const ENTRY_OVERHEAD_BYTES: usize = 64;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const RETENTION: Retention =
        Retention { size: 3, ttl: Duration::from_secs(10), meta_ttl: Duration::from_secs(100) };

    #[test]
    fn events_expire_before_the_position_and_a_forgotten_stream_gets_a_new_epoch() {
        let (mut histories, start) = (Histories::new(), Instant::now());
        let read = |histories: &mut Histories, seconds| {
            let all = Query { limit: usize::MAX, ..Query::default() };
            let Page { publications, top, .. } =
                histories.read("a", RETENTION, all, start + Duration::from_secs(seconds));
            (publications.iter().map(|kept| kept.offset).collect::<Vec<_>>(), top.offset, top.epoch)
        };
        let (_, _, epoch) = read(&mut histories, 0);
        assert_eq!(histories.bytes(), 0, "a read creates nothing");

        (0..5)
            .for_each(|_| _ = histories.append(&"a".into(), &Content::default(), RETENTION, start));
        assert_eq!(read(&mut histories, 9), (vec![3, 4, 5], 5, epoch));
        assert_eq!(read(&mut histories, 10), (vec![], 5, epoch));
        assert_eq!(read(&mut histories, 109), (vec![], 5, epoch), "each read keeps the position");
        histories.sweep(start + Duration::from_secs(209));
        assert_eq!(histories.bytes(), 0);
        let (_, offset, new_epoch) = read(&mut histories, 209);
        assert!(offset == 0 && new_epoch != epoch);
    }
}
