//! History in Redis: for each channel a hash with its position, and a list of its records.
//!
//! A list takes a fraction of a stream's memory for the few events that most channels have. One
//! script stores an event and publishes it, so every node hears offsets in order.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use redis::Script;

use super::{Names, record};
use crate::bus::{RedisLink, SILENCE_MAX};
use crate::engine::{IDEMPOTENCY_TTL, Publish, Query, Retention};
use crate::protocol::Position;

pub struct Store {
    names: Names,
    append: Script,
    read: Script,
    empty: Script,
}

impl Store {
    pub fn new(names: Names) -> Self {
        let script =
            |rest: &str| Script::new(&[include_str!("scripts/position.lua"), rest].concat());
        Self {
            names,
            append: script(include_str!("scripts/append.lua")),
            read: script(include_str!("scripts/read.lua")),
            empty: Script::new("return redis.call('DEL', KEYS[1])"),
        }
    }

    pub async fn append(
        &self,
        redis: &RedisLink,
        publish: &Publish,
        body: &[u8],
    ) -> Result<Option<Position>> {
        let Publish { channel, content, retention } = publish;
        let (version, seed) = (content.publication.version, fastrand::u64(..));
        let (key, receipt_ttl) = match content.idempotency_key.as_str() {
            "" if redis.may_repeat() => (&*format!("{seed:x}"), SILENCE_MAX * 2),
            "" => ("", Duration::ZERO),
            key => (key, IDEMPOTENCY_TTL),
        };
        let retention = retention.unwrap_or_default();
        let mut call = self.append.prepare_invoke();
        call.key(self.key("position", channel)).key(self.key("events", channel));
        // The length keeps one pair of channel and key from reading as another.
        call.key(self.key(&format!("receipt.{}", channel.len()), channel) + key);
        call.arg(redis.channel(&self.names.events)).arg(body).arg(retention.size);
        call.arg(milliseconds(retention.ttl)).arg(milliseconds(retention.meta_ttl)).arg(seed);
        call.arg(milliseconds(receipt_ttl));
        call.arg(if version == 0 { String::new() } else { format!("{version:020}") })
            .arg(&content.version_epoch);
        let (position, _) = record::split(&redis.invoke::<Vec<u8>>(&call).await?.into())?;
        Ok((position.epoch != 0).then_some(position))
    }

    /// The top, and the newest records, as far back as `query` may need.
    pub async fn read(
        &self,
        redis: &RedisLink,
        channel: &str,
        retention: Retention,
        query: Query,
    ) -> Result<(Position, Option<Vec<Bytes>>)> {
        let mut call = self.read.prepare_invoke();
        call.key(self.key("position", channel)).key(self.key("events", channel));
        call.arg(milliseconds(retention.meta_ttl)).arg(fastrand::u64(..));
        call.arg(query.since.map(|since| since.to_string()).unwrap_or_default());
        call.arg(query.limit.min(retention.size)).arg(query.reverse);
        call.arg(retention.size).arg(query.bytes_max);
        let (head, records): (Vec<u8>, Option<Vec<Vec<u8>>>) = redis.invoke(&call).await?;
        let records = records.map(|records| records.into_iter().map(Into::into).collect());
        Ok((record::split(&head.into())?.0, records))
    }

    pub async fn empty(&self, redis: &RedisLink, channel: &str) -> Result<()> {
        redis.invoke(&self.empty.key(self.key("events", channel))).await
    }

    /// The braces put a channel's keys in one slot of a cluster. The letter keeps them from being
    /// empty, and so from being ignored, when a name begins with a brace.
    fn key(&self, kind: &str, channel: &str) -> String {
        format!("{}.{kind}{{c{channel}}}", self.names.root)
    }
}

fn milliseconds(span: Duration) -> u64 {
    span.as_millis() as u64
}
