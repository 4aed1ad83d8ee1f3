//! History in Redis: for each channel a hash with its position, and a list of its records.
//!
//! A list takes a fraction of a stream's memory for the few events that most channels have. One
//! script stores an event and publishes it, so every node hears offsets in order.
//!
//! Revocations are in a sorted set, scored by when each runs out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use doorbell_core::{Publish, Query, Retention, Revocation};
use redis::{Cmd, Script, ScriptInvocation};

use super::Commands;
use crate::broker::{Appended, Records, Store};
use crate::cached::Cached;
use crate::link::SILENCE_MAX;
use crate::log::IDEMPOTENCY_TTL;
use crate::record;

pub struct RedisStore {
    redis: Arc<Commands>,
    root: String,
    /// The pub/sub channel of the events.
    events: String,
    append: Script,
    read: Script,
    renew: Script,
    /// It goes into every epoch. A script cannot read it, since in a cluster it is in another slot.
    generation: Cached<String>,
}

impl RedisStore {
    pub fn new(redis: Arc<Commands>, root: String, events: &str) -> Self {
        let scripts = [
            include_str!("scripts/append.lua"),
            include_str!("scripts/read.lua"),
            include_str!("scripts/renew.lua"),
        ];
        let [append, read, renew] =
            scripts.map(|rest| Script::new(&[include_str!("scripts/position.lua"), rest].concat()));
        Self {
            redis,
            root,
            events: events.into(),
            append,
            read,
            renew,
            generation: Cached::default(),
        }
    }

    async fn generation(&self) -> Result<Arc<String>> {
        let read = async {
            let generation: Option<String> =
                self.redis.query(&Cmd::get(self.generation_key())).await?;
            Ok(generation.unwrap_or_default())
        };
        self.generation.get(read).await
    }

    /// Puts the generation back if Redis has lost it, and notices if it has changed.
    pub async fn check_generation(&self) -> Result<()> {
        let (known, key) = (self.generation().await?, self.generation_key());
        let found: Option<String> = self.redis.query(&Cmd::get(&key)).await?;
        match found {
            Some(found) if found != *known => self.generation.forget(),
            None if !known.is_empty() => self.redis.query(&Cmd::set_nx(key, &*known)).await?,
            _ => {}
        }
        Ok(())
    }

    /// Starts a call to a script. The first two keys of each are a channel's position and events.
    fn prepare<'a>(&self, script: &'a Script, channel: &str) -> ScriptInvocation<'a> {
        let mut call = script.prepare_invoke();
        call.key(self.key("position", channel)).key(self.key("events", channel));
        call
    }

    fn generation_key(&self) -> String {
        format!("{}.generation", self.root)
    }

    /// The braces put a channel's keys in one slot of a cluster. The letter keeps them from being
    /// empty, and so from being ignored, when a name begins with a brace.
    fn key(&self, kind: &str, channel: &str) -> String {
        format!("{}.{kind}{{c{channel}}}", self.root)
    }

    fn revocations_key(&self) -> String {
        format!("{}.revocations", self.root)
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Appended> {
        let Publish { channel, content, retention, .. } = publish;
        let (version, seed) = (content.publication.version, fastrand::u64(..));
        let (key, receipt_ttl) = match content.idempotency_key.as_str() {
            // In a cluster, the library may send a script again after losing its answer.
            "" if self.redis.cluster.is_some() => (&*format!("{seed:x}"), SILENCE_MAX * 2),
            "" => ("", Duration::ZERO),
            key => (key, IDEMPOTENCY_TTL),
        };
        let retention = retention.unwrap_or_default();
        let mut call = self.prepare(&self.append, channel);
        // The length keeps one pair of channel and key from reading as another.
        call.key(self.key(&format!("receipt.{}", channel.len()), channel) + key);
        call.arg(&self.events).arg(body).arg(retention.size);
        call.arg(milliseconds(retention.ttl)).arg(milliseconds(retention.meta_ttl)).arg(seed);
        call.arg(milliseconds(receipt_ttl));
        call.arg(if version == 0 { String::new() } else { format!("{version:020}") })
            .arg(&content.version_epoch);
        call.arg(&*self.generation().await?);
        let (head, is_new): (Vec<u8>, bool) = self.redis.invoke(&call).await?;
        let sent = is_new.then(|| [&head, body].concat().into());
        let (position, _) = record::split(&head.into())?;
        Ok(Appended { position: (position.epoch != 0).then_some(position), sent })
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Records> {
        let mut call = self.prepare(&self.read, channel);
        call.arg(milliseconds(retention.meta_ttl)).arg(fastrand::u64(..));
        call.arg(query.since.map(|since| since.to_string()).unwrap_or_default());
        call.arg(query.limit.min(retention.size)).arg(query.reverse);
        call.arg(retention.size).arg(query.bytes_max).arg(&*self.generation().await?);
        let (head, records): (Vec<u8>, Option<Vec<Vec<u8>>>) = self.redis.invoke(&call).await?;
        let records = records.map(|records| records.into_iter().map(Into::into).collect());
        Ok((record::split(&head.into())?.0, records))
    }

    async fn clear(&self, channel: &str) -> Result<()> {
        Ok(self.redis.query(&Cmd::del(self.key("events", channel))).await?)
    }

    async fn renew_epoch(&self, channel: &str, retention: Retention) -> Result<()> {
        let mut call = self.prepare(&self.renew, channel);
        Ok(self
            .redis
            .invoke(call.arg(milliseconds(retention.meta_ttl)).arg(fastrand::u64(..)))
            .await?)
    }

    async fn renew_all_epochs(&self) -> Result<()> {
        Ok(self.redis.query(&Cmd::set(self.generation_key(), fastrand::u64(..))).await?)
    }

    async fn add_revocation(&self, revocation: &Revocation, encoded: Vec<u8>) -> Result<()> {
        let key = &self.revocations_key();
        self.redis.query::<()>(&Cmd::zadd(key, encoded, revocation.until)).await?;
        Ok(self.redis.query(&Cmd::zrembyscore(key, 0, revocation.at)).await?)
    }

    async fn revocations(&self, now: u64) -> Result<Vec<Vec<u8>>> {
        Ok(self.redis.query(&Cmd::zrangebyscore(self.revocations_key(), now, "+inf")).await?)
    }

    fn forget_cached(&self) {
        self.generation.forget();
    }
}

fn milliseconds(span: Duration) -> u64 {
    span.as_millis() as u64
}
