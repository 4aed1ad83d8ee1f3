//! A Redis stream, read through a consumer group by whichever node holds its lease.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_cluster::redis::{Commands, Connector};
use doorbell_core::Command;
use doorbell_core::options::Options;
use parking_lot::Mutex;
use redis::{Value, cmd, from_redis_value};
use tokio::time::sleep;

use super::format::{Fields, Format};
use super::intake::{Intake, Message};
use super::options::RedisStream;
use super::unacknowledged::Unacknowledged;
use super::{POLL_INTERVAL, Reader, with_timeout};

struct Stream {
    connector: Arc<Connector>,
    key: String,
    config: RedisStream,
    format: Format,
    /// As this node last saw it, so that it notices if Redis comes back with less.
    progress: Mutex<Option<Progress>>,
    /// The cause of a loss that clients are yet to be told of. Redis shows it only once.
    untold_loss: Mutex<Option<&'static str>>,
}

#[derive(Clone)]
struct Progress {
    /// The entries that the stream has ever had.
    added: u64,
    /// The id of the last that the group has read.
    last_read: String,
}

/// One for each stream.
pub fn readers(config: &RedisStream) -> Result<Vec<Box<dyn Reader>>> {
    let is_set = !config.streams.is_empty() && !config.consumer_group.is_empty();
    ensure!(is_set, "set redis_stream.streams and redis_stream.consumer_group");
    let is_long = config.visibility_timeout > POLL_INTERVAL;
    ensure!(is_long, "redis_stream.visibility_timeout must be over {POLL_INTERVAL:?}");
    let connector = Arc::new(Connector::new(&config.servers).context("redis_stream.address")?);
    let reader = |key: &String| -> Result<Box<dyn Reader>> {
        let data = config.publication_data_mode.clone();
        let format = Format::new("redis_stream", &config.method_value, data, &config.mapping)?;
        let (connector, key, config) = (connector.clone(), key.clone(), config.clone());
        let (progress, untold_loss) = Default::default();
        Ok(Box::new(Stream { connector, key, config, format, progress, untold_loss }))
    };
    config.streams.iter().map(reader).collect()
}

#[async_trait]
impl Reader for Stream {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        let link = &with_timeout(self.connector.connect()).await?;
        self.open(link).await?;
        tracing::info!(consumer = intake.consumer, stream = self.key, "consuming");
        let mut ids = Unacknowledged::new();
        loop {
            self.tell_of_loss(intake).await?;
            if let done @ [_, ..] = &ids.take_done(intake.coalescer())[..] {
                let group = (&self.key, &self.config.consumer_group);
                with_timeout(link.query::<()>(cmd("XACK").arg(group).arg(done))).await?;
            }
            if !self.hold_lease(link, &intake.holder).await? {
                self.advance(link, 0).await?;
                sleep(POLL_INTERVAL).await;
            } else if ids.is_full() {
                sleep(POLL_INTERVAL).await;
            } else if !self.deliver_pending(link, intake, &mut ids).await? {
                self.make_pending(link, intake).await?;
            }
        }
    }
}

impl Stream {
    /// Makes the group if it is missing: where this node last saw it, or else at the stream's end.
    async fn open(&self, link: &Commands) -> Result<()> {
        let seen = self.progress.lock().clone();
        let mut open = cmd("EVAL");
        open.arg((include_str!("open.lua"), 1, &self.key, &self.config.consumer_group));
        open.arg(seen.as_ref().map_or("$", |seen| &seen.last_read));
        if with_timeout(link.query::<bool>(&open)).await? && seen.is_some() {
            *self.untold_loss.lock() = Some("the stream's group was lost");
        }
        self.advance(link, 0).await.map(drop)
    }

    async fn tell_of_loss(&self, intake: &mut Intake) -> Result<()> {
        let Some(cause) = *self.untold_loss.lock() else { return Ok(()) };
        intake.report_gap(cause).await.map(|()| *self.untold_loss.lock() = None)
    }

