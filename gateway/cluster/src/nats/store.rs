//! History on JetStream: one stream, with a subject for each channel and no consumer at all.
//!
//! A record is written only if the subject's last message is still the one that its offset was
//! counted from, so nodes that race for an offset cannot both get it. The stream then repeats the
//! record to all nodes, in that order.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::PublishError;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::stream::Stream;
use async_nats::{Client, HeaderMap, header, jetstream};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::{Position, Publish, Query, Retention, Revocation};

use tokio::time::sleep;

use super::chain::Last;
use super::streams::{Streams, ensure, fingerprint, found};
use crate::broker::{Appended, Records, Store};
use crate::cached::Cached;
use crate::record;

pub struct JetStreamStore {
    pub(super) client: Client,
    pub(super) jetstream: jetstream::Context,
    pub(super) streams: Arc<Streams>,
    known: Cached<Known>,
}

/// The streams, while they are known to be there.
pub struct Known {
    pub histories: Stream,
    pub keys: Stream,
    pub revocations: Stream,
    /// The number of the latest renewal of all epochs, or zero.
    pub renewal: u32,
}

#[async_trait]
impl Store for JetStreamStore {
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Appended> {
        let Publish { channel, content, retention, .. } = publish;
        let (known, subject) = (&self.known().await?, self.streams.subject_of(channel));
        let key = Some(&content.idempotency_key).filter(|key| !key.is_empty());
        let key = key.map(|key| fingerprint(&format!("{subject} {key}")));
        let Some(retention) = retention else {
            return self.send_once(known, key.unwrap_or_default(), body).await;
        };

        let version = (content.publication.version, fingerprint(&content.version_epoch));
        let _turn = self.streams.turn(&subject).await;
        loop {
            let last = self.last(known, &subject).await?;
            let comparable = content.version_epoch.is_empty() || version.1 == last.version.1;
            if comparable && (1..=last.version.0).contains(&version.0) {
                return Ok(Appended { position: Some(last.position), sent: None });
            }
            let position = Position { offset: last.position.offset + 1, ..last.position };
            let version = if version.0 == 0 { &last.version } else { &version };
            let mut headers = last.headers_of_next(version, Some(retention.ttl));
            key.iter().for_each(|key| headers.insert(header::NATS_MESSAGE_ID, key.as_str()));
            let record = record::frame(position, body);
            match self.write(&subject, headers, record.clone()).await? {
                None => continue,
                Some(receipt) if !receipt.duplicate => {
                    return Ok(Appended { position: Some(position), sent: Some(record) });
                }
                Some(receipt) => {
                    // If the first has left the history, the top is the best that can be said.
                    let first = found(known.histories.get_raw_message(receipt.sequence).await)?;
                    let first = first.map(|first| record::split(&first.payload)).transpose()?;
                    let position = first.map_or(last.position, |(position, _)| position);
                    return Ok(Appended {
                        position: (position.epoch != 0).then_some(position),
                        sent: None,
                    });
                }
            }
        }
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Records> {
        let (known, subject) = (&self.known().await?, self.streams.subject_of(channel));
        loop {
            let last = self.last(known, &subject).await?;
            // An epoch is given out only once it is stored, so that the first event has it too.
            if last.message.is_some() || self.mark(&subject, &last, last.position, None).await? {
                return Ok((last.position, self.replay(&subject, &last, retention, query).await?));
            }
        }
    }

    async fn clear(&self, channel: &str) -> Result<()> {
        let (known, subject) = (&self.known().await?, self.streams.subject_of(channel));
        loop {
            let last = self.last(known, &subject).await?;
            if last.message.is_none() || self.mark(&subject, &last, last.position, None).await? {
                return Ok(());
            }
        }
    }

    async fn renew_epoch(&self, channel: &str, retention: Retention) -> Result<()> {
        let (known, subject) = (&self.known().await?, self.streams.subject_of(channel));
        loop {
            let last = self.last(known, &subject).await?;
            let position = Position { epoch: Position::new_epoch(), ..last.position };
            if self.mark(&subject, &last, position, Some(retention.ttl)).await? {
                return Ok(());
            }
        }
    }

    async fn renew_all_epochs(&self) -> Result<()> {
        let mark = record::frame(Position { offset: 0, epoch: Position::new_epoch() }, &[]);
        self.jetstream.publish(self.streams.subject("history", RENEWALS), mark).await?.await?;
        Ok(())
    }

    async fn add_revocation(&self, revocation: &Revocation, encoded: Vec<u8>) -> Result<()> {
        self.write_revocation(revocation.until, encoded).await
    }

    async fn revocations(&self, now: u64) -> Result<Vec<Vec<u8>>> {
        self.read_revocations(now).await
    }

    fn forget_cached(&self) {
        self.streams.progress.lock().doubt();
        self.known.forget();
    }
}

impl JetStreamStore {
    pub async fn open(client: Client, streams: Arc<Streams>) -> Result<Self> {
        // 2.11 brought the reading of many messages at once. Before 2.12, a replicated stream
        // remembered the idempotency key of a write that it had refused.
        let (minor, what) = match streams.histories.num_replicas {
            1 => (11, "the NATS engine"),
            _ => (12, "engine.nats.replicas above 1"),
        };
        let version = client.server_info().version;
        ensure!(
            client.is_server_compatible(2, minor, 0),
            "{what} needs NATS 2.{minor} or later, and the server is {version}"
        );

        // NATS says that a subject is denied only once something is sent to it. No stream takes these.
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_EXPECTED_STREAM, "none");
        let stored = ["history", "keys", "revocations"].map(|kind| streams.subject(kind, "test"));
        let read = ["DIRECT.GET", "STREAM.MSG.GET"]
            .map(|it| format!("$JS.API.{it}.{}", streams.histories.name));
        for subject in stored.into_iter().chain(read) {
            client.publish_with_headers(subject, headers.clone(), Bytes::new()).await?;
        }
        streams.progress.lock().connect();
        Ok(Self {
            jetstream: jetstream::new(client.clone()),
            client,
            streams,
            known: Cached::default(),
        })
    }

