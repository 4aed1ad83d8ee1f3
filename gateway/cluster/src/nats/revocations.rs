//! Revocations on JetStream: a stream of their own, with a subject for each day on which some run
//! out, so that a past day is dropped without being read.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{Context, stream};
use doorbell_core::Revocation;
use futures_util::TryStreamExt;

pub struct Revocations {
    /// The start of the subjects.
    pub name: String,
    pub replicas: usize,
}

impl Revocations {
    pub async fn add(&self, jetstream: &Context, until: u64, encoded: Vec<u8>) -> Result<()> {
        self.open(jetstream).await?;
        jetstream.publish(self.subject(until / DAY_SECONDS), encoded.into()).await?.await?;
        Ok(())
    }

    pub async fn read(&self, jetstream: &Context, now: u64) -> Result<Vec<Vec<u8>>> {
        let (stream, today) = (self.open(jetstream).await?, now / DAY_SECONDS);
        let subjects: Vec<_> =
            stream.info_with_subjects(self.subject("*")).await?.try_collect().await?;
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

    fn subject(&self, day: impl Display) -> String {
        format!("{}.{day}", self.name)
    }

    async fn open(&self, jetstream: &Context) -> Result<stream::Stream> {
        let config = stream::Config {
            name: self.name.to_uppercase().replace('.', "_"),
            subjects: vec![self.subject("*")],
            max_age: Duration::from_secs(Revocation::SECONDS_MAX),
            num_replicas: self.replicas,
            ..stream::Config::default()
        };
        let stream = jetstream.get_or_create_stream(config).await;
        stream.context("cannot set up the JetStream stream of revocations")
    }
}

const DAY_SECONDS: u64 = 24 * 60 * 60;
const READER_LIFETIME: Duration = Duration::from_secs(10);
