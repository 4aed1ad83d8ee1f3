//! A broker in memory that delays what it carries, drops connections and events, and cuts nodes off.
//!
//! It runs on the runtime's paused clock. As an engine, it keeps every event for ever.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_cluster::broker::{Broker, Connected, Connection, Records, Store};
use doorbell_cluster::{Setup, record};
use doorbell_core::{Position, Publish, Query, Retention, Revocation};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

#[derive(Default)]
pub struct FakeBroker {
    /// Each node's latest connection.
    subscribers: BTreeMap<usize, Subscriber>,
    connections_made: u64,
    /// Until then nothing passes between a node and the broker, and neither is told so.
    cut_off_until: BTreeMap<usize, Instant>,
    /// The nodes that will not be sent the next stored event.
    deaf_to_next: Vec<usize>,
    histories: BTreeMap<String, Vec<Bytes>>,
    revocations: Vec<Vec<u8>>,
}

struct Subscriber {
    connection: u64,
    subjects: Vec<String>,
    /// Messages, each with when it is to arrive and the index of its subject.
    outbox: mpsc::UnboundedSender<(Instant, usize, Bytes)>,
}

/// One node's way to the broker, and then one of its connections.
#[derive(Clone)]
struct Access {
    broker: Arc<Mutex<FakeBroker>>,
    node: usize,
    connection: u64,
    is_engine: bool,
}

impl FakeBroker {
    pub fn setup(broker: &Arc<Mutex<Self>>, node: usize, is_engine: bool) -> Setup {
        let access = Box::new(Access { broker: broker.clone(), node, connection: 0, is_engine });
        if is_engine { Setup::engine(access, "v1", ["", ""]) } else { Setup::bus(access, "bus") }
    }

    /// Resets a node's connection. What was on its way there is lost.
    pub fn reset(&mut self, node: usize) {
        self.subscribers.remove(&node);
    }

    pub fn cut_off(&mut self, node: usize, span: Duration) {
        self.cut_off_until.insert(node, Instant::now() + span);
    }

    /// Loses the next stored event on its way to a node, as a broken route within a cluster does.
    pub fn lose_next_event(&mut self, node: usize) {
        self.deaf_to_next.push(node);
    }

    fn publish(&self, subject: &str, message: &Bytes, except: &[usize]) {
        for (_, subscriber) in self.subscribers.iter().filter(|(node, _)| !except.contains(node)) {
            if let Some(index) = subscriber.subjects.iter().position(|found| found == subject) {
                let _ = subscriber.outbox.send((Instant::now() + delay(), index, message.clone()));
            }
        }
    }
}

impl Access {
    /// Completes when something sent now would arrive, and fails if the connection is gone by then.
    async fn travel(&self, arrival: Instant) -> Result<()> {
        sleep_until(arrival).await;
        self.wait_for_path().await;
        let latest = self.broker.lock().subscribers.get(&self.node).map(|found| found.connection);
        ensure!(latest == Some(self.connection), "the connection was reset");
        Ok(())
    }

    async fn wait_for_path(&self) {
        let cut_off_until = || self.broker.lock().cut_off_until.get(&self.node).copied();
        while let Some(end) = cut_off_until().filter(|&end| end > Instant::now()) {
            sleep_until(end).await;
        }
    }

    async fn reach(&self) -> Result<()> {
        self.travel(Instant::now() + delay()).await
    }
}

#[async_trait]
impl Broker for Access {
    fn describe(&self) -> String {
        "the fake broker".into()
    }

    async fn connect(&self, subjects: &[String]) -> Result<Connected> {
        sleep(delay()).await;
        self.wait_for_path().await;
        let ((outbox, inbox), mut broker) = (mpsc::unbounded_channel(), self.broker.lock());
        broker.connections_made += 1;
        let connection = broker.connections_made;
        broker
            .subscribers
            .insert(self.node, Subscriber { connection, subjects: subjects.into(), outbox });
        let access = Arc::new(Self { connection, ..self.clone() });
        let messages = stream::unfold((access.clone(), inbox), |(access, mut inbox)| async move {
            let (arrival, subject, message) = inbox.recv().await?;
            Some((access.travel(arrival).await.map(|()| (subject, message)), (access, inbox)))
        });
        let store = self.is_engine.then(|| access.clone() as Arc<dyn Store>);
        Ok(Connected { connection: access, store, messages: messages.boxed() })
    }
}

#[async_trait]
impl Connection for Access {
    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        self.reach().await?;
        messages.iter().for_each(|message| self.broker.lock().publish(subject, message, &[]));
        Ok(())
    }

    async fn probe(&self) -> Result<()> {
        self.reach().await
    }

    fn message_bytes_max(&self) -> usize {
        1 << 20
    }
}

#[async_trait]
impl Store for Access {
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Option<Position>> {
        self.reach().await?;
        let mut broker = self.broker.lock();
        let history = broker.histories.entry(publish.channel.to_string()).or_default();
        let position = Position { offset: history.len() as u64 + 1, epoch: EPOCH };
        let record = record::frame(position, body);
        history.push(record.clone());
        let deaf = std::mem::take(&mut broker.deaf_to_next);
        broker.publish("v1.events", &record, &deaf);
        Ok(Some(position))
    }

    async fn read(&self, channel: &str, _: Retention, query: Query) -> Result<Records> {
        self.reach().await?;
        let history = self.broker.lock().histories.get(channel).cloned().unwrap_or_default();
        let top = Position { offset: history.len() as u64, epoch: EPOCH };
        let selected = history[query.select(history.len(), top.offset)].to_vec();
        self.reach().await.map(|()| (top, Some(selected)))
    }

    async fn clear(&self, _: &str) -> Result<()> {
        unreachable!("no simulated backend removes a history")
    }

    async fn add_revocation(&self, _: &Revocation, encoded: Vec<u8>) -> Result<()> {
        self.reach().await.map(|()| self.broker.lock().revocations.push(encoded))
    }

    async fn revocations(&self, _: u64) -> Result<Vec<Vec<u8>>> {
        self.reach().await.map(|()| self.broker.lock().revocations.clone())
    }
}

fn delay() -> Duration {
    Duration::from_millis(fastrand::choice([0, 0, 1, 5, 40]).unwrap())
}

const EPOCH: u32 = 7;
