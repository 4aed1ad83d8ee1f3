//! A supervised subscription to a broker.
//!
//! The subjects are a fixed set from the configuration, so no user's text reaches the broker's
//! protocol and its load does not grow with users. A broker may drop a subscriber without a word,
//! so the link is probed. A cluster may lose messages while the link holds, so nodes compare what
//! they hear, by their [heartbeats]. Any doubt is reported as a [`Signal::Gap`].

mod handover;
mod heartbeats;
mod listening;
mod overlap;
mod queue;
mod sending;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use doorbell_core::{Error, Ids, throttled};
use doorbell_wire::schema::node::node_message::Body;
use futures_util::future::BoxFuture;
use heartbeats::Heartbeats;
use overlap::Overlap;
use parking_lot::Mutex;
use queue::Queue;
pub use queue::Signal;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::broker::{Broker, Connection, Server, Store};
use crate::setup::{Setup, Subjects};

pub struct Link {
    broker: Box<dyn Broker>,
    pub(crate) subjects: Subjects,
    pub(crate) node: String,
    state: watch::Sender<State>,
    overlap: Mutex<Overlap>,
    pub(crate) queue: Queue,
    queue_bytes_max: usize,
    pub(crate) heartbeats: Mutex<Heartbeats>,
    /// There is a heartbeat or an ack to send.
    has_outgoing: Notify,
    /// The time of the last of our heartbeats that all have acknowledged.
    acknowledged: watch::Sender<u64>,
    /// A node has been heard that may know what this one has missed.
    pub(crate) catch_up_due: Notify,
    /// Takes the messages that must not wait in the queue, each with its sender.
    pub(crate) on_urgent: OnceLock<Box<dyn Fn(String, Body) + Send + Sync>>,
}

enum State {
    /// With the cause.
    Down(String),
    /// It waits a moment for the other nodes' heartbeats.
    Meeting(Arc<Up>),
    Up(Arc<Up>),
}

/// One connection of a link.
pub(crate) struct Up {
    connection: Arc<dyn Connection>,
    store: Option<Arc<dyn Store>>,
    server: Server,
}

impl Link {
    /// What arrives will wait in a queue of `queue_bytes_max`.
    pub(crate) fn new(setup: Setup, ids: &Ids, name: String, queue_bytes_max: usize) -> Self {
        let Setup { broker, subjects, started } = setup;
        Self {
            broker,
            subjects,
            node: ids.node.clone(),
            state: watch::Sender::new(State::Down("connecting".into())),
            overlap: Mutex::default(),
            queue: Queue::default(),
            queue_bytes_max,
            heartbeats: Heartbeats::new(ids, name, started).into(),
            has_outgoing: Notify::new(),
            acknowledged: watch::Sender::new(0),
            catch_up_due: Notify::new(),
            on_urgent: OnceLock::new(),
        }
    }

    /// Names the broker and the events' subject, with no password.
    pub fn describe(&self) -> String {
        format!("{} on {}", self.events_subject(), self.broker.describe())
    }

    /// Whether another process's link, given by its [`describe`](Self::describe), has the same
    /// broker and the same subject for events. That description may list further subjects.
    pub fn has_events_of(&self, description: &str) -> bool {
        description.split_once(" on ").is_some_and(|(subjects, broker)| {
            subjects.split(", ").next() == Some(self.events_subject())
                && broker == self.broker.describe()
        })
    }

    pub fn is_up(&self) -> bool {
        self.up().is_ok()
    }

    /// Why the link is down, if it is.
    pub(crate) fn failure(&self) -> Option<String> {
        if let State::Down(cause) = &*self.state.borrow() { Some(cause.clone()) } else { None }
    }

    pub(crate) fn up(&self) -> Result<Arc<Up>, Error> {
        match &*self.state.borrow() {
            State::Down(cause) => Err(Error::internal().because(format!("{DOWN}: {cause}"))),
            State::Meeting(up) | State::Up(up) => Ok(up.clone()),
        }
    }

    /// Waits until a new connection knows the other nodes. Returns false if the link is down.
    pub(crate) async fn has_met_nodes(&self) -> bool {
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| !matches!(state, State::Meeting(_))).await;
        matches!(state.as_deref(), Ok(State::Up(_)))
    }

    /// Drops what the engine's store has cached about the broker. On a plain bus it does nothing.
    pub(crate) fn forget_cached(&self) {
        self.up().iter().flat_map(|up| &up.store).for_each(|store| store.forget_cached());
    }

    pub(crate) fn events_subject(&self) -> &str {
        &self.subjects.heard[0]
    }

    /// Queues a record behind all that has come so far, as if it had been sent to this node.
    pub(crate) fn enqueue(&self, record: Bytes) {
        self.pass(Signal::Message(self.own_subject(), record));
    }

    /// The index of the subject that is for this node alone.
    fn own_subject(&self) -> usize {
        self.subjects.heard.len() - 1
    }

    fn pass(&self, signal: Signal) {
        self.overlap.lock().pass(signal, |signal| self.queue.push(signal, self.queue_bytes_max));
    }
}

impl Up {
    pub fn store(&self) -> &dyn Store {
        self.store.as_deref().expect("only the nodes of an engine ask for it")
    }
}

/// Waits for `work`, which is a call to `store`.
pub async fn within_time<T>(store: &dyn Store, work: BoxFuture<'_, Result<T>>) -> Result<T, Error> {
    let result = timeout(SILENCE_MAX, work).await.context(NO_ANSWER).flatten();
    // The broker may have come back without what it had.
    result.inspect_err(|_| store.forget_cached()).map_err(failed)
}

/// Logs a broker's failure, and makes it the caller's error.
pub fn failed(error: anyhow::Error) -> Error {
    let cause = format!("{error:#}");
    throttled!(warn, cause, "the engine failed");
    Error::internal().because(cause)
}

const DOWN: &str = "the bus is down";
pub const NO_ANSWER: &str = "the broker does not answer";
pub const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait for any answer of the broker's.
pub const SILENCE_MAX: Duration = Duration::from_secs(4);
