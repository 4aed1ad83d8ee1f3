//! NATS as a node's broker.
//!
//! The client library reconnects by itself and drops messages when its queue is full, and its
//! notice of either may be dropped too. Its counters are exact, so they are what is trusted.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, Subscriber};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::throttled;
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::store::JetStreamStore;
use super::{Connector, Streams};
use crate::broker::{Broker, Connected, Connection};

struct NatsBroker {
    connector: Connector,
    /// An engine's. A plain bus has none.
    streams: Option<Arc<Streams>>,
}

struct NatsConnection {
    /// All that we send goes by this. For an engine it is a connection of its own, so that
    /// JetStream's replies do not enter the count that shows a loss.
    requests: Client,
    /// A subject of this link's own. The library's `flush` does not wait for the broker, so a
    /// message to ourselves is the only round trip to be had.
    probe_subject: String,
    probes_sent: AtomicU64,
    /// The number of the last probe that came back.
    echoed: watch::Receiver<u64>,
}

impl Connector {
    pub(crate) fn into_broker(self, streams: Option<Streams>) -> Box<dyn Broker> {
        Box::new(NatsBroker { connector: self, streams: streams.map(Arc::new) })
    }
}

#[async_trait]
impl Broker for NatsBroker {
    fn describe(&self) -> String {
        self.connector.addresses().join(",")
    }

    async fn connect(&self, subjects: &[String]) -> Result<Connected> {
        let (hang_up, mut hung_up) = mpsc::channel(1);
        let on_event = move |event| {
            match event {
                Event::Disconnected => _ = hang_up.try_send(()),
                Event::ServerError(error) => {
                    throttled!(warn, cause = ?error.to_string(), "NATS objects")
                }
                _ => {}
            }
            async {}
        };
        let options =
            ConnectOptions::new().subscription_capacity(QUEUED_MAX).event_callback(on_event);
        let client = self.connector.connect(options).await?;
        let requests = match self.streams {
            Some(_) => self.connector.connect(ConnectOptions::new()).await?,
            None => client.clone(),
        };

        let last = subjects.last().context("there is no subject")?;
        let probe_subject = format!("{last}.probe.{:016x}", fastrand::u64(..));
        let mut subscribers: Vec<Subscriber> = Vec::new();
        for subject in subjects.iter().chain([&probe_subject]) {
            subscribers.push(client.subscribe(subject.clone()).await?);
        }
        let (echo, echoed) = watch::channel(0);
        let store = |streams| Arc::new(JetStreamStore::new(requests.clone(), streams)) as _;
        let store = self.streams.clone().map(store);
        let connection =
            Arc::new(NatsConnection { requests, probe_subject, probes_sent: 0.into(), echoed });

        let (counters, probes) = (client.statistics(), subjects.len());
        let mut received = 0;
        let messages = stream::poll_fn(move |context| {
            // The events' subject is served first, so that no command overtakes an event.
            for (index, subscriber) in subscribers.iter_mut().enumerate() {
                while let Poll::Ready(message) = subscriber.poll_next_unpin(context) {
                    let Some(message) = message else { return Poll::Ready(None) };
                    received += 1;
                    if index < probes {
                        return Poll::Ready(Some(Ok((index, message.payload))));
                    }
                    if let Ok(number) = message.payload[..].try_into() {
                        echo.send_replace(u64::from_be_bytes(number));
                    }
                }
            }
            // Every queue is empty, and the library's task shares this thread, so the counts must agree.
            if counters.in_messages.load(Relaxed) != received {
                return Poll::Ready(Some(Err(anyhow!("messages came faster than they were read"))));
            }
            let broke =
                hung_up.poll_recv(context).is_ready() || counters.connects.load(Relaxed) > 1;
            if broke { Poll::Ready(None) } else { Poll::Pending }
        });
        Ok(Connected { connection, store, messages: messages.boxed() })
    }
}

#[async_trait]
impl Connection for NatsConnection {
    fn message_bytes_max(&self) -> usize {
        self.requests.max_payload()
    }

    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        ensure!(self.requests.connection_state() == State::Connected, "the bus is down");
        let subject = async_nats::Subject::from(subject);
        for message in messages {
            self.requests.publish(subject.clone(), message).await?;
        }
        Ok(self.requests.flush().await?)
    }

    async fn probe(&self) -> Result<()> {
        ensure!(self.requests.statistics().connects.load(Relaxed) <= 1, "the broker hung up");
        let (mut echoed, first) = (self.echoed.clone(), self.probes_sent.load(Relaxed) + 1);
        // A probe by another connection can arrive before the subscription that is to hear it.
        loop {
            let number = self.probes_sent.fetch_add(1, Relaxed) + 1;
            let body = Bytes::copy_from_slice(&number.to_be_bytes());
            self.requests.publish(self.probe_subject.clone(), body).await.context("probe")?;
            if let Ok(echo) = timeout(PROBE_REPEAT, echoed.wait_for(|&last| last >= first)).await {
                echo.context("the broker hung up")?;
                return Ok(());
            }
        }
    }
}

const PROBE_REPEAT: Duration = Duration::from_millis(250);
/// More messages than the library reads in one turn, after which we take them all.
const QUEUED_MAX: usize = 1 << 18;
