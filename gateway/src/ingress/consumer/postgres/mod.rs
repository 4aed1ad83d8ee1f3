//! An outbox table in PostgreSQL. A row is deleted once it has been carried out.
//!
//! A node has two connections, however many partitions there are. One reads and deletes. The other
//! holds the partitions' advisory locks, in a transaction that writes nothing. So rows can be
//! deleted for good while a lock is kept for other rows, whose events coalescing still holds.

mod connector;
mod table;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use connector::Connector;
use doorbell_core::Command;
use table::{Row, Table};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::format::{Fields, Format};
use super::intake::{Intake, Message};
use super::options::PostgreSql;
use super::unacknowledged::Unacknowledged;
use super::{POLL_INTERVAL, Reader, TAKEOVER, with_timeout};

struct Outbox {
    config: PostgreSql,
    connector: Connector,
    /// Set if notifications come by a connection of their own.
    listener: Option<Connector>,
    format: Format,
}

/// The partitions that this node may read.
struct Locks<'a> {
    client: &'a Client,
    /// What each lock's name begins with.
    prefix: String,
    /// `None` while no transaction is open.
    held: Option<BTreeSet<i32>>,
}

pub fn reader(config: &PostgreSql) -> Result<Box<dyn Reader>> {
    let is_set = !config.dsn.is_empty() && !config.outbox_table_name.is_empty();
    ensure!(is_set, "set postgresql.dsn and postgresql.outbox_table_name");
    let is_valid = config.num_partitions <= PARTITIONS_MAX;
    ensure!(is_valid, "postgresql.num_partitions must be at most {PARTITIONS_MAX}");
    let listener = Some(&config.partition_notification_dsn).filter(|dsn| !dsn.is_empty());
    let listener = listener.map(|dsn| Connector::new(dsn, &config.tls)).transpose();
    Ok(Box::new(Outbox {
        connector: Connector::new(&config.dsn, &config.tls).context("postgresql.dsn")?,
        listener: listener.context("postgresql.partition_notification_dsn")?,
        format: Format::new("postgresql", METHOD, Default::default(), &config.mapping)?,
        config: config.clone(),
    }))
}

#[async_trait]
impl Reader for Outbox {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        let notified = Arc::new(Notify::new());
        let for_rows = self.connector.connect(&notified).await?;
        let for_locks = self.connector.connect(&notified).await?;
        let for_listening = match &self.listener {
            Some(connector) => Some(connector.connect(&notified).await?),
            None => None,
        };
        let listener = for_listening.as_ref().unwrap_or(&for_rows);
        let channel = &self.config.partition_notification_channel;
        if !channel.is_empty() {
            let quoted = channel.replace('"', "\"\"");
            with_timeout(listener.batch_execute(&format!("LISTEN \"{quoted}\""))).await?;
        }
        let has_method = matches!(self.format, Format::Request { .. });
        let table = Table::open(&for_rows, &self.config, has_method).await?;
        if let Some(partition) = table.stray_partition().await? {
            let consumer = &intake.consumer;
            tracing::warn!(
                consumer,
                partition,
                "a row is beyond num_partitions, and is never read"
            );
        }
        // The name is Centrifugo's, so that both can share a table during a move.
        let prefix = format!("centrifugo_partition_lock_{}", intake.consumer);
        let locks = Locks { client: &for_locks, prefix, held: None };
        tracing::info!(consumer = intake.consumer, "consuming");
        tokio::select! {
            failed = self.follow(&table, locks, &notified, intake) => failed,
            failed = keep_alive(&for_locks) => failed,
            failed = keep_alive(listener), if for_listening.is_some() => failed,
        }
    }
}

