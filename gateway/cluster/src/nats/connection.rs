//! NATS as a node's broker, over one connection.
//!
//! The client library reconnects by itself and says little of it. Here any reconnection is a break,
//! as is a refused subject or a server that is about to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::{Client, ConnectOptions, Event, Message, ServerError};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::throttled;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::in_order::Reader;
use super::store::JetStreamStore;
use super::{Connector, Streams};
use crate::broker::{Broker, Connected, Connection, HUNG_UP, Incoming, Server};

struct NatsBroker {
    connector: Arc<Connector>,
    /// An engine's. A plain bus has none.
    streams: Option<Arc<Streams>>,
}

struct NatsConnection {
    connector: Arc<Connector>,
    client: Client,
    /// A subject of this connection's own. The library's `flush` does not wait for the broker, so a
    /// message to ourselves is the only round trip to be had.
    probe_subject: String,
    probes_sent: AtomicU64,
    /// The number of the last probe that came back.
    echoed: watch::Receiver<u64>,
}

impl Connector {
    pub(crate) fn into_broker(self, streams: Option<Streams>) -> Box<dyn Broker> {
        Box::new(NatsBroker { connector: self.into(), streams: streams.map(Arc::new) })
    }
}

#[async_trait]
impl Broker for NatsBroker {
    fn describe(&self) -> String {
        self.connector.addresses().join(",")
    }

    fn announced_servers(&self) -> Option<&Mutex<Vec<String>>> {
        Some(&self.connector.announced)
    }

    async fn connect(&self, subjects: &[String]) -> Result<Connected> {
        let (inbox, mut incoming) = mpsc::unbounded_channel();
        let client = self.connector.connect(|| reporting_breaks_to(inbox.clone())).await?;
        let store = match self.streams.clone() {
            Some(streams) => Some(Arc::new(JetStreamStore::open(client.clone(), streams).await?)),
            None => None,
        };

        let mut readers = Vec::new();
        for (index, subject) in subjects.iter().enumerate() {
            let (inbox, store) = (inbox.clone(), store.clone());
            let pass_on = move |message: Option<Message>| match message {
                Some(message) if message.payload == PERMISSION_TEST => {}
                Some(message) => {
                    if store.as_ref().is_some_and(|store| store.shows_gap(&message)) {
                        _ = inbox.send(Ok(Incoming::Gap));
                    }
                    _ = inbox.send(Ok(Incoming::Message(index, message.payload)));
                }
                None => _ = inbox.send(Err(anyhow!(HUNG_UP))),
            };
            readers.push(Reader::start(client.subscribe(subject.clone()).await?, pass_on));
        }
        let own = subjects.last().context("there is no subject")?;
        let (probe_subject, (echo, echoed)) =
            (format!("{own}.probe.{:016x}", fastrand::u64(..)), watch::channel(0));
        let on_probe = move |probe: Option<Message>| {
            let number = probe.and_then(|probe| probe.payload[..].try_into().ok());
            number.map(|number| echo.send_replace(u64::from_be_bytes(number)));
        };
        readers.push(Reader::start(client.subscribe(probe_subject.clone()).await?, on_probe));

        let mut tasks = JoinSet::new();
        if let Some(store) = &store {
            tasks.spawn(store.clone().keep_checking(move || _ = inbox.send(Ok(Incoming::Gap))));
            tasks.spawn(store.clone().keep_sweeping());
        } else {
            client.publish(subjects[0].clone(), PERMISSION_TEST.into()).await?;
        }
        let messages = stream::poll_fn(move |context| {
            let _as_long_as_the_stream = (&readers, &tasks);
            incoming.poll_recv(context)
        });
        let info = client.server_info();
        let server =
            Server { id: info.server_name, is_clustered: info.cluster.is_some(), confirms: false };
        let connector = self.connector.clone();
        let connection = Arc::new(NatsConnection {
            connector,
            client,
            probe_subject,
            probes_sent: 0.into(),
            echoed,
        });
        Ok(Connected {
            connection,
            store: store.map(|it| it as _),
            server,
            messages: messages.boxed(),
        })
    }
}

#[async_trait]
impl Connection for NatsConnection {
    fn message_bytes_max(&self) -> usize {
        self.client.max_payload()
    }

    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        let subject = async_nats::Subject::from(subject);
        for message in messages {
            self.client.publish(subject.clone(), message).await?;
        }
        Ok(())
    }

    async fn probe(&self) -> Result<()> {
        let number = self.probes_sent.fetch_add(1, Relaxed) + 1;
        self.send(&self.probe_subject, vec![number.to_be_bytes().to_vec().into()]).await?;
        self.echoed.clone().wait_for(|&last| last >= number).await.context(HUNG_UP)?;
        // The library may have dropped its notice of that.
        ensure!(self.client.statistics().connects.load(Relaxed) <= 1, HUNG_UP);
        self.connector.note_announced(&self.client).await;
        Ok(())
    }
}

fn reporting_breaks_to(inbox: mpsc::UnboundedSender<Result<Incoming>>) -> ConnectOptions {
    ConnectOptions::new().event_callback(move |event| {
        let cause = match event {
            Event::Disconnected => Some(HUNG_UP.into()),
            Event::LameDuckMode => Some("the server is about to stop".into()),
            Event::ServerError(ServerError::Other(text))
                if text.contains("Permissions Violation") =>
            {
                Some(text)
            }
            Event::ServerError(error) => {
                throttled!(warn, cause = error.to_string(), "NATS objects");
                None
            }
            _ => None,
        };
        cause.map(|cause| inbox.send(Err(anyhow!(cause))));
        async {}
    })
}

/// NATS says that a subject is denied only once something is sent to it. Nodes pass this over.
const PERMISSION_TEST: &[u8] = br#"{"permission_test":true}"#;
