//! A durable pull consumer on JetStream.
//!
//! Every node pulls. The server keeps the order, by letting out one message at a time.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_nats::jetstream::consumer::{AckPolicy, Info, PullConsumer};
use async_nats::jetstream::message::Acker;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream;
use async_nats::jetstream::{self, AckKind, Context};
use async_nats::{Client, ConnectOptions};
use async_trait::async_trait;
use doorbell_cluster::nats::Connector;
use doorbell_core::Command;
use doorbell_core::options::Options;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{interval, sleep, timeout};

use super::format::Format;
use super::intake::{Intake, Message};
use super::options::JetStream;
use super::unacknowledged::Unacknowledged;
use super::{POLL_INTERVAL, Reader, TAKEOVER, with_timeout};

struct Durable {
    connector: Connector,
    config: JetStream,
    format: Format,
    /// When the consumer that this node last read was made, in Unix nanoseconds.
    created: Mutex<Option<i128>>,
}

pub fn reader(config: &JetStream) -> Result<Box<dyn Reader>> {
    let JetStream { stream_name, durable_consumer_name: durable, deliver_policy, .. } = config;
    for (key, name) in [("stream_name", stream_name), ("durable_consumer_name", durable)] {
        let is_bad =
            name.is_empty() || name.contains(|c: char| c.is_whitespace() || ".*>".contains(c));
        ensure!(!is_bad, "nats_jetstream.{key} must be a name without spaces, '.', '*' or '>'");
    }
    let is_known = ["new", "all"].contains(&deliver_policy.as_str());
    ensure!(is_known, "nats_jetstream.deliver_policy must be new or all");
    let data = config.publication_data_mode.clone().into();
    Ok(Box::new(Durable {
        connector: Connector::new(&config.servers).context("nats_jetstream.url")?,
        format: Format::new("nats_jetstream", &config.method_header, data, &config.mapping)?,
        config: config.clone(),
        created: Mutex::default(),
    }))
}

#[async_trait]
impl Reader for Durable {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        let client = with_timeout(self.connector.connect(ConnectOptions::new)).await?;
        let consumer = with_timeout(self.open(&client)).await?;
        let info = consumer.cached_info();
        let (created, first) =
            (info.created.unix_timestamp_nanos(), self.first_sequence(client, info).await);
        // Without a filter, this grows only when the stream drops a message before it is delivered.
        let mut skipped = first.map(|_| {
            info.delivered.stream_sequence as i64 - info.delivered.consumer_sequence as i64
        });
        if self.created.lock().is_some_and(|before| before != created) {
            intake.report_gap("the consumer was lost, and made again").await?;
        } else if let Some(dropped @ 1..) =
            first.map(|it| it as i64 - 1 - info.delivered.stream_sequence as i64)
        {
            intake.report_gap(DROPPED).await?;
            skipped = skipped.map(|skipped| skipped + dropped);
        }
        *self.created.lock() = Some(created);
        let actual = &consumer.cached_info().config;
        ensure!(actual.ack_policy != AckPolicy::None, "the consumer takes no acknowledgements");
        let is_one_at_a_time = actual.max_ack_pending == 1;
        if !is_one_at_a_time {
            tracing::warn!(consumer = intake.consumer, "order needs a max_ack_pending of 1");
        }
        let coalesces = intake.options().channel.all().any(|it| !it.coalesce_window.is_zero());
        if coalesces && !is_one_at_a_time && info.num_ack_pending > 0 {
            // What the last process held must come again before anything newer does.
            sleep(actual.ack_wait).await;
        }
        let pull = consumer.stream().max_messages_per_batch(PULL_MESSAGES);
        let mut messages =
            with_timeout(pull.expires(TAKEOVER).heartbeat(TAKEOVER / 3).messages()).await?;
        tracing::info!(consumer = intake.consumer, "consuming");
        let (mut held, mut ticks, mut renewed) =
            (Unacknowledged::new(), interval(POLL_INTERVAL), Instant::now());
        loop {
            let message = tokio::select! {
                message = messages.next(), if !held.is_full() => message.context("the broker hung up")??,
                _ = ticks.tick() => {
                    acknowledge_or_extend(&mut held, &mut renewed, intake).await?;
                    continue;
                }
            };
            if let (Some(skipped), Ok(info)) = (&mut skipped, message.info())
                && info.delivered == 1
            {
                let now = info.stream_sequence as i64 - info.consumer_sequence as i64;
                if now > std::mem::replace(skipped, now) {
                    intake.report_gap(DROPPED).await?;
                }
            }
            let ours = self.message(&message, is_one_at_a_time, &intake.options())?;
            let (_, acker) = message.split();
            let watches = loop {
                match intake.deliver(vec![ours.clone()]).await?.pop() {
                    Some(watches) => break watches,
                    None => acknowledge(&acker, AckKind::Progress).await?,
                }
            };
            match watches.is_empty() {
                true => acknowledge(&acker, AckKind::Ack).await?,
                false => held.push(acker, watches),
            }
        }
    }
}