    /// Returns the streams, and creates any that are missing. They are checked again on each
    /// connection and after each failure, since a broker may come back with less than it had.
    pub(super) async fn known(&self) -> Result<Arc<Known>> {
        let load = async {
            let histories = ensure(&self.jetstream, &self.streams.histories).await?;
            let keys = ensure(&self.jetstream, &self.streams.keys).await?;
            let revocations = ensure(&self.jetstream, &self.streams.revocations).await?;
            self.renew_if_rolled_back(&histories).await?;
            Ok(Known { renewal: self.renewal(&histories).await?, histories, keys, revocations })
        };
        self.known.get(load).await
    }

    /// The number of the latest renewal of all epochs, or zero.
    pub(super) async fn renewal(&self, histories: &Stream) -> Result<u32> {
        let subject = self.streams.subject("history", RENEWALS);
        let mark = found(histories.get_last_raw_message_by_subject(&subject).await)?;
        mark.map_or(Ok(0), |mark| Ok(record::split(&mark.payload)?.0.epoch))
    }

    /// Writes a mark after `last`, and returns whether that was still the last. With a `ttl`, the
    /// history's events stay.
    pub(super) async fn mark(
        &self,
        subject: &str,
        last: &Last,
        position: Position,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        let (headers, mark) =
            (last.headers_of_next(&last.version, ttl), record::frame(position, &[]));
        Ok(self.write(subject, headers, mark).await?.is_some())
    }

    /// `None` means that another writer got there first.
    pub(super) async fn write(
        &self,
        subject: &str,
        headers: HeaderMap,
        record: Bytes,
    ) -> Result<Option<PublishAck>> {
        match self.jetstream.publish_with_headers(subject.to_owned(), headers, record).await?.await
        {
            Err(error) => match code_of(&error) {
                Some(ErrorCode::STREAM_WRONG_LAST_SEQUENCE) => Ok(None),
                // A replicated stream gives these while the other write is still being agreed on.
                Some(
                    ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT
                    | ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT,
                ) => {
                    sleep(CONFLICT_WAIT).await;
                    Ok(None)
                }
                _ => Err(error.into()),
            },
            Ok(receipt) => Ok(Some(receipt)),
        }
    }

    /// Sends an event that is not to be kept, unless its key is known. Only the key is stored, and
    /// only after the event is sent. So a failure or a race may send it twice, and the event carries
    /// its key for each node to drop the second.
    async fn send_once(&self, known: &Known, key: String, body: &[u8]) -> Result<Appended> {
        let subject = self.streams.subject("keys", &key);
        if found(known.keys.get_last_raw_message_by_subject(&subject).await)?.is_some() {
            return Ok(Appended::default());
        }
        let record = record::frame(Position::default(), body);
        self.client.publish(self.streams.subject("events", "plain"), record.clone()).await?;
        self.jetstream.publish(subject, Bytes::new()).await?.await?;
        Ok(Appended { position: None, sent: Some(record) })
    }

    async fn last(&self, known: &Known, subject: &str) -> Result<Last> {
        Last::new(
            found(known.histories.get_last_raw_message_by_subject(subject).await)?,
            known.renewal,
        )
    }
}

fn code_of(error: &PublishError) -> Option<ErrorCode> {
    Some(error.source()?.downcast_ref::<jetstream::Error>()?.error_code())
}

/// The last word of the subject whose marks each renew all epochs.
pub const RENEWALS: &str = "renewals";
const CONFLICT_WAIT: Duration = Duration::from_millis(1);
