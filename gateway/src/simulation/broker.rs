//! A broker in memory that delays what it carries, drops connections and messages, and cuts nodes
//! off. As a cluster, it has a server for each node.
//!
//! It runs on the runtime's paused clock. As an engine, it keeps every event for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_cluster::broker::{
    Appended, Broker, Connected, Connection, Incoming, Records, Server, Store,
};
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
    pub is_clustered: bool,
    /// Until then all that one node sends to another is lost, and neither is told so.
    route_broken_until: BTreeMap<(usize, usize), Instant>,
    histories: BTreeMap<String, Vec<Bytes>>,
    /// Each channel with each idempotency key that it has had.
    keys: BTreeSet<(String, String)>,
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
        let mut setup = if is_engine {
            Setup::engine(access, "v1", ["", ""])
        } else {
            Setup::bus(access, "bus")
        };
        setup.started = Duration::ZERO;
        setup
    }

    /// Resets a node's connection. What was on its way there is lost.
    pub fn reset(&mut self, node: usize) {
        self.subscribers.remove(&node);
    }

    pub fn cut_off(&mut self, node: usize, span: Duration) {
        self.cut_off_until.insert(node, Instant::now() + span);
    }

    /// Breaks the way from one server of a cluster to another.
    pub fn break_route(&mut self, from: usize, to: usize, span: Duration) {
        if self.is_clustered && from != to {
            self.route_broken_until.insert((from, to), Instant::now() + span);
        }
    }

    fn publish(&self, from: usize, subject: &str, message: &Bytes) {
        let has_route =
            |to| self.route_broken_until.get(&(from, to)).is_none_or(|&end| end <= Instant::now());
        for (_, subscriber) in self.subscribers.iter().filter(|&(&node, _)| has_route(node)) {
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
            Some((
                access.travel(arrival).await.map(|()| Incoming::Message(subject, message)),
                (access, inbox),
            ))
        });
        let store = self.is_engine.then(|| access.clone() as Arc<dyn Store>);
        let is_clustered = broker.is_clustered;
        let id = if is_clustered { self.node.to_string() } else { String::new() };
        let server = Server { id, is_clustered, confirms: true };
        Ok(Connected { connection: access, store, server, messages: messages.boxed() })
    }
}

#[async_trait]
impl Connection for Access {
    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        self.reach().await?;
        messages.iter().for_each(|message| self.broker.lock().publish(self.node, subject, message));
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
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Appended> {
        self.reach().await?;
        let mut broker = self.broker.lock();
        if !broker
            .keys
            .insert((publish.channel.to_string(), publish.content.idempotency_key.clone()))
        {
            return Ok(Appended::default());
        }
        let history = broker.histories.entry(publish.channel.to_string()).or_default();
        let position = Position { offset: history.len() as u64 + 1, epoch: EPOCH };
        let record = record::frame(position, body);
        history.push(record.clone());
        broker.publish(self.node, "v1.events", &record);
        Ok(Appended { position: Some(position), sent: Some(record) })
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

    async fn renew_epoch(&self, _: &str, _: Retention) -> Result<()> {
        unreachable!("no simulated source loses an event")
    }

    async fn renew_all_epochs(&self) -> Result<()> {
        unreachable!("no simulated source loses an event")
    }

    fn forget_cached(&self) {}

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
