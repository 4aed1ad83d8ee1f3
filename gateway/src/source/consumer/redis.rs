//! A Redis stream, read through a consumer group by whichever node holds its lease.

use std::convert::Infallible;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Value, cmd, from_redis_value};
use tokio::time::sleep;

use super::format::{Fields, Format};
use super::intake::{Intake, Message};
use super::{POLL_INTERVAL, Reader, SILENCE_MAX};
use crate::bus::redis_address;
use crate::config::RedisStream;

struct Stream {
    client: Client,
    key: String,
    config: RedisStream,
    format: Format,
}

/// One for each stream.
pub fn readers(config: &RedisStream) -> Result<Vec<Box<dyn Reader>>> {
    ensure!(
        !config.streams.is_empty() && !config.consumer_group.is_empty(),
        "set redis_stream.streams and redis_stream.consumer_group"
    );
    ensure!(
        config.visibility_timeout > POLL_INTERVAL,
        "redis_stream.visibility_timeout must be over {POLL_INTERVAL:?}"
    );
    let [address] = &config.address[..] else { bail!("redis_stream.address must be one address") };
    let client =
        Client::open(redis_address(address.expose(), false).context("redis_stream.address")?)?;
    let reader = |key: &String| -> Box<dyn Reader> {
        let (method, data_mode) =
            (config.method_value.clone(), config.publication_data_mode.clone());
        let format = Format { method, data_mode };
        Box::new(Stream {
            client: client.clone(),
            key: key.clone(),
            config: config.clone(),
            format,
        })
    };
    Ok(config.streams.iter().map(reader).collect())
}

impl Reader for Stream {
    fn read<'a>(&'a self, intake: &'a mut Intake) -> BoxFuture<'a, Result<Infallible>> {
        Box::pin(async move {
            let timeouts = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(SILENCE_MAX))
                .set_response_timeout(Some(SILENCE_MAX));
            let link =
                &mut self.client.get_multiplexed_async_connection_with_config(&timeouts).await?;
            self.create_group(link).await?;
            tracing::info!(consumer = intake.consumer, stream = self.key, "consuming");
            loop {
                if !self.hold_lease(link, &intake.holder).await? {
                    sleep(POLL_INTERVAL).await;
                } else if !self.deliver_pending(link, intake).await? {
                    self.make_pending(link).await?;
                }
            }
        })
    }
}

impl Stream {
    async fn create_group(&self, link: &mut MultiplexedConnection) -> Result<()> {
        let arguments = ("CREATE", &self.key, &self.config.consumer_group, "$", "MKSTREAM");
        match cmd("XGROUP").arg(arguments).exec_async(link).await {
            Err(error) if error.code() != Some("BUSYGROUP") => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Takes or renews the lease, unless another node has it.
    async fn hold_lease(&self, link: &mut MultiplexedConnection, holder: &str) -> Result<bool> {
        let key = format!("doorbell:1:lease:{}:{}", self.config.consumer_group, self.key);
        let millis = self.config.visibility_timeout.as_millis() as u64;
        Ok(cmd("EVAL").arg((HOLD_LEASE, 1, key, holder, millis)).query_async(link).await?)
    }

    /// Waits a while for new entries. They are not used from here, because a node that was slow to
    /// notice the loss of its lease may have made older ones pending meanwhile.
    async fn make_pending(&self, link: &mut MultiplexedConnection) -> Result<()> {
        let mut read = cmd("XREADGROUP");
        read.arg(("GROUP", &self.config.consumer_group, MEMBER, "COUNT", BATCH_ENTRIES));
        read.arg(("BLOCK", POLL_INTERVAL.as_millis() as u64, "STREAMS", &self.key, ">"));
        Ok(read.exec_async(link).await?)
    }

    /// Carries out the group's oldest pending entries, and says whether there were any.
    async fn deliver_pending(
        &self,
        link: &mut MultiplexedConnection,
        intake: &mut Intake,
    ) -> Result<bool> {
        let group = (&self.key, &self.config.consumer_group);
        let mut claim = cmd("XAUTOCLAIM");
        claim.arg(group).arg((MEMBER, 0, "0-0", "COUNT", BATCH_ENTRIES));
        let (_cursor, entries, deleted): (Value, Vec<Value>, Vec<String>) =
            claim.query_async(link).await?;
        if !deleted.is_empty() {
            intake.report_gap("pending entries were deleted from the stream");
        }
        let (mut ids, mut messages) = (Vec::new(), Vec::new());
        for entry in entries {
            let (id, fields): (String, Vec<Vec<u8>>) = from_redis_value(entry)?;
            messages.push(self.message(&id, &fields));
            ids.push(id);
        }
        let done = intake.deliver(messages).await?;
        if done > 0 {
            cmd("XACK").arg(group).arg(&ids[..done]).exec_async(link).await?;
        }
        Ok(!ids.is_empty())
    }

    /// `entry` has names and values in turn.
    fn message(&self, id: &str, entry: &[Vec<u8>]) -> Message {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (mut fields, mut body) = (Fields::new(), None);
        for [name, value] in entry.as_chunks::<2>().0 {
            if name == self.config.payload_value.as_bytes() {
                body = Some(Bytes::copy_from_slice(value));
            } else {
                fields.insert(text(name), text(value));
            }
        }
        let body = body.ok_or_else(|| format!("{} is missing", self.config.payload_value));
        let command = body.and_then(|body| self.format.parse(&fields, body));
        Message { id: format!("{}/{id}", self.key), command }
    }
}

const HOLD_LEASE: &str = "
    local holder = redis.call('GET', KEYS[1])
    if holder and holder ~= ARGV[1] then return 0 end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return 1";
/// Every node has this one name in the group, so that dead nodes leave no members behind.
const MEMBER: &str = "doorbell";
const BATCH_ENTRIES: usize = 128;
