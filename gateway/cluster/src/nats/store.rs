//! History on JetStream: one stream, with a subject for each channel and no consumer at all.
//!
//! A record is written only if the subject's last message is still the one that its offset was
//! counted from, so nodes that race for an offset cannot both get it. The stream then repeats the
//! record to all nodes, in that order.

use std::collections::VecDeque;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::PublishError;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::stream::{
    self, RawMessageError, RawMessageErrorKind, Republish, Stream,
};
use async_nats::{Client, HeaderMap, header, jetstream};
use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use doorbell_core::options::Options;
use doorbell_core::{Position, Publish, Query, Retention, Revocation, clock};
use tokio::sync::Mutex;

use super::revocations::Revocations;
use crate::broker::{Records, Store};
use crate::log::IDEMPOTENCY_TTL;
use crate::record;

pub struct JetStreamStore {
    client: Client,
    jetstream: jetstream::Context,
    streams: Arc<Streams>,
    /// The stream of histories, while it is known to be there.
    known: Mutex<Option<Arc<Stream>>>,
}

/// What an engine's streams are to be like.
pub struct Streams {
    root: String,
    config: stream::Config,
    revocations: Revocations,
    /// This node's writers of a channel take turns, since of any that race only one succeeds.
    turns: Box<[Mutex<()>]>,
    hasher: RandomState,
}

/// A subject's last message, or what stands for it in a channel that has none.
#[derive(Default)]
struct Last {
    sequence: u64,
    position: Position,
    version: Version,
    message: Option<StreamMessage>,
}

/// A publication's version, and the digest of its version epoch.
type Version = (u64, String);

impl Streams {
    pub fn new(root: &str, replicas: usize, options: &Options) -> Self {
        // A stream has one set of limits, so it keeps what the most generous namespace does, and
        // reading applies each channel's own.
        let retentions = || options.channel.all().filter_map(|it| options.retention(it));
        let config = stream::Config {
            name: root.to_uppercase().replace('.', "_"),
            subjects: vec![format!("{root}.history.>")],
            republish: Some(Republish {
                source: format!("{root}.history.>"),
                destination: format!("{root}.events.>"),
                headers_only: false,
            }),
            max_messages_per_subject: retentions().map(|kept| kept.size as i64).max().unwrap_or(1),
            max_age: retentions().map(|kept| kept.meta_ttl).fold(IDEMPOTENCY_TTL, Duration::max),
            duplicate_window: IDEMPOTENCY_TTL,
            allow_rollup: true,
            num_replicas: replicas,
            ..stream::Config::default()
        };
        let turns = (0..TURNS).map(|_| Mutex::default()).collect();
        let revocations = Revocations { name: format!("{root}.revocations"), replicas };
        Self { root: root.into(), config, revocations, turns, hasher: RandomState::new() }
    }
}

