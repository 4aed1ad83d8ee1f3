//! Revocations as the broker keeps them, each a `Revocation` in Protobuf.
//!
//! Redis has a sorted set, scored by when each runs out. NATS has a stream of their own, with a
//! subject for each day on which some run out, so that a past day is dropped without being read.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream;
use futures_util::TryStreamExt;
use prost::Message;
use redis::Script;

use crate::bus::{Link, NatsLink};
use crate::protocol::api::Revocation;

pub struct Store {
    /// The key, or the start of the subjects.
    pub name: String,
    pub replicas: usize,
}

impl Store {
    pub async fn save(&self, link: Link, revocation: &Revocation) -> Result<()> {
        let record = revocation.encode_to_vec();
        match link {
            Link::Redis(link) => {
                let mut call = SAVE.key(&self.name);
                link.invoke::<()>(call.arg(revocation.until).arg(record).arg(revocation.at))
                    .await?;
            }
            Link::Nats(link) => {
                let subject = self.subject(revocation.until / DAY_SECONDS);
                self.open(&link).await?;
                link.jetstream.publish(subject, record.into()).await?.await?;
            }
        }
        Ok(())
    }

    /// Those that have not run out by `now`.
    pub async fn load(&self, link: Link, now: u64) -> Result<Vec<Revocation>> {
        let records = match link {
            Link::Redis(link) => link.invoke(LOAD.key(&self.name).arg(now)).await?,
            Link::Nats(link) => self.read_stream(&link, now / DAY_SECONDS).await?,
        };
        let decoded = records.iter().map(|record| Revocation::decode(&record[..]));
        let mut kept = decoded.collect::<Result<Vec<_>, _>>()?;
        kept.retain(|revocation| now < revocation.until);
        Ok(kept)
    }

    async fn read_stream(&self, link: &NatsLink, today: u64) -> Result<Vec<Vec<u8>>> {
        let stream = self.open(link).await?;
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

    async fn open(&self, link: &NatsLink) -> Result<stream::Stream> {
        let config = stream::Config {
            name: self.name.to_uppercase().replace('.', "_"),
            subjects: vec![self.subject("*")],
            max_age: Duration::from_secs(Revocation::SECONDS_MAX),
            num_replicas: self.replicas,
            ..stream::Config::default()
        };
        let stream = link.jetstream.get_or_create_stream(config).await;
        stream.context("cannot set up the JetStream stream of revocations")
    }
}

static SAVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
         return redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[3])",
    )
});
static LOAD: LazyLock<Script> =
    LazyLock::new(|| Script::new("return redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], '+inf')"));

const DAY_SECONDS: u64 = 24 * 60 * 60;
const READER_LIFETIME: Duration = Duration::from_secs(10);
