//! The engine of nodes that share a broker: Redis, or NATS with JetStream.
//!
//! The broker orders and keeps each channel's events, and sends them all to every node on one
//! subject. So its load does not grow with users, and nothing is subscribed per client that could
//! be late. What only a node knows, such as who is connected to it, is asked of the nodes.

mod jetstream;
mod peers;
mod record;
mod redis;
mod revocations;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;

use super::{Answer, Engine, MemoryEngine, Page, Pending, Publish, Query, Retention};
use crate::bus::{Broker, Bus, Link, NatsLink, SILENCE_MAX};
use crate::config::{Config, EngineType};
use crate::ops::{Metrics, throttled};
use crate::protocol::api::{Control, Emulation, Report, Revocation};
use crate::protocol::{ClientInfo, Error, Position, PresenceResult, Push, PushBody};

pub use peers::Peers;
pub use record::{channel_of, deliver};

pub struct SharedEngine {
    pub bus: Arc<Bus>,
    pub peers: Peers,
    /// Holds this node's presence, and carries out what other nodes ask of it.
    pub local: Arc<MemoryEngine>,
    metrics: Arc<Metrics>,
    names: Names,
    redis: redis::Store,
    jetstream: jetstream::Store,
    revocations: revocations::Store,
    announcements: mpsc::Sender<Bytes>,
}

/// What the broker's subjects and keys are called.
#[derive(Clone)]
pub struct Names {
    /// The configured prefix, and then the version of all that is stored or sent under it.
    root: String,
    /// Where events that are not stored are sent.
    events: String,
}

/// After the events' subject, which NATS then serves first: a command must not overtake an event.
pub const NODES_SUBJECT: usize = 1;

/// The broker that `config` names as its engine, and the subjects to listen to there.
pub fn broker(config: &Config) -> Result<Option<(Bus, Names)>> {
    let (broker, prefix, on_nats) = match config.engine.r#type {
        EngineType::Memory => return Ok(None),
        EngineType::Redis => (
            Broker::redis(&config.engine.redis).context("engine.redis")?,
            &config.engine.redis.prefix,
            false,
        ),
        EngineType::Nats => (
            Broker::nats(config.engine.nats.url.expose(), true).context("engine.nats.url")?,
            &config.engine.nats.prefix,
            true,
        ),
    };
    let root = format!("{prefix}.v1");
    // JetStream repeats each stored event under a subject of its own channel's.
    let (heard, events) = match on_nats {
        true => (format!("{root}.events.>"), format!("{root}.events.plain")),
        false => (format!("{root}.events"), format!("{root}.events")),
    };
    let subjects = vec![heard, format!("{root}.nodes")];
    Ok(Some((
        Bus::new(broker, subjects, config.limits.pending_event_bytes),
        Names { root, events },
    )))
}

impl SharedEngine {
    pub fn start(
        bus: Arc<Bus>,
        names: Names,
        config: &Config,
        uid: &str,
        local: Arc<MemoryEngine>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let (announcements, mut waiting) = mpsc::channel(ANNOUNCEMENTS_MAX);
        let engine = Arc::new(Self {
            peers: Peers::new(bus.clone(), uid),
            revocations: revocations::Store {
                name: format!("{}.revocations", names.root),
                replicas: config.engine.nats.replicas,
            },
            redis: redis::Store::new(names.clone()),
            jetstream: jetstream::Store::new(&names, config),
            bus,
            local,
            metrics,
            names,
            announcements,
        });
        let (announcer, greeter) = (engine.clone(), engine.clone());
        tokio::spawn(async move { greeter.peers.keep_greeting().await });
        tokio::spawn(async move {
            let mut records = Vec::new();
            while waiting.recv_many(&mut records, ANNOUNCEMENTS_MAX).await > 0 {
                // A failure is a break in the link, which is reported as such.
                let _ =
                    announcer.bus.send(&announcer.names.events, std::mem::take(&mut records)).await;
            }
        });
        engine
    }

    pub async fn load_revocations(&self, now: u64) -> Answer<Vec<Revocation>> {
        let loading = self.revocations.load(self.bus.link().map_err(failed)?, now);
        tokio::time::timeout(LOADING_MAX, loading)
            .await
            .context("reading the revocations takes too long")
            .flatten()
            .map_err(failed)
    }

    /// Publishes a run that the store has no part in, as one write.
    async fn publish_plain(&self, run: &[Publish]) -> Vec<Answer<Option<Position>>> {
        let mut records = Vec::with_capacity(run.len());
        let encode = |publish| {
            self.encode(publish).map(|body| records.push(record::frame(Position::default(), &body)))
        };
        let encoded: Vec<_> = run.iter().map(encode).collect();
        let sent = self.bus.send(&self.names.events, records).await.map_err(failed);
        encoded.into_iter().map(|encoded| encoded.and(sent.clone()).map(|()| None)).collect()
    }