impl Outbox {
    async fn follow(
        &self,
        table: &Table<'_>,
        mut locks: Locks<'_>,
        notified: &Notify,
        intake: &mut Intake,
    ) -> Result<Infallible> {
        let (mut ids, interval) = (Unacknowledged::new(), self.config.partition_poll_interval);
        loop {
            let mut partitions = locks.take(table.partitions_with_rows().await?).await?;
            // Partitions take turns, a batch each. Now and then, those that were empty get a look.
            let began = Instant::now();
            while !partitions.is_empty() && !ids.is_full() {
                let mut with_more = Vec::new();
                for partition in partitions {
                    let has_more = self.deliver_batch(table, partition, &mut ids, intake).await?;
                    with_more.extend(has_more.then_some(partition));
                }
                partitions = with_more;
                if began.elapsed() > POLL_INTERVAL {
                    break;
                }
            }
            table.delete(&ids.take_done(intake.coalescer())).await?;
            let is_holding = ids.messages().next().is_some();
            if !is_holding {
                locks.release().await?;
            }
            if partitions.is_empty() || ids.is_full() {
                let pause = if is_holding { interval.min(POLL_INTERVAL) } else { interval };
                let _ = timeout(pause, notified.notified()).await;
            }
        }
    }

    /// Carries out a partition's first rows that are not in `ids`. Returns whether it may have more.
    async fn deliver_batch(
        &self,
        table: &Table<'_>,
        partition: i32,
        ids: &mut Unacknowledged<i64>,
        intake: &mut Intake,
    ) -> Result<bool> {
        let (options, passed): (_, Vec<_>) = (intake.options(), ids.messages().copied().collect());
        let bytes_max = options.limits.request_body_size;
        let (rows, has_more) = table.read(partition, &passed, bytes_max).await?;
        let message = |Row { id, transaction, method, payload }| {
            let fields = Fields::from([(METHOD.into(), method)]);
            let commands = match payload {
                Some(payload) => self.format.parse(&fields, payload, &options),
                None => {
                    vec![Command::invalid("the payload is null, or over limits.request_body_size")]
                }
            };
            // A table that is made anew counts from one again, so the transaction is part of the id.
            (id, Message { id: format!("{id}/{transaction}"), commands })
        };
        let (read, messages): (Vec<_>, Vec<_>) = rows.into_iter().map(message).unzip();
        let done = intake.deliver_all(&messages).await?;
        read.into_iter().zip(done).for_each(|(id, watches)| ids.push(id, watches));
        table.delete(&ids.take_done(intake.coalescer())).await?;
        Ok(has_more)
    }
}

impl Locks<'_> {
    /// Returns those of `wanted` that this node holds, or that no other does.
    async fn take(&mut self, wanted: Vec<i32>) -> Result<Vec<i32>> {
        if wanted.is_empty() {
            return Ok(wanted);
        }
        if self.held.is_none() {
            // The server ends the session of a node that is frozen or cut off, and so frees its locks.
            let begin = format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED;
                 SET LOCAL idle_in_transaction_session_timeout = {}",
                TAKEOVER.as_millis()
            );
            with_timeout(self.client.batch_execute(&begin)).await?;
        }
        let held = self.held.get_or_insert_default();
        let lacking: Vec<_> = wanted.iter().filter(|it| !held.contains(it)).collect();
        let query = "SELECT p FROM unnest($1) p WHERE pg_try_advisory_xact_lock(hashtext($2 || p))";
        let values = [(&lacking as _, Type::INT4_ARRAY), (&self.prefix as _, Type::TEXT)];
        let taken = with_timeout(self.client.query_typed(query, &values)).await?;
        held.extend(taken.iter().map(|row| row.get::<_, i32>(0)));
        Ok(wanted.into_iter().filter(|partition| held.contains(partition)).collect())
    }

    async fn release(&mut self) -> Result<()> {
        match self.held.take() {
            Some(_) => with_timeout(self.client.batch_execute("COMMIT")).await,
            None => Ok(()),
        }
    }
}

/// Shows the server that this node is alive, until the connection fails.
async fn keep_alive(client: &Client) -> Result<Infallible> {
    loop {
        sleep(TAKEOVER / 5).await;
        with_timeout(client.batch_execute("SELECT")).await?;
    }
}

const METHOD: &str = "method";
/// Each takes an entry of the server's lock table, which has room for some thousands.
const PARTITIONS_MAX: u16 = 1024;