    /// Makes up to `count` new entries pending, and returns the progress before that. If entries
    /// were trimmed before they were read, it makes none pending, and also returns how many entries
    /// have left the stream.
    async fn advance(&self, link: &Commands, count: usize) -> Result<(Progress, Option<u64>)> {
        let mut advance = cmd("EVAL");
        advance.arg((include_str!("advance.lua"), 1, &self.key, &self.config.consumer_group));
        let (added, last_read, gone): (_, _, u64) =
            with_timeout(link.query(advance.arg((MEMBER, count)))).await?;
        let progress = Progress { added, last_read };
        if self.progress.lock().replace(progress.clone()).is_some_and(|seen| added < seen.added) {
            *self.untold_loss.lock() = Some("the stream has lost its last entries");
        }
        Ok((progress, (gone > 0).then_some(gone)))
    }

    /// Takes or renews the lease, unless another node has it.
    async fn hold_lease(&self, link: &Commands, holder: &str) -> Result<bool> {
        let key = format!("doorbell:1:lease:{}:{}", self.config.consumer_group, self.key);
        let millis = self.config.visibility_timeout.as_millis() as u64;
        with_timeout(link.query(cmd("EVAL").arg((HOLD_LEASE, 1, key, holder, millis)))).await
    }

    /// Waits a while for new entries. They are not used from here, because a node that was slow to
    /// notice the loss of its lease may have made older ones pending meanwhile.
    async fn make_pending(&self, link: &Commands, intake: &mut Intake) -> Result<()> {
        let (Progress { last_read, .. }, gone) = self.advance(link, BATCH_ENTRIES).await?;
        let next = match gone {
            Some(gone) => {
                intake.report_gap("entries were trimmed before they were read").await?;
                let group = (&self.key, &self.config.consumer_group);
                cmd("XGROUP").arg("SETID").arg(group).arg((last_read, "ENTRIESREAD", gone)).clone()
            }
            None => {
                let wait = ("COUNT", 1, "BLOCK", POLL_INTERVAL.as_millis() as u64);
                cmd("XREAD").arg(wait).arg(("STREAMS", &self.key, last_read)).clone()
            }
        };
        with_timeout(link.query(&next)).await
    }

    /// Carries out the group's oldest pending entries that come after `unacknowledged`, and adds
    /// them to those. Says whether there were any.
    async fn deliver_pending(
        &self,
        link: &Commands,
        intake: &mut Intake,
        unacknowledged: &mut Unacknowledged<String>,
    ) -> Result<bool> {
        let group = (&self.key, &self.config.consumer_group);
        let start =
            unacknowledged.messages().next_back().map_or("0-0".into(), |id| format!("({id}"));
        let mut claim = cmd("XAUTOCLAIM");
        claim.arg(group).arg((MEMBER, 0, start, "COUNT", BATCH_ENTRIES));
        let (_cursor, entries, deleted): (Value, Vec<Value>, Vec<String>) =
            with_timeout(link.query(&claim)).await?;
        if !deleted.is_empty() {
            *self.untold_loss.lock() = Some("pending entries were deleted from the stream");
            self.tell_of_loss(intake).await?;
        }
        let (mut ids, mut messages) = (Vec::new(), Vec::new());
        for entry in entries {
            let (id, fields): (String, Vec<Vec<u8>>) = from_redis_value(entry)?;
            messages.push(self.message(&id, &fields, &intake.options()));
            ids.push(id);
        }
        let (done, had_any) = (intake.deliver(messages).await?, !ids.is_empty());
        ids.into_iter().zip(done).for_each(|(id, watches)| unacknowledged.push(id, watches));
        Ok(had_any)
    }

    /// `entry` has names and values in turn.
    fn message(&self, id: &str, entry: &[Vec<u8>], options: &Options) -> Message {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (mut fields, mut body) = (Fields::new(), None);
        for [name, value] in entry.as_chunks::<2>().0 {
            if name == self.config.payload_value.as_bytes() {
                body = Some(Bytes::copy_from_slice(value));
            } else {
                fields.insert(text(name), text(value));
            }
        }
        let missing =
            || vec![Command::invalid(format!("{} is missing", self.config.payload_value))];
        let commands = body.map_or_else(missing, |body| self.format.parse(&fields, body, options));
        Message { id: format!("{}/{id}", self.key), commands }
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
