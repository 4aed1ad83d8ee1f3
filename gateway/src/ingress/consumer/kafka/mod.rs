//! Kafka topics, read as a member of a consumer group.
//!
//! The group gives each partition to one node. An offset is committed only once its record, and
//! every record before it, has been carried out.

mod client;
mod headers;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use client::{Loss, Member};
use doorbell_core::Command;
use doorbell_core::options::Options;
use futures_util::future::poll_immediate;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message as _};
use tokio::time::{sleep, timeout};

use super::format::Format;
use super::intake::{Intake, Message};
use super::options::Kafka;
use super::unacknowledged::Unacknowledged;
use super::{POLL_INTERVAL, RECONNECT_DELAY, Reader};

struct Topics {
    config: Kafka,
    settings: ClientConfig,
    format: Format,
    /// Each member holds a clone until it has left.
    token: Arc<()>,
}

/// A topic and a partition of it, and an offset there.
type Place = ((String, i32), i64);

pub fn reader(config: &Kafka) -> Result<Box<dyn Reader>> {
    let data = config.publication_data_mode.clone().into();
    let format = Format::new("kafka", &config.method_header, data, &config.mapping)?;
    Ok(Box::new(Topics {
        settings: client::settings(config)?,
        config: config.clone(),
        format,
        token: Arc::default(),
    }))
}

#[async_trait]
impl Reader for Topics {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        loop {
            let (topics, token) = (&self.config.topics, self.token.clone());
            let member = Member::join(&self.settings, topics, &intake.consumer, token).await?;
            let losses = self.follow(&member, intake).await?;
            intake.report_gap(&losses[0].cause).await?;
            member.start_over(losses).await?;
        }
    }

    fn is_leaving(&self) -> bool {
        Arc::strong_count(&self.token) > 1
    }
}

impl Topics {
    /// Reads until records turn out to be lost.
    async fn follow(&self, member: &Member, intake: &mut Intake) -> Result<Vec<Loss>> {
        let mut unacknowledged = Unacknowledged::<Place>::new();
        let mut quiet_until = Instant::now();
        loop {
            let done = unacknowledged.take_done_in_order(intake.coalescer());
            for ((topic, partition), offset) in done.into_iter().collect::<HashMap<_, _>>() {
                // It fails if the partition has gone to another node, which reads these again.
                let _ = member.store_offset(&topic, partition, offset);
            }
            if unacknowledged.is_full() {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            let (places, messages) = self.receive(member, intake, &mut quiet_until).await?;
            let losses = member.context().take_losses();
            if !losses.is_empty() {
                return Ok(losses);
            }
            // This moves the offset past Kafka's transaction markers. If the group's offset stayed
            // at a marker, the marker's deletion would look like a loss.
            if messages.is_empty() && unacknowledged.messages().next().is_none() {
                let _ = member.position().and_then(|all| member.store_offsets(&all));
            }
            let done = intake.deliver_all(&messages).await?;
            places.into_iter().zip(done).for_each(|(at, watches)| unacknowledged.push(at, watches));
        }
    }

    /// Waits a while for a record, and takes those that have been fetched with it. Errors before
    /// `quiet_until` are not reported.
    async fn receive(
        &self,
        member: &Member,
        intake: &Intake,
        quiet_until: &mut Instant,
    ) -> Result<(Vec<Place>, Vec<Message>)> {
        let (mut places, mut messages, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = timeout(POLL_INTERVAL, member.recv()).await.ok();
        while let Some(received) = next {
            match received {
                Ok(record) => {
                    places.push(((record.topic().into(), record.partition()), record.offset()));
                    messages.push(self.message(&record, &intake.options()));
                    bytes += record.payload_len();
                }
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => {
                    bail!(member.context().explain(&error))
                }
                // The library connects again by itself, many times a second.
                Err(_) if Instant::now() < *quiet_until => break,
                Err(error) => {
                    *quiet_until = Instant::now() + RECONNECT_DELAY;
                    intake.count_failure(&member.context().explain(&error));
                    break;
                }
            }
            if messages.len() >= self.config.max_poll_records || bytes >= BATCH_BYTES {
                break;
            }
            next = poll_immediate(member.recv()).await;
        }
        // Where records never run out, nothing else here would let other tasks run.
        tokio::task::yield_now().await;
        Ok((places, messages))
    }

    fn message(&self, record: &BorrowedMessage, options: &Options) -> Message {
        // A topic that is made anew counts from zero again, so the time is part of the id.
        let time = record.timestamp().to_millis().unwrap_or_default();
        let id = format!("{}/{}/{}/{time}", record.topic(), record.partition(), record.offset());
        let tag_prefix = &self.config.publication_data_mode.tags_header_prefix;
        let parse = |body: &[u8]| {
            if body.len() > options.limits.request_body_size {
                return vec![Command::invalid("the record is over limits.request_body_size")];
            }
            let fields = headers::read(record, tag_prefix);
            self.format.parse(&fields, Bytes::copy_from_slice(body), options)
        };
        // A record with no value is a tombstone, which only tells Kafka to compact its key.
        Message { id, commands: record.payload().map(parse).unwrap_or_default() }
    }
}

/// A batch ends with the record that takes it to this size.
const BATCH_BYTES: usize = 4 << 20;