#[async_trait]
impl Store for JetStreamStore {
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Option<Position>> {
        let Publish { channel, content, retention } = publish;
        let Streams { root, turns, hasher, .. } = &*self.streams;
        let (stream, subject) = (&self.stream().await?, self.subject(channel));
        let mut headers = HeaderMap::new();
        if !content.idempotency_key.is_empty() {
            let id = fingerprint(&format!("{subject} {}", content.idempotency_key));
            headers.insert(header::NATS_MESSAGE_ID, id);
        }
        let Some(retention) = retention else {
            // It passes through the stream only to have its key remembered.
            let record = record::frame(Position::default(), body);
            let subject = format!("{root}.history.unstored");
            self.jetstream.publish_with_headers(subject, headers, record).await?.await?;
            return Ok(None);
        };

        let version = (content.publication.version, fingerprint(&content.version_epoch));
        let _turn = turns[hasher.hash_one(channel) as usize % TURNS].lock().await;
        loop {
            let last = self.last(stream, &subject).await?;
            let comparable = content.version_epoch.is_empty() || version.1 == last.version.1;
            if comparable && (1..=last.version.0).contains(&version.0) {
                return Ok(Some(last.position));
            }
            let position = Position { offset: last.position.offset + 1, ..last.position };
            let version = if version.0 == 0 { &last.version } else { &version };
            let mut headers = headers.clone();
            // Events that have expired are left out of the chain, or this one would revive them.
            if last.message.as_ref().is_some_and(|last| is_fresh(last, retention.ttl)) {
                headers.insert(PREVIOUS, last.sequence.to_string());
            }
            let record = record::frame(position, body);
            match self.write(&subject, last.sequence, version, headers, record).await? {
                None => continue,
                Some(receipt) if !receipt.duplicate => return Ok(Some(position)),
                Some(receipt) => {
                    let first = found(stream.get_raw_message(receipt.sequence).await)?;
                    // If the first has left the history, the top is the best that can be said.
                    let Some(first) = first else { return Ok(Some(last.position)) };
                    let (position, _) = record::split(&first.payload)?;
                    return Ok((position.epoch != 0).then_some(position));
                }
            }
        }
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Records> {
        let stream = &self.stream().await?;
        let Last { position: top, message, .. } = self.last(stream, &self.subject(channel)).await?;
        let kept = retention.size.min(top.offset as usize);
        let wanted = query.select(kept, top.offset);

        // Each event names the one before it, so the walk goes back from the newest. It may end
        // early, at an event that is gone. So a forward reading keeps the oldest that it has met.
        let (mut records, mut bytes, mut index) = (VecDeque::<Bytes>::new(), 0, kept);
        let mut left_out = None;
        let mut next = message.filter(|last| !wanted.is_empty() && is_fresh(last, retention.ttl));
        while let Some(message) = next.take() {
            // A record with no message marks where the history was emptied.
            if record::split(&message.payload)?.1.is_empty() {
                break;
            }
            index -= 1;
            if !query.reverse || index < wanted.end {
                bytes += message.payload.len();
                records.push_front(message.payload.clone());
            }
            while records.len() > query.limit || bytes > query.bytes_max {
                if records.len() <= query.limit {
                    if index + records.len() <= wanted.end {
                        return Ok((top, None));
                    }
                    left_out = Some(index + records.len() - 1);
                }
                bytes -= records.pop_back().map_or(0, |record| record.len());
            }
            if let Some(previous) = header_of(&message, PREVIOUS).and_then(|text| text.parse().ok())
                && index > wanted.start
            {
                next = found(stream.get_raw_message(previous).await)?;
            }
        }
        let is_whole = left_out.is_none_or(|left_out| left_out - index >= query.limit);
        Ok((top, is_whole.then(|| records.into())))
    }

    async fn clear(&self, channel: &str) -> Result<()> {
        let (stream, subject) = (&self.stream().await?, self.subject(channel));
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Rollup", "sub");
        loop {
            let last = self.last(stream, &subject).await?;
            let mark = record::frame(last.position, &[]);
            let writing = self.write(&subject, last.sequence, &last.version, headers.clone(), mark);
            if last.sequence == 0 || writing.await?.is_some() {
                return Ok(());
            }
        }
    }

    async fn add_revocation(&self, revocation: &Revocation, encoded: Vec<u8>) -> Result<()> {
        self.streams.revocations.add(&self.jetstream, revocation.until, encoded).await
    }

    async fn revocations(&self, now: u64) -> Result<Vec<Vec<u8>>> {
        self.streams.revocations.read(&self.jetstream, now).await
    }

    /// The stream may be gone, so the next call makes sure of it again.
    fn handle_failure(&self) {
        // Whoever holds the lock is doing just that.
        self.known.try_lock().into_iter().for_each(|mut known| *known = None);
    }
}

impl JetStreamStore {
    pub fn new(client: Client, streams: Arc<Streams>) -> Self {
        Self { jetstream: jetstream::new(client.clone()), client, streams, known: Mutex::default() }
    }

