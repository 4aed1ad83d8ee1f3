//! Revocations on JetStream: a stream of their own, with a subject for each day on which some run
//! out, so that a past day is dropped without being read.

use std::time::Duration;

use anyhow::{Result, bail};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use futures_util::TryStreamExt;

use super::store::JetStreamStore;

impl JetStreamStore {
    pub(super) async fn write_revocation(&self, until: u64, encoded: Vec<u8>) -> Result<()> {
        self.known().await?;
        let subject = self.streams.subject("revocations", &(until / DAY_SECONDS).to_string());
        self.jetstream.publish(subject, encoded.into()).await?.await?;
        Ok(())
    }

    pub(super) async fn read_revocations(&self, now: u64) -> Result<Vec<Vec<u8>>> {
        let (stream, today) = (&self.known().await?.revocations, now / DAY_SECONDS);
        let subjects: Vec<_> = stream
            .info_with_subjects(self.streams.subject("revocations", "*"))
            .await?
            .try_collect()
            .await?;
        if subjects.is_empty() {
            return Ok(Vec::new());
        }
        for (subject, _) in subjects {
            let day = subject.rsplit('.').next().and_then(|day| day.parse::<u64>().ok());
            if day.is_some_and(|day| day < today) {
                stream.purge().filter(subject).await?;
            }
        }

        let reader = pull::Config {
            ack_policy: AckPolicy::None,
            inactive_threshold: READER_LIFETIME,
            ..Default::default()
        };
        let reader = stream.create_consumer(reader).await?;
        let mut records = Vec::new();
        if reader.cached_info().num_pending > 0 {
            let mut messages = reader.messages().await?;
            while let Some(message) = messages.try_next().await? {
                records.push(message.payload.to_vec());
                if message.info().map_err(anyhow::Error::from_boxed)?.pending == 0 {
                    return Ok(records);
                }
            }
            bail!("the revocations end too soon");
        }
        Ok(records)
    }
}

const DAY_SECONDS: u64 = 24 * 60 * 60;
const READER_LIFETIME: Duration = Duration::from_secs(10);
