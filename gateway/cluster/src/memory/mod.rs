//! The log in memory, which serves this node alone.

mod history;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use doorbell_core::hub::Batch;
use doorbell_core::session::Shared;
use doorbell_core::{Error, EventKind, Page, Position, Publish, PublishResult, Query, Retention};
use doorbell_wire::schema::handover::HistoryShard;
use history::Shard;
use parking_lot::Mutex;

use crate::log::IDEMPOTENCY_TTL;
use crate::{Log, Metrics};

pub struct MemoryLog {
    shared: Arc<Shared>,
    metrics: Arc<Metrics>,
    shards: Box<[Mutex<Shard>]>,
    bytes: AtomicUsize,
    bytes_max: usize,
    /// Each shard's [`Shard::oldest`], in nanoseconds from `started`, so that finding the oldest of
    /// all takes no lock.
    oldest: [AtomicU64; SHARDS],
    started: Instant,
}

impl MemoryLog {
    /// Beyond `bytes_max`, the histories that have been quiet longest are forgotten.
    pub(crate) fn new(shared: Arc<Shared>, bytes_max: usize, metrics: Arc<Metrics>) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::new(Shard::new())).collect();
        let (oldest, started) = ([EMPTY; SHARDS].map(AtomicU64::new), Instant::now());
        Self { shared, metrics, shards, bytes: 0.into(), bytes_max, oldest, started }
    }

    /// Frees what has expired, a shard at a time, for ever.
    pub async fn sweep(self: Arc<Self>) {
        for shard in (0..SHARDS).cycle() {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.change(shard, |histories| histories.sweep(Instant::now()));
            self.metrics.history_bytes.set(self.bytes.load(Relaxed) as i64);
        }
    }

    /// Starts every history afresh, because events may have passed it by.
    pub fn forget_histories(&self) {
        for shard in 0..SHARDS {
            // Freed after the lock is released.
            self.change(shard, Shard::take_histories);
        }
    }

    /// Keeps a history's events, but lets no client resume from before now.
    pub(crate) fn renew_epoch(&self, channel: &str, retention: Retention) {
        self.change(self.shard(channel), |it| it.renew_epoch(channel, retention, Instant::now()));
        self.make_room();
    }

    pub(crate) fn renew_all_epochs(&self) {
        (0..SHARDS).for_each(|shard| self.change(shard, Shard::renew_all_epochs));
    }

    /// The position that the first publish with this idempotency key got. `None` if the key is
    /// unknown, and `Some(None)` if that event had no position.
    pub(crate) fn first_result(&self, channel: &str, key: &str) -> Option<Option<Position>> {
        let shard = self.shards[self.shard(channel)].lock();
        shard.first_result(&(channel.into(), key.into()), Instant::now())
    }

    /// Remembers an idempotency key and its event's position, and returns whether the key is new.
    pub(crate) fn remember_key(&self, channel: &str, key: String, at: Option<Position>) -> bool {
        let (key, now) = ((channel.into(), key), Instant::now());
        let is_first = self.change(self.shard(channel), |shard| {
            let is_first = shard.first_result(&key, now).is_none();
            is_first.then(|| shard.add_key(key, at, now + IDEMPOTENCY_TTL)).is_some()
        });
        self.make_room();
        is_first
    }

    /// A copy of the histories, made a shard at a time.
    pub fn save(&self) -> impl Iterator<Item = HistoryShard> {
        (0..SHARDS).map(|index| self.shards[index].lock().save(index, Instant::now()))
    }

    pub fn restore(&self, saved: HistoryShard) {
        let now = Instant::now();
        self.change(saved.shard as usize % SHARDS, |shard| shard.restore_epoch(saved.epoch));
        for history in saved.histories {
            self.change(self.shard(&history.channel), |shard| shard.restore_history(history, now));
        }
        for key in saved.keys {
            self.change(self.shard(&key.channel), |shard| shard.restore_key(key, now));
        }
    }

    pub(crate) fn append_now(&self, batch: &[Publish]) -> Vec<PublishResult> {
        self.metrics.published.inc_by(batch.len() as u64);
        let mut hub = self.shared.hub.batch();
        let results = batch.iter().map(|publish| Ok(self.append_one(&mut hub, publish))).collect();
        self.make_room();
        results
    }

    fn make_room(&self) {
        while self.bytes.load(Relaxed) > self.bytes_max {
            let shard = (0..SHARDS).min_by_key(|&it| self.oldest[it].load(Relaxed)).unwrap_or(0);
            self.metrics.history_evictions.inc_by(self.change(shard, Shard::evict).into());
        }
    }

    pub(crate) fn clear_now(&self, channel: &str) {
        self.change(self.shard(channel), |shard| shard.empty(channel));
    }

    fn append_one(&self, hub: &mut Batch, publish: &Publish) -> Option<Position> {
        let Publish { channel, content, retention, .. } = publish;
        let mut deliver = |position: Position| {
            let kind = || EventKind::Publication(publish.publication(position.offset));
            hub.publish(channel, position.epoch, kind);
        };
        let key = Some(&content.idempotency_key).filter(|key| !key.is_empty());
        if retention.is_none() && key.is_none() {
            deliver(Position::default());
            return None;
        }
        let (key, now) = (key.map(|key| (channel.clone(), key.clone())), Instant::now());
        // The hub is told under this lock, so that members hear offsets in order.
        self.change(self.shard(channel), |histories| {
            if let Some(first) = key.as_ref().and_then(|key| histories.first_result(key, now)) {
                return first;
            }
            let position = match histories.append(publish, now) {
                Ok(position) => position,
                Err(top) => return Some(top),
            };
            deliver(position.unwrap_or_default());
            key.into_iter().for_each(|key| histories.add_key(key, position, now + IDEMPOTENCY_TTL));
            position
        })
    }

    /// Runs `work` on a shard, and keeps `bytes` and `oldest` true.
    fn change<T>(&self, shard: usize, work: impl FnOnce(&mut Shard) -> T) -> T {
        let mut histories = self.shards[shard].lock();
        let before = histories.bytes();
        let result = work(&mut histories);
        self.bytes.fetch_add(histories.bytes().wrapping_sub(before), Relaxed);
        let oldest = histories.oldest().map_or(EMPTY, |at| (at - self.started).as_nanos() as u64);
        self.oldest[shard].store(oldest, Relaxed);
        result
    }

    fn shard(&self, channel: &str) -> usize {
        self.shared.hub.hash(channel) as usize % SHARDS
    }
}

#[async_trait]
impl Log for MemoryLog {
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult> {
        self.append_now(batch)
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Page, Error> {
        let read = |shard: &mut Shard| shard.read(channel, retention, query, Instant::now());
        Ok(self.change(self.shard(channel), read))
    }

    async fn clear(&self, channel: &str) -> Result<(), Error> {
        self.clear_now(channel);
        Ok(())
    }

    fn reads_at_once(&self) -> bool {
        true
    }
}

const SHARDS: usize = 64;
/// In `oldest`, for a shard that has nothing to give up.
const EMPTY: u64 = u64::MAX;
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