    /// Made or updated once for each connection, since a broker may have come back without it.
    async fn stream(&self) -> Result<Arc<Stream>> {
        let (config, mut known) = (&self.streams.config, self.known.lock().await);
        if let Some(stream) = &*known {
            return Ok(stream.clone());
        }
        // Older servers can let two writes after the same message into a replicated stream.
        ensure!(
            config.num_replicas == 1 || self.client.is_server_compatible(2, 11, 0),
            "engine.nats.replicas above 1 needs NATS 2.11 or later"
        );
        let made = self.jetstream.create_or_update_stream(config.clone()).await;
        made.with_context(|| format!("cannot set up the JetStream stream {}", config.name))?;
        let stream = self.jetstream.get_stream(&config.name).await?;
        Ok(known.insert(stream.into()).clone())
    }

    async fn last(&self, stream: &Stream, subject: &str) -> Result<Last> {
        let Some(message) = found(stream.get_last_raw_message_by_subject(subject).await)? else {
            return Ok(Last { position: self.origin(stream), ..Last::default() });
        };
        let version = header_of(&message, VERSION).and_then(|text| text.split_once(' '));
        let version = version.and_then(|(it, epoch)| Some((it.parse().ok()?, epoch.to_owned())));
        let (sequence, position) = (message.sequence, record::split(&message.payload)?.0);
        Ok(Last {
            sequence,
            position,
            version: version.unwrap_or_default(),
            message: Some(message),
        })
    }

    /// Where a channel with no message stands. Its epoch changes with the stream, and twice within
    /// the stream's `max_age`, so that a channel whose messages have all aged out gets a new one.
    fn origin(&self, stream: &Stream) -> Position {
        let era = clock::unix_seconds() / (self.streams.config.max_age.as_secs() / 2);
        let created_ms = stream.cached_info().created.unix_timestamp_nanos() / 1_000_000;
        let hash = digest(&SHA256, format!("{created_ms} {era}").as_bytes());
        let epoch = u32::from_be_bytes(hash.as_ref().as_chunks().0[0]);
        Position { offset: 0, epoch: epoch.max(1) }
    }

    /// A digest, so that no user's text is in a subject.
    fn subject(&self, channel: &str) -> String {
        format!("{}.history.{}", self.streams.root, fingerprint(channel))
    }

    /// Writes after the message `previous`. `None` means that another writer got there first.
    async fn write(
        &self,
        subject: &str,
        previous: u64,
        version: &Version,
        mut headers: HeaderMap,
        record: Bytes,
    ) -> Result<Option<PublishAck>> {
        headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, previous.to_string());
        if version.0 > 0 {
            headers.insert(VERSION, format!("{} {}", version.0, version.1));
        }
        match self.jetstream.publish_with_headers(subject.to_owned(), headers, record).await?.await
        {
            Err(error) if is_conflict(&error) => Ok(None),
            result => Ok(Some(result?)),
        }
    }
}

/// A replicated stream gives the second code while the other write is still being agreed on.
fn is_conflict(error: &PublishError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    cause.is_some_and(|cause| {
        [ErrorCode::STREAM_WRONG_LAST_SEQUENCE, ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT]
            .contains(&cause.error_code())
    })
}

fn found(result: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
    match result {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => Ok(Some(result?)),
    }
}

fn is_fresh(message: &StreamMessage, ttl: Duration) -> bool {
    SystemTime::from(message.time).elapsed().unwrap_or_default() < ttl
}

fn header_of<'a>(message: &'a StreamMessage, name: &'static str) -> Option<&'a str> {
    message.headers.get(name).map(|value| value.as_str())
}

fn fingerprint(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..18])
}

/// The stream's sequence number of the channel's message before this one, if it was still kept.
const PREVIOUS: &str = "Doorbell-Previous";
const VERSION: &str = "Doorbell-Version";
/// Enough that channels which are written at the same time seldom share one.
const TURNS: usize = 4096;