impl Durable {
    /// The sequence of the stream's oldest message, if the consumer is to get every message. With a
    /// filter, what is gone may have been for others.
    async fn first_sequence(&self, client: Client, consumer: &Info) -> Option<u64> {
        // The gateway's user need not be allowed to see the stream.
        let context = jetstream::new(client);
        let stream =
            timeout(TAKEOVER / 5, context.get_stream(&self.config.stream_name)).await.ok()?.ok()?;
        let stream::Info { config, state, .. } = stream.cached_info();
        let filter = &consumer.config.filter_subject;
        let takes_all = self.config.subjects.len() < 2
            && (filter.is_empty() || config.subjects == [filter.as_str()]);
        takes_all.then_some(state.first_sequence)
    }

    async fn open(&self, client: &Client) -> Result<PullConsumer> {
        let (config, context) = (&self.config, jetstream::new(client.clone()));
        if !config.use_existing_consumer {
            // An older server would pass over the list, and send every subject.
            let can_filter = config.subjects.len() < 2 || client.is_server_compatible(2, 10, 0);
            ensure!(can_filter, "several nats_jetstream.subjects need NATS 2.10");
            self.create(&context).await?;
        }
        let name = &config.durable_consumer_name;
        Ok(context.get_consumer_from_stream(name, &config.stream_name).await?)
    }

    /// Creates the consumer, or updates it, by the request that servers of every version know.
    async fn create(&self, context: &Context) -> Result<()> {
        let JetStream { stream_name, durable_consumer_name, .. } = &self.config;
        let mut wanted = json!({
            "durable_name": durable_consumer_name,
            "deliver_policy": self.config.deliver_policy,
            "ack_policy": "explicit",
            "ack_wait": TAKEOVER.as_nanos() as u64,
            "max_ack_pending": self.config.max_ack_pending,
        });
        match &self.config.subjects[..] {
            [] => {}
            [subject] => wanted["filter_subject"] = json!(subject),
            subjects => wanted["filter_subjects"] = json!(subjects),
        }
        let subject = format!("CONSUMER.DURABLE.CREATE.{stream_name}.{durable_consumer_name}");
        let request = json!({"stream_name": stream_name, "config": wanted});
        match context.request(subject, &request).await? {
            Response::Ok(IgnoredAny) => Ok(()),
            Response::Err { error } => bail!("cannot create the consumer: {error}"),
        }
    }

    fn message(
        &self,
        message: &jetstream::Message,
        is_one_at_a_time: bool,
        options: &Options,
    ) -> Result<Message> {
        let info = message.info().map_err(|error| anyhow!(error))?;
        // A stream that is made anew counts from one again, so the time is part of the id.
        let id = format!("{}/{}", info.stream_sequence, info.published.unix_timestamp_nanos());
        let headers = message.headers.iter().flat_map(|headers| headers.iter());
        let fields = headers
            .filter_map(|(name, values)| Some((name.to_string(), values.first()?.to_string())))
            .collect();
        let mut commands = self.format.parse(&fields, message.payload.clone(), options);
        // The server would send nothing more while this one was held, so nothing could replace it.
        for command in commands.iter_mut().filter(|_| is_one_at_a_time) {
            if let Command::Publish(_, content) | Command::Broadcast(_, content) = command
                && !content.coalesce_key.is_empty()
            {
                static NOTICE: std::sync::Once = std::sync::Once::new();
                NOTICE.call_once(|| tracing::warn!("coalescing needs a max_ack_pending above 1"));
                Arc::make_mut(content).coalesce_key.clear();
            }
        }
        Ok(Message { id, commands })
    }
}

/// Acknowledges the messages whose events have gone out, and now and then asks for more time for
/// the others.
async fn acknowledge_or_extend(
    held: &mut Unacknowledged<Acker>,
    renewed: &mut Instant,
    intake: &Intake,
) -> Result<()> {
    for acker in held.take_done(intake.coalescer()) {
        acknowledge(&acker, AckKind::Ack).await?;
    }
    if renewed.elapsed() > TAKEOVER / 3 {
        *renewed = Instant::now();
        for acker in held.messages().collect::<Vec<_>>() {
            acknowledge(acker, AckKind::Progress).await?;
        }
    }
    Ok(())
}

/// If it is lost, the message comes again, and its idempotency key makes that harmless.
async fn acknowledge(acker: &Acker, kind: AckKind) -> Result<()> {
    with_timeout(async { acker.ack_with(kind).await.map_err(|error| anyhow!(error)) }).await
}

const DROPPED: &str = "the stream dropped messages before they were read";
const PULL_MESSAGES: usize = 128;
