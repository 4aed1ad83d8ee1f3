//! A supervised subscription to a NATS or Redis broker.
//!
//! The subjects are a fixed set from the configuration, so no user's text reaches the broker's
//! protocol and its load does not grow with users. A broker may drop a subscriber without a word,
//! so the link is probed, and any doubt about it is reported as a [`Signal::Gap`].

mod nats;
mod queue;
mod redis;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::ops::throttled;

pub use queue::{Receiver, Signal};

pub struct Bus {
    url: Url,
    subjects: Vec<String>,
    /// Present while the link is up.
    sender: Mutex<Option<Arc<dyn Sender>>>,
}

/// The sending half of a link.
trait Sender: Send + Sync {
    fn send<'a>(&'a self, subject: &'a str, messages: Vec<Bytes>) -> BoxFuture<'a, Result<()>>;

    /// Completes once the broker has answered on the connection that holds the subscriptions.
    fn probe(&self) -> BoxFuture<'_, Result<()>>;

    fn message_bytes_max(&self) -> usize;
}

/// The receiving half: messages with the index of their subject. An error or an end is a break.
type Messages = BoxStream<'static, Result<(usize, Bytes)>>;

impl Bus {
    pub fn new(url: &str, subjects: Vec<String>) -> Result<Self> {
        let url = Url::parse(url).context("it is not a URL")?;
        if !["nats", "redis"].contains(&url.scheme()) || !url.has_host() {
            bail!("it must look like nats://HOST:PORT or redis://HOST:PORT");
        }
        Ok(Self { url, subjects, sender: Mutex::default() })
    }

    /// Keeps the link up for ever. What arrives waits in a queue of `queue_bytes_max`.
    pub fn start(self: &Arc<Self>, queue_bytes_max: usize) -> Receiver {
        let (queue, receiver) = queue::new(queue_bytes_max);
        // The client libraries queue what they read, one dropping past a count and the other
        // without bound. Exempt from the runtime's time slices, this task empties their queue each
        // time that it runs, so ours is the only one that fills.
        tokio::spawn(tokio::task::unconstrained(self.clone().supervise(queue)));
        receiver
    }

    /// Publishes `messages`, in order, to the subject with that index.
    pub async fn send(&self, subject: usize, messages: Vec<Bytes>) -> Result<()> {
        let sender = self.sender.lock().clone().context("the bus is down")?;
        let sending = sender.send(&self.subjects[subject], messages);
        timeout(SILENCE_MAX, sending).await.context("the broker does not answer")?
    }

    /// The largest message that the broker takes, as far as it has said.
    pub fn message_bytes_max(&self) -> usize {
        self.sender.lock().as_ref().map_or(usize::MAX, |sender| sender.message_bytes_max())
    }

    async fn supervise(self: Arc<Self>, queue: queue::Sender) {
        // The rest of the URL may hold a password.
        let broker = &self.url[url::Position::BeforeHost..url::Position::AfterPort];
        let mut delay = RETRY_MIN;
        loop {
            let Err(error) = self.listen(&queue, broker).await;
            if self.sender.lock().take().is_some() {
                queue.signal(Signal::Down);
                delay = RETRY_MIN;
            }
            throttled!(warn, broker, cause = ?format!("{error:#}"), "the bus is down; retrying");
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = RETRY_MAX.min(delay * 2);
        }
    }

    /// Runs one link until it breaks.
    async fn listen(&self, queue: &queue::Sender, broker: &str) -> Result<Infallible> {
        let connecting = async {
            match self.url.scheme() {
                "nats" => nats::connect(&self.url, &self.subjects).await,
                _ => redis::connect(&self.url, &self.subjects).await,
            }
        };
        let (sender, mut messages) =
            timeout(SILENCE_MAX, connecting).await.context("no answer")??;
        let probe = || async { timeout(SILENCE_MAX, sender.probe()).await.context("no answer")? };
        let watch = async {
            probe().await?;
            tracing::info!(broker, "the bus is up");
            *self.sender.lock() = Some(sender.clone());
            queue.signal(Signal::Up);
            loop {
                sleep(PROBE_INTERVAL).await;
                probe().await?;
            }
        };
        let receive = async {
            loop {
                let (subject, body) = messages.next().await.context("the broker hung up")??;
                queue.push(subject, body);
            }
        };
        tokio::select! {
            biased;
            broken = receive => broken,
            broken = watch => broken,
        }
    }
}

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// With the interval, a frozen link is noticed within six seconds.
const SILENCE_MAX: Duration = Duration::from_secs(4);
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(2);