    /// Publishes each channel's share of a run in order, and the channels side by side.
    async fn publish_stored(&self, run: &[Publish]) -> Vec<Answer<Option<Position>>> {
        let mut by_channel = HashMap::<_, Vec<_>>::new();
        run.iter().enumerate().for_each(|(index, publish)| {
            by_channel.entry(&publish.channel).or_default().push(index)
        });
        let in_order = |indices: Vec<usize>| async move {
            let mut answers: Vec<(usize, Answer<_>)> = Vec::with_capacity(indices.len());
            for index in indices {
                // After a failure the rest must not overtake it, since its publisher will try again.
                let answer = match answers.last() {
                    Some((_, Err(error))) if error.is_internal() => Err(error.clone()),
                    _ => self.append(&run[index]).await,
                };
                answers.push((index, answer));
            }
            answers
        };
        let channels: Vec<_> = by_channel.into_values().map(in_order).collect();
        let mut answers = stream::iter(channels).buffer_unordered(CHANNELS_AT_ONCE).concat().await;
        answers.sort_unstable_by_key(|&(index, _)| index);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    async fn append(&self, publish: &Publish) -> Answer<Option<Position>> {
        let body = self.encode(publish)?;
        match self.bus.link().map_err(failed)? {
            Link::Redis(link) => within_time(self.redis.append(&link, publish, &body)).await,
            Link::Nats(link) => {
                on_stream(&link, self.jetstream.append(&link, publish, &body)).await
            }
        }
    }

    fn encode(&self, publish: &Publish) -> Answer<Vec<u8>> {
        let body = record::body(&Push::new(
            publish.channel.as_str(),
            PushBody::Pub(publish.content.publication.clone()),
        ));
        match self.bus.message_bytes_max().saturating_sub(record::OVERHEAD_BYTES) {
            limit if body.len() > limit => {
                Err(Error::bad_request().because(format!("the broker takes at most {limit} bytes")))
            }
            _ => Ok(body),
        }
    }
}

impl Engine for SharedEngine {
    fn reads_at_once(&self) -> bool {
        false
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        self.metrics.published.inc_by(batch.len() as u64);
        let is_plain = |publish: &Publish| {
            publish.retention.is_none() && publish.content.idempotency_key.is_empty()
        };
        let runs: Vec<_> = batch
            .chunk_by(|one, next| is_plain(one) == is_plain(next))
            .map(|run| (is_plain(&run[0]), run))
            .collect();
        Box::pin(async move {
            let mut answers = Vec::with_capacity(batch.len());
            for (plain, run) in runs {
                let start = answers.len();
                answers.extend(if plain {
                    self.publish_plain(run).await
                } else {
                    self.publish_stored(run).await
                });
                if let Some(error) = super::outage(&answers[start..]) {
                    answers.resize(batch.len(), Err(error));
                    break;
                }
            }
            answers
        })
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        Box::pin(async move {
            let (top, records) = match self.bus.link().map_err(failed)? {
                Link::Redis(link) => {
                    within_time(self.redis.read(&link, channel, retention, query)).await?
                }
                Link::Nats(link) => {
                    on_stream(&link, self.jetstream.read(&link, channel, retention, query)).await?
                }
            };
            let Some(records) = records else { return Ok(Page::withheld(top)) };
            let (mut publications, mut bytes) = (Vec::with_capacity(records.len()), 0);
            for record in &records {
                let publication = record::publication(record).map_err(failed)?;
                bytes += publication.footprint();
                if bytes > query.bytes_max {
                    return Ok(Page::withheld(top));
                }
                publications.push(publication);
            }
            if query.reverse {
                publications.reverse();
            }
            Ok(Page { publications, top, is_withheld: false })
        })
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        Box::pin(async move {
            match self.bus.link().map_err(failed)? {
                Link::Redis(link) => within_time(self.redis.empty(&link, channel)).await,
                Link::Nats(link) => on_stream(&link, self.jetstream.empty(&link, channel)).await,
            }
        })
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        self.local.add_presence(channel, info);
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        self.local.remove_presence(channel, client);
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        Box::pin(async move {
            let others = self
                .ask_others(json!({"method": "presence", "payload": {"channel": channel}}))
                .await?;
            let mut all = self.local.presence(channel).await?;
            all.presence.extend(others.into_iter().flat_map(|report| report.presence));
            Ok(all)
        })
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        let record = record::frame(Position::default(), &record::body(&Push::new(channel, visit)));
        if self.announcements.try_send(record).is_err() {
            self.metrics.announcements_dropped.inc();
        }
    }

    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        Box::pin(async move {
            let envelope = serde_json::to_vec(&control)
                .map_err(|error| Error::bad_request().because(error))?;
            let everywhere = [
                self.local.control(personal, control),
                Box::pin(async { self.peers.ask(envelope).await.map(drop).map_err(failed) }),
            ];
            join_all(everywhere).await.into_iter().collect()
        })
    }

    fn emulate(&self, request: Emulation) -> Pending<'_, Answer<()>> {
        self.tell_others(json!({"method": "emulate", "payload": request}))
    }

    fn tell_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.peers.tell(envelope.to_string().into()).await.map_err(failed) })
    }

    fn keep_revocation(&self, revocation: Revocation) -> Pending<'_, Answer<()>> {
        Box::pin(async move {
            within_time(self.revocations.save(self.bus.link().map_err(failed)?, &revocation)).await
        })
    }

    fn ask_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<Vec<Report>>> {
        Box::pin(async move { self.peers.ask(envelope.to_string().into()).await.map_err(failed) })
    }
}

async fn within_time<T>(work: impl Future<Output = Result<T>>) -> Answer<T> {
    tokio::time::timeout(SILENCE_MAX, work)
        .await
        .context("the broker does not answer")
        .flatten()
        .map_err(failed)
}

/// A failure may mean that the stream is gone, so the next call makes sure of it again.
async fn on_stream<T>(link: &NatsLink, work: impl Future<Output = Result<T>>) -> Answer<T> {
    let answer = within_time(work).await;
    // Whoever holds the lock is doing just that.
    if let (Err(_), Ok(mut stream)) = (&answer, link.stream.try_lock()) {
        *stream = None;
    }
    answer
}

fn failed(error: anyhow::Error) -> Error {
    let cause = format!("{error:#}");
    throttled!(warn, ?cause, "the engine failed");
    Error::internal().because(cause)
}

const CHANNELS_AT_ONCE: usize = 256;
/// Joins and leaves that may wait for the broker. More are dropped, and counted.
const ANNOUNCEMENTS_MAX: usize = 64 * 1024;
const LOADING_MAX: Duration = Duration::from_secs(30);
