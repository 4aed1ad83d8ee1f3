//! A supervised subscription to a broker.
//!
//! The subjects are a fixed set from the configuration, so no user's text reaches the broker's
//! protocol and its load does not grow with users. A broker may drop a subscriber without a word,
//! so the link is probed, and any doubt about it is reported as a [`Signal::Gap`].

mod handover;
mod overlap;
mod queue;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use doorbell_core::{Error, throttled};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use overlap::Overlap;
use parking_lot::Mutex;
use queue::Queue;
pub use queue::Signal;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::broker::{Broker, Connected, Connection, Store};
use crate::setup::{Setup, Subjects};

pub struct Link {
    broker: Box<dyn Broker>,
    pub(crate) subjects: Subjects,
    current: Mutex<Option<Up>>,
    overlap: Mutex<Overlap>,
    pub(crate) queue: Queue,
    queue_bytes_max: usize,
}

/// What a link has while it is up.
type Up = (Arc<dyn Connection>, Option<Arc<dyn Store>>);

impl Link {
    /// What arrives will wait in a queue of `queue_bytes_max`.
    pub(crate) fn new(Setup { broker, subjects }: Setup, queue_bytes_max: usize) -> Self {
        let (current, overlap, queue) = Default::default();
        Self { broker, subjects, current, overlap, queue, queue_bytes_max }
    }

    /// Names the broker and the events' subject, with no password.
    pub fn describe(&self) -> String {
        format!("{} on {}", self.events_subject(), self.broker.describe())
    }

    /// Whether the link that `description` is of has the same events. It may list more subjects.
    pub fn has_events_of(&self, description: &str) -> bool {
        description.split_once(" on ").is_some_and(|(subjects, broker)| {
            subjects.split(", ").next() == Some(self.events_subject())
                && broker == self.broker.describe()
        })
    }

    pub fn is_up(&self) -> bool {
        self.current.lock().is_some()
    }

    /// Keeps the link up, until the task is aborted.
    pub fn start(self: &Arc<Self>) -> AbortHandle {
        // The client libraries queue what they read, one dropping past a count and the other
        // without bound. Exempt from the runtime's time slices, this task empties their queue each
        // time that it runs, so ours is the only one that fills.
        tokio::spawn(tokio::task::unconstrained(self.clone().supervise())).abort_handle()
    }

    /// Publishes `messages`, in order.
    pub(crate) async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<(), Error> {
        let send = async { self.connection()?.send(subject, messages).await };
        let sent = timeout(SILENCE_MAX, send).await.context("the broker does not answer").flatten();
        sent.map_err(|error| Error::internal().because(format!("{error:#}")))
    }

    /// Fails if the broker would refuse `message` with `overhead` bytes more.
    pub(crate) fn check_size(&self, message: Bytes, overhead: usize) -> Result<Bytes, Error> {
        match self.connection().map(|it| it.message_bytes_max().saturating_sub(overhead)) {
            Ok(limit) if message.len() > limit => {
                Err(Error::invalid(format!("the broker takes at most {limit} bytes")))
            }
            _ => Ok(message),
        }
    }

    pub(crate) fn store(&self) -> Result<Arc<dyn Store>, Error> {
        let store = self.current.lock().as_ref().and_then(|(_, store)| store.clone());
        store.context(DOWN).map_err(failed)
    }

    pub(crate) fn events_subject(&self) -> &str {
        &self.subjects.heard[0]
    }

    fn connection(&self) -> Result<Arc<dyn Connection>> {
        self.current.lock().as_ref().map(|(connection, _)| connection.clone()).context(DOWN)
    }

    fn pass(&self, signal: Signal) {
        self.overlap.lock().pass(signal, |signal| self.queue.push(signal, self.queue_bytes_max));
    }

    async fn supervise(self: Arc<Self>) {
        let broker = &self.broker.describe();
        let mut delay = RETRY_MIN;
        loop {
            let Err(error) = self.listen(broker).await;
            if self.current.lock().take().is_some() {
                self.pass(Signal::Down);
                delay = RETRY_MIN;
            }
            throttled!(warn, broker, cause = ?format!("{error:#}"), "the bus is down; retrying");
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = RETRY_MAX.min(delay * 2);
        }
    }

    /// Runs one connection until it breaks.
    async fn listen(&self, broker: &str) -> Result<Infallible> {
        let connecting = self.broker.connect(&self.subjects.heard);
        let Connected { connection, store, mut messages } =
            timeout(SILENCE_MAX, connecting).await.context("no answer")??;
        let probe =
            || async { timeout(SILENCE_MAX, connection.probe()).await.context("no answer")? };
        let watch = async {
            probe().await?;
            tracing::info!(broker, "the bus is up");
            *self.current.lock() = Some((connection.clone(), store));
            self.pass(Signal::Up);
            loop {
                sleep(PROBE_INTERVAL).await;
                probe().await?;
            }
        };
        let receive = async {
            loop {
                let (subject, body) = messages.next().await.context("the broker hung up")??;
                self.pass(Signal::Message(subject, body));
            }
        };
        tokio::select! {
            biased;
            broken = receive => broken,
            broken = watch => broken,
        }
    }
}

/// Waits for `work`, which is a call to `store`.
pub async fn within_time<T>(store: &dyn Store, work: BoxFuture<'_, Result<T>>) -> Result<T, Error> {
    let result = timeout(SILENCE_MAX, work).await.context("the broker does not answer").flatten();
    result.inspect_err(|_| store.handle_failure()).map_err(failed)
}

/// Logs a broker's failure, and makes it the caller's error.
pub fn failed(error: anyhow::Error) -> Error {
    let cause = format!("{error:#}");
    throttled!(warn, ?cause, "the engine failed");
    Error::internal().because(cause)
}

const DOWN: &str = "the bus is down";
pub const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// With the interval, a frozen link is noticed within six seconds.
pub const SILENCE_MAX: Duration = Duration::from_secs(4);
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(2);
