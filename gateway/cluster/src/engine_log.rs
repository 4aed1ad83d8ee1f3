//! The log of nodes that share an engine.
//!
//! The broker orders and keeps each channel's events, and sends them all to every node on one
//! subject. So its load does not grow with users, and nothing is subscribed per client that could
//! be late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::{
    Error, Event, EventKind, Page, Position, Publish, PublishResult, Query, Retention,
};
use doorbell_wire::schema::node::NodeMessage;
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::broker::Appended;
use crate::link::{Up, failed, within_time};
use crate::{Link, Log, Metrics, coalescing, outage, record};

pub struct EngineLog {
    link: Arc<Link>,
    metrics: Arc<Metrics>,
    /// Readings take turns in the order of their arrival. If a storm of replays all went to the
    /// broker at once, they would all run out of time together.
    readings: Semaphore,
}

/// The way that an event takes through the broker. One way may overtake another.
#[derive(PartialEq)]
enum Way {
    Plain,
    /// Only its idempotency key is stored.
    Keyed,
    Stored,
}

impl EngineLog {
    pub fn new(link: Arc<Link>, metrics: Arc<Metrics>) -> Self {
        Self { link, metrics, readings: Semaphore::new(READINGS_AT_ONCE) }
    }

    /// Publishes events that need no storing, in one write.
    async fn send_plain(&self, run: &[Publish]) -> Vec<PublishResult> {
        let mut records = Vec::with_capacity(run.len());
        let encode = |publish| {
            self.encode(publish).map(|body| records.push(record::frame(Position::default(), &body)))
        };
        let encoded: Vec<_> = run.iter().map(encode).collect();
        let sent = self.link.publish(&self.link.subjects.all_nodes, records).await;
        encoded.into_iter().map(|encoded| encoded.and(sent.clone()).map(|()| None)).collect()
    }

    /// Publishes each channel's share of a run in order, and the channels side by side.
    async fn store_all(&self, run: &[Publish]) -> Vec<PublishResult> {
        let up = &match self.link.up() {
            Ok(up) => up,
            Err(error) => return vec![Err(error); run.len()],
        };
        let mut by_channel = BTreeMap::<_, Vec<_>>::new();
        for (index, publish) in run.iter().enumerate() {
            by_channel.entry(&publish.channel).or_default().push(index);
        }
        let in_order = |indices: Vec<usize>| async move {
            let mut results: Vec<(usize, PublishResult)> = Vec::with_capacity(indices.len());
            for index in indices {
                // After a failure the rest must not overtake it, since its publisher will try again.
                let result = match results.last() {
                    Some((_, Err(error))) if error.is_internal() => Err(error.clone()),
                    _ => self.store(up, &run[index]).await,
                };
                results.push((index, result));
            }
            results
        };
        let channels: Vec<_> = by_channel.into_values().map(in_order).collect();
        let mut results = stream::iter(channels).buffer_unordered(CHANNELS_AT_ONCE).concat().await;
        results.sort_unstable_by_key(|&(index, _)| index);
        let has_sent = results.iter().any(|(_, result)| result.is_ok());
        let arrived = if has_sent { self.link.await_nodes(up).await } else { Ok(()) };
        results
            .into_iter()
            .map(|(_, result)| result.and_then(|it| arrived.clone().map(|()| it)))
            .collect()
    }

    async fn store(&self, up: &Up, publish: &Publish) -> PublishResult {
        let (body, store) = (self.encode(publish)?, up.store());
        let Appended { position, sent } = within_time(store, store.append(publish, &body)).await?;
        self.link.list_as_sent(sent.as_slice());
        Ok(position)
    }

    fn encode(&self, publish: &Publish) -> Result<Bytes, Error> {
        let kind = EventKind::Publication(publish.publication(0));
        let mut body = record::body(Event { channel: publish.channel.clone(), kind });
        // A broker that fails over can send an event twice, and with no offset only its key shows that.
        let key = (way(publish) == Way::Keyed).then(|| publish.content.idempotency_key.clone());
        let (idempotency_key, coalescing) =
            (key.unwrap_or_default(), coalescing::describe(publish, &self.link));
        // Protobuf reads two messages in a row as one.
        body.extend(
            NodeMessage { idempotency_key, coalescing, ..NodeMessage::default() }.encode_to_vec(),
        );
        self.link.check_size(Bytes::from(body), record::OVERHEAD_BYTES)
    }
}

#[async_trait]
impl Log for EngineLog {
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult> {
        self.metrics.published.inc_by(batch.len() as u64);
        let runs: Vec<_> = batch.chunk_by(|one, next| way(one) == way(next)).collect();
        let mut results = Vec::with_capacity(batch.len());
        for run in runs {
            let start = results.len();
            results.extend(match way(&run[0]) {
                Way::Plain => self.send_plain(run).await,
                Way::Keyed | Way::Stored => self.store_all(run).await,
            });
            if let Some(error) = outage(&results[start..]) {
                results.resize(batch.len(), Err(error));
                break;
            }
        }
        results
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Page, Error> {
        let turn = timeout(TURN_WAIT_MAX, self.readings.acquire()).await;
        let _turn = turn.map_err(|_| {
            Error::too_many_requests().because("too many readings wait for the engine")
        })?;
        let up = self.link.up()?;
        let (top, records) =
            within_time(up.store(), up.store().read(channel, retention, query)).await?;
        let Some(records) = records else { return Ok(Page::too_large(top)) };
        let (mut publications, mut bytes) = (Vec::with_capacity(records.len()), 0);
        for record in &records {
            let publication = record::publication(record).map_err(failed)?;
            bytes += publication.footprint();
            if bytes > query.bytes_max {
                return Ok(Page::too_large(top));
            }
            publications.push(publication);
        }
        if query.reverse {
            publications.reverse();
        }
        Ok(Page { publications, top, is_too_large: false })
    }

    async fn clear(&self, channel: &str) -> Result<(), Error> {
        let up = self.link.up()?;
        within_time(up.store(), up.store().clear(channel)).await
    }

    fn reads_at_once(&self) -> bool {
        false
    }
}

fn way(publish: &Publish) -> Way {
    match publish.retention {
        Some(_) => Way::Stored,
        None if publish.content.idempotency_key.is_empty() => Way::Plain,
        None => Way::Keyed,
    }
}

const CHANNELS_AT_ONCE: usize = 256;
const READINGS_AT_ONCE: usize = 64;
/// Less than clients wait to be greeted.
const TURN_WAIT_MAX: Duration = Duration::from_secs(4);
