//! The log of nodes that share an engine.
//!
//! The broker orders and keeps each channel's events, and sends them all to every node on one
//! subject. So its load does not grow with users, and nothing is subscribed per client that could
//! be late.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::{
    Error, Event, EventKind, Page, Position, Publish, PublishResult, Query, Retention,
};
use futures_util::{StreamExt, stream};

use crate::link::{failed, within_time};
use crate::{Link, Log, Metrics, outage, record};

pub struct EngineLog {
    pub link: Arc<Link>,
    pub metrics: Arc<Metrics>,
}

impl EngineLog {
    /// Publishes events that need no storing, in one write.
    async fn send_plain(&self, run: &[Publish]) -> Vec<PublishResult> {
        let mut records = Vec::with_capacity(run.len());
        let encode = |publish| {
            self.encode(publish).map(|body| records.push(record::frame(Position::default(), &body)))
        };
        let encoded: Vec<_> = run.iter().map(encode).collect();
        let sent = self.link.send(&self.link.subjects.all_nodes, records).await;
        encoded.into_iter().map(|encoded| encoded.and(sent.clone()).map(|()| None)).collect()
    }

    /// Publishes each channel's share of a run in order, and the channels side by side.
    async fn store_all(&self, run: &[Publish]) -> Vec<PublishResult> {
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
                    _ => self.store(&run[index]).await,
                };
                results.push((index, result));
            }
            results
        };
        let channels: Vec<_> = by_channel.into_values().map(in_order).collect();
        let mut results = stream::iter(channels).buffer_unordered(CHANNELS_AT_ONCE).concat().await;
        results.sort_unstable_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn store(&self, publish: &Publish) -> PublishResult {
        let (body, store) = (self.encode(publish)?, self.link.store()?);
        within_time(&*store, store.append(publish, &body)).await
    }

    fn encode(&self, publish: &Publish) -> Result<Bytes, Error> {
        let kind = EventKind::Publication(publish.content.publication.clone());
        let body = record::body(Event { channel: publish.channel.clone(), kind });
        self.link.check_size(body.into(), record::OVERHEAD_BYTES)
    }
}

#[async_trait]
impl Log for EngineLog {
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult> {
        self.metrics.published.inc_by(batch.len() as u64);
        let runs: Vec<_> = batch.chunk_by(|one, next| is_plain(one) == is_plain(next)).collect();
        let mut results = Vec::with_capacity(batch.len());
        for run in runs {
            let start = results.len();
            results.extend(match is_plain(&run[0]) {
                true => self.send_plain(run).await,
                false => self.store_all(run).await,
            });
            if let Some(error) = outage(&results[start..]) {
                results.resize(batch.len(), Err(error));
                break;
            }
        }
        results
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Page, Error> {
        let store = self.link.store()?;
        let (top, records) = within_time(&*store, store.read(channel, retention, query)).await?;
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
        let store = self.link.store()?;
        within_time(&*store, store.clear(channel)).await
    }

    fn reads_at_once(&self) -> bool {
        false
    }
}

fn is_plain(publish: &Publish) -> bool {
    publish.retention.is_none() && publish.content.idempotency_key.is_empty()
}

const CHANNELS_AT_ONCE: usize = 256;
