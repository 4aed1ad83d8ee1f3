//! One shard of the memory log's histories and idempotency keys.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use doorbell_core::{ChannelName, Page, Position, Publication, Publish, Query, Retention};
use doorbell_wire::schema::{client, handover as saved};
use hashlink::LinkedHashMap;

use crate::log::IDEMPOTENCY_TTL;

pub struct Shard {
    /// The one that was published to longest ago comes first.
    histories: LinkedHashMap<ChannelName, History>,
    /// The epoch of every channel that has no history, so that such a channel costs nothing. It
    /// changes whenever a history is forgotten, since that channel then looks as if it had none.
    epoch: u32,
    /// By channel and key, oldest first.
    keys: LinkedHashMap<Key, (Instant, Option<Position>)>,
    bytes: usize,
}

/// A channel, and an idempotency key that was used in it.
pub type Key = (ChannelName, String);

struct History {
    top: Position,
    publications: VecDeque<Publication>,
    last_used: Instant,
    publications_expire: Instant,
    expires: Instant,
    /// Of the last publication that had a version.
    version: (u64, String),
}

impl Shard {
    pub fn new() -> Self {
        let (histories, keys) = Default::default();
        Self { histories, epoch: Position::new_epoch(), keys, bytes: 0 }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Stores a publication, if it is to be stored, and returns its position. If its version is not
    /// newer than the last, the error is the history's top.
    pub fn append(
        &mut self,
        publish: &Publish,
        now: Instant,
    ) -> Result<Option<Position>, Position> {
        let Publish { channel, content, retention: Some(retention), .. } = publish else {
            return Ok(None);
        };
        self.open(channel, now);
        let history = self.histories.get_mut(channel).expect("it was just put there");
        if let version @ 1.. = content.publication.version {
            let comparable =
                content.version_epoch.is_empty() || content.version_epoch == history.version.1;
            if comparable && version <= history.version.0 {
                return Err(history.top);
            }
            history.version = (version, content.version_epoch.clone());
        }
        history.top.offset += 1;
        (history.publications_expire, history.expires) =
            (now + retention.ttl, now + retention.meta_ttl);
        self.bytes -= history.trim_to(retention.size - 1);
        self.bytes += publication_bytes(&content.publication);
        history.publications.push_back(publish.publication(history.top.offset));
        Ok(Some(history.top))
    }

    pub fn read(&mut self, name: &str, retention: Retention, query: Query, now: Instant) -> Page {
        self.expire(name, now);
        let Some(history) = self.histories.get_mut(name) else {
            return Page { top: Position { offset: 0, epoch: self.epoch }, ..Page::default() };
        };
        history.expires = now + retention.meta_ttl;
        let selected = query.select(history.publications.len(), history.top.offset);
        let selected = history.publications.range(selected);
        if selected.clone().map(Publication::footprint).sum::<usize>() > query.bytes_max {
            return Page::too_large(history.top);
        }
        let mut publications: Vec<_> = selected.cloned().collect();
        if query.reverse {
            publications.reverse();
        }
        Page { publications, top: history.top, is_too_large: false }
    }

    pub fn renew_epoch(&mut self, channel: &str, retention: Retention, now: Instant) {
        self.open(channel, now);
        let history = self.histories.get_mut(channel).expect("it was just put there");
        (history.top.epoch, history.expires) = (Position::new_epoch(), now + retention.meta_ttl);
    }

    pub fn renew_all_epochs(&mut self) {
        self.epoch = Position::new_epoch();
        self.histories.values_mut().for_each(|history| history.top.epoch = Position::new_epoch());
    }

    /// Starts afresh but for the idempotency keys, and returns what it was.
    pub fn take_histories(&mut self) -> Self {
        let keys = std::mem::take(&mut self.keys);
        let bytes = keys.keys().map(key_bytes).sum();
        std::mem::replace(self, Self { keys, bytes, ..Self::new() })
    }

    pub fn empty(&mut self, channel: &str) {
        self.bytes -= self.histories.get_mut(channel).map_or(0, |history| history.trim_to(0));
    }

    /// What the first publish with this key was answered.
    pub fn first_result(&self, key: &Key, now: Instant) -> Option<Option<Position>> {
        self.keys.get(key).and_then(|&(expires, position)| (now < expires).then_some(position))
    }

    pub fn add_key(&mut self, key: Key, position: Option<Position>, expires: Instant) {
        let bytes = key_bytes(&key);
        if self.keys.insert(key, (expires, position)).is_none() {
            self.bytes += bytes;
        }
    }

    /// When the history or the key that would be evicted next was last written.
    pub fn oldest(&self) -> Option<Instant> {
        let of_history = self.histories.front().map(|(_, history)| history.last_used);
        let of_key = self.keys.front().map(|(_, &(expires, _))| expires - IDEMPOTENCY_TTL);
        of_history.into_iter().chain(of_key).min()
    }

    /// Gives up the oldest history or key. Returns whether there was one.
    pub fn evict(&mut self) -> bool {
        let Some(oldest) = self.oldest() else { return false };
        match self.histories.front().filter(|(_, history)| history.last_used == oldest) {
            Some((channel, _)) => self.forget(&channel.clone()),
            None => self.forget_key(),
        }
        true
    }

    /// Frees all that has expired.
    pub fn sweep(&mut self, now: Instant) {
        while self.keys.front().is_some_and(|(_, (expires, _))| *expires <= now) {
            self.forget_key();
        }
        let is_due = |history: &History| {
            history.expires <= now
                || (history.publications_expire <= now && !history.publications.is_empty())
        };
        let due = self.histories.iter().filter(|(_, history)| is_due(history));
        let due: Vec<_> = due.map(|(channel, _)| channel.clone()).collect();
        due.iter().for_each(|channel| self.expire(channel, now));
    }

    pub fn save(&self, shard: usize, now: Instant) -> saved::HistoryShard {
        let left = |until: Instant| (until - now).as_millis() as u64;
        let histories = self.histories.iter().map(|(channel, history)| saved::History {
            channel: channel.to_string(),
            offset: history.top.offset,
            epoch: history.top.epoch,
            publications: history
                .publications
                .iter()
                .cloned()
                .map(client::Publication::stored)
                .collect(),
            publications_ms: left(history.publications_expire),
            position_ms: left(history.expires),
            version: history.version.0,
            version_epoch: history.version.1.clone(),
        });
        let keys = self.keys.iter().map(|((channel, key), &(expires, position))| {
            let Position { offset, epoch } = position.unwrap_or_default();
            let (channel, key) = (channel.to_string(), key.clone());
            saved::IdempotencyKey { channel, key, offset, epoch, life_ms: left(expires) }
        });
        let (histories, keys) = (histories.collect(), keys.collect());
        saved::HistoryShard { shard: shard as u32, epoch: self.epoch, histories, keys }
    }

    pub fn restore_epoch(&mut self, epoch: u32) {
        self.epoch = epoch;
    }

    pub fn restore_history(&mut self, saved: saved::History, now: Instant) {
        let history = History {
            top: Position { offset: saved.offset, epoch: saved.epoch },
            publications: saved
                .publications
                .into_iter()
                .map(client::Publication::restore)
                .collect(),
            last_used: now,
            publications_expire: now + Duration::from_millis(saved.publications_ms),
            expires: now + Duration::from_millis(saved.position_ms),
            version: (saved.version, saved.version_epoch),
        };
        self.bytes += history.publications.iter().map(publication_bytes).sum::<usize>();
        self.bytes += history_bytes(&saved.channel);
        self.histories.insert(saved.channel.into(), history);
    }

    pub fn restore_key(&mut self, saved: saved::IdempotencyKey, now: Instant) {
        let saved::IdempotencyKey { channel, key, offset, epoch, life_ms } = saved;
        let position = (epoch != 0).then_some(Position { offset, epoch });
        self.add_key((channel.into(), key), position, now + Duration::from_millis(life_ms));
    }

    /// Makes sure that a channel has a history, and that it is the last to be evicted.
    fn open(&mut self, channel: &str, now: Instant) {
        self.expire(channel, now);
        if let Some(history) = self.histories.to_back(channel) {
            history.last_used = now;
        } else {
            let history = History {
                top: Position { offset: 0, epoch: self.epoch },
                publications: VecDeque::with_capacity(1),
                last_used: now,
                publications_expire: now,
                expires: now,
                version: Default::default(),
            };
            self.histories.insert(channel.into(), history);
            self.bytes += history_bytes(channel);
        }
    }

    fn expire(&mut self, channel: &str, now: Instant) {
        match self.histories.get(channel) {
            Some(history) if history.expires <= now => self.forget(channel),
            Some(history) if history.publications_expire <= now => self.empty(channel),
            _ => {}
        }
    }

    fn forget(&mut self, channel: &str) {
        self.empty(channel);
        self.histories.remove(channel);
        self.bytes -= history_bytes(channel);
        self.epoch = Position::new_epoch();
    }

    fn forget_key(&mut self) {
        self.bytes -= self.keys.pop_front().map_or(0, |(key, _)| key_bytes(&key));
    }
}

impl History {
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

fn history_bytes(channel: &str) -> usize {
    size_of::<(ChannelName, History)>() + channel.len() + ENTRY_OVERHEAD_BYTES
}

fn publication_bytes(publication: &Publication) -> usize {
    publication.footprint() + ENTRY_OVERHEAD_BYTES
}

fn key_bytes((channel, key): &Key) -> usize {
    size_of::<(Key, Instant, Option<Position>)>() + channel.len() + key.len() + ENTRY_OVERHEAD_BYTES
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
        let (mut histories, start) = (Shard::new(), Instant::now());
        let read = |histories: &mut Shard, seconds| {
            let all = Query { limit: usize::MAX, bytes_max: usize::MAX, ..Query::default() };
            let Page { publications, top, .. } =
                histories.read("a", RETENTION, all, start + Duration::from_secs(seconds));
            (publications.iter().map(|kept| kept.offset).collect::<Vec<_>>(), top.offset, top.epoch)
        };
        let (_, _, epoch) = read(&mut histories, 0);
        assert_eq!(histories.bytes(), 0, "a read creates nothing");

        let publish = Publish {
            id: None,
            coalescing: None,
            channel: "a".into(),
            content: Default::default(),
            retention: Some(RETENTION),
        };
        (0..5).for_each(|_| _ = histories.append(&publish, start));
        assert_eq!(read(&mut histories, 9), (vec![3, 4, 5], 5, epoch));
        assert_eq!(read(&mut histories, 10), (vec![], 5, epoch));
        assert_eq!(read(&mut histories, 109), (vec![], 5, epoch), "each read keeps the position");
        histories.sweep(start + Duration::from_secs(209));
        assert_eq!(histories.bytes(), 0);
        let (_, offset, new_epoch) = read(&mut histories, 209);
        assert!(offset == 0 && new_epoch != epoch);
    }
}
