//! The embedded engine, which serves this node alone.

use std::collections::{BTreeMap, HashMap};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::history::Histories;
use super::{Answer, Engine, Page, Pending, Publish, Query, Retention};
use crate::hub::{Batch, Hub};
use crate::ops::Metrics;
use crate::protocol::api::Control;
use crate::protocol::handover as saved;
use crate::protocol::{ChannelName, ClientInfo, Position, PresenceResult, Publication, PushBody};

pub struct MemoryEngine {
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,
    histories: Box<[Mutex<Histories>]>,
    presence: Box<[Mutex<Presence>]>,
    bytes: AtomicUsize,
    bytes_max: usize,
    /// The shard that gives something up next.
    next_to_evict: AtomicUsize,
}

/// By channel, then by client.
type Presence = HashMap<ChannelName, BTreeMap<String, Arc<ClientInfo>>>;

impl MemoryEngine {
    /// Beyond `bytes_max`, the streams that have been quiet longest are forgotten.
    pub fn new(hub: Arc<Hub>, bytes_max: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            hub,
            metrics,
            histories: (0..SHARDS).map(|_| Mutex::new(Histories::new())).collect(),
            presence: (0..SHARDS).map(|_| Mutex::default()).collect(),
            bytes: AtomicUsize::new(0),
            bytes_max,
            next_to_evict: AtomicUsize::new(0),
        }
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
            self.change(shard, |histories| std::mem::replace(histories, Histories::new()));
        }
    }

    /// A copy of the histories, made a shard at a time.
    pub fn save_histories(&self) -> impl Iterator<Item = saved::Histories> {
        let shards = self.histories.iter().enumerate();
        shards.map(|(shard, histories)| histories.lock().save(shard, Instant::now()))
    }

    pub fn restore_histories(&self, saved: saved::Histories) {
        let now = Instant::now();
        self.change(saved.shard as usize % SHARDS, |shard| shard.restore_epoch(saved.epoch));
        for stream in saved.streams {
            self.change(self.shard(&stream.channel), |shard| shard.restore_stream(stream, now));
        }
        for receipt in saved.receipts {
            self.change(self.shard(&receipt.channel), |shard| shard.restore_receipt(receipt, now));
        }
    }

    fn publish_one(&self, hub: &mut Batch, publish: &Publish) -> Option<Position> {
        let Publish { channel, content, retention } = publish;
        let mut deliver = |position: Position| {
            let publication =
                || Publication { offset: position.offset, ..content.publication.clone() };
            hub.publish(channel, position.epoch, || PushBody::Pub(publication()));
        };
        let key = &content.idempotency_key;
        if retention.is_none() && key.is_empty() {
            deliver(Position::default());
            return None;
        }
        let now = Instant::now();
        // The hub is told under this lock, so that members hear offsets in order.
        self.change(self.shard(channel), |histories| {
            if let Some(first) =
                (!key.is_empty()).then(|| histories.receipt(channel, key, now)).flatten()
            {
                return first;
            }
            let position = match retention
                .map(|retention| histories.append(channel, content, retention, now))
                .transpose()
            {
                Ok(position) => position,
                Err(top) => return Some(top),
            };
            deliver(position.unwrap_or_default());
            if !key.is_empty() {
                histories.add_receipt(channel, key, position, now);
            }
            position
        })
    }

    /// Runs `work` on a shard, and keeps the total of bytes true.
    fn change<T>(&self, shard: usize, work: impl FnOnce(&mut Histories) -> T) -> T {
        let mut histories = self.histories[shard].lock();
        let before = histories.bytes();
        let result = work(&mut histories);
        self.bytes.fetch_add(histories.bytes().wrapping_sub(before), Relaxed);
        result
    }

    fn shard(&self, channel: &str) -> usize {
        self.hub.hash(channel) as usize % SHARDS
    }
}

impl Engine for MemoryEngine {
    fn reads_at_once(&self) -> bool {
        true
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        self.metrics.published.inc_by(batch.len() as u64);
        let mut hub = self.hub.batch();
        let answers = batch.iter().map(|publish| Ok(self.publish_one(&mut hub, publish))).collect();
        while self.bytes.load(Relaxed) > self.bytes_max {
            let shard = self.next_to_evict.fetch_add(1, Relaxed) % SHARDS;
            self.metrics.history_evictions.inc_by(self.change(shard, Histories::evict).into());
        }
        Box::pin(ready(answers))
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        let read =
            |histories: &mut Histories| histories.read(channel, retention, query, Instant::now());
        Box::pin(ready(Ok(self.change(self.shard(channel), read))))
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        self.change(self.shard(channel), |histories| histories.empty(channel));
        Box::pin(ready(Ok(())))
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        let mut shard = self.presence[self.shard(channel)].lock();
        shard.entry(channel.into()).or_default().insert(info.client.clone(), Arc::new(info));
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        let mut shard = self.presence[self.shard(channel)].lock();
        let Some(present) = shard.get_mut(channel) else { return };
        present.remove(client);
        if present.is_empty() {
            shard.remove(channel);
        }
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        // Only references are copied under the lock, which reactors take too.
        let shard = self.presence[self.shard(channel)].lock();
        let present: Vec<_> =
            shard.get(channel).into_iter().flat_map(BTreeMap::values).cloned().collect();
        drop(shard);
        let presence =
            present.iter().map(|info| (info.client.clone(), ClientInfo::clone(info))).collect();
        Box::pin(ready(Ok(PresenceResult { presence })))
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        self.hub.batch().publish(channel, 0, || visit);
    }

    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        Box::pin(async move {
            self.hub.order(personal, control).await;
            Ok(())
        })
    }
}

const SHARDS: usize = 64;
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
