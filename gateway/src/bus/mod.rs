//! A supervised subscription to a NATS or Redis broker.
//!
//! The subjects are a fixed set from the configuration, so no user's text reaches the broker's
//! protocol and its load does not grow with users. A broker may drop a subscriber without a word,
//! so the link is probed, and any doubt about it is reported as a [`Signal::Gap`].

mod address;
mod handover;
mod nats;
mod overlap;
mod queue;
mod redis;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::config;
use crate::ops::throttled;
use overlap::Overlap;
use queue::Queue;

pub use self::redis::Link as RedisLink;
pub use address::{redis_address, refuse_options};
pub use nats::{Link as NatsLink, options as nats_options};
pub use queue::Signal;

pub struct Bus {
    broker: Broker,
    subjects: Vec<String>,
    /// Present while it is up.
    link: Mutex<Option<Link>>,
    overlap: Mutex<Overlap>,
    queue: Queue,
    queue_bytes_max: usize,
}

pub enum Broker {
    /// `requests` is whether a link has a second connection, for JetStream.
    Nats {
        url: Url,
        requests: bool,
    },
    Redis(Box<self::redis::Servers>),
}

/// The sending half of a link.
#[derive(Clone)]
pub enum Link {
    Nats(Arc<nats::Link>),
    Redis(Arc<self::redis::Link>),
}

/// The receiving half: messages with the index of their subject. An error or an end is a break.
type Messages = BoxStream<'static, Result<(usize, Bytes)>>;

impl Broker {
    pub fn from_url(url: &str) -> Result<Self> {
        match url.split_once("://") {
            Some(("nats" | "tls", _)) => Self::nats(url, false),
            Some(("redis" | "rediss", _)) => {
                Self::redis(&config::Redis { address: vec![url.into()], ..Default::default() })
            }
            _ => bail!("it must look like nats://HOST:PORT or redis://HOST:PORT"),
        }
    }

    pub fn nats(url: &str, requests: bool) -> Result<Self> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| ["nats", "tls"].contains(&url.scheme()) && url.has_host());
        let url = url.context("it must look like nats://HOST:PORT")?;
        refuse_options(&url, &[])?;
        Ok(Self::Nats { url, requests })
    }

    pub fn redis(config: &config::Redis) -> Result<Self> {
        Ok(Self::Redis(Box::new(self::redis::Servers::new(config)?)))
    }

    /// For logs. It holds no password.
    fn describe(&self) -> String {
        match self {
            Self::Nats { url, .. } => nats::address(url),
            Self::Redis(servers) => servers.describe(),
        }
    }

    async fn connect(&self, subjects: &[String]) -> Result<(Link, Messages)> {
        match self {
            Self::Nats { url, requests } => nats::connect(url, subjects, *requests)
                .await
                .map(|(link, messages)| (Link::Nats(link.into()), messages)),
            Self::Redis(servers) => servers
                .connect(subjects)
                .await
                .map(|(link, messages)| (Link::Redis(link.into()), messages)),
        }
    }
}

impl Link {
    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        match self {
            Self::Nats(link) => link.send(subject, messages).await,
            Self::Redis(link) => link.send(subject, messages).await,
        }
    }

    /// Completes once the broker has answered on the connection that holds the subscriptions.
    async fn probe(&self) -> Result<()> {
        match self {
            Self::Nats(link) => link.probe().await,
            Self::Redis(link) => link.probe().await,
        }
    }
}

impl Bus {
    /// What arrives will wait in a queue of `queue_bytes_max`.
    pub fn new(broker: Broker, subjects: Vec<String>, queue_bytes_max: usize) -> Self {
        let (link, overlap, queue) = Default::default();
        Self { broker, subjects, link, overlap, queue, queue_bytes_max }
    }

    /// Tells one broker and set of subjects from another. It holds no password.
    pub fn describe(&self) -> String {
        format!("{} on {}", self.subjects.join(", "), self.broker.describe())
    }

    pub fn subject(&self, index: usize) -> &str {
        &self.subjects[index]
    }

    pub fn link(&self) -> Result<Link> {
        self.link.lock().clone().context("the bus is down")
    }

    /// Keeps the link up, until the task is aborted.
    pub fn start(self: &Arc<Self>) -> AbortHandle {
        // The client libraries queue what they read, one dropping past a count and the other
        // without bound. Exempt from the runtime's time slices, this task empties their queue each
        // time that it runs, so ours is the only one that fills.
        tokio::spawn(tokio::task::unconstrained(self.clone().supervise())).abort_handle()
    }

    /// Waits for signals, and appends a batch of them. The batch before must have been carried out.
    pub async fn receive(&self, signals: &mut Vec<Signal>) {
        self.queue.receive(signals).await;
    }

    /// Publishes `messages`, in order.
    pub async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        timeout(SILENCE_MAX, self.link()?.send(subject, messages))
            .await
            .context("the broker does not answer")?
    }

    /// The largest message that the broker takes, as far as it has said.
    pub fn message_bytes_max(&self) -> usize {
        match &*self.link.lock() {
            Some(Link::Nats(link)) => link.requests.max_payload(),
            Some(Link::Redis(_)) => self::redis::MESSAGE_BYTES_MAX,
            None => usize::MAX,
        }
    }

    fn pass(&self, signal: Signal) {
        self.overlap.lock().pass(signal, |signal| self.queue.push(signal, self.queue_bytes_max));
    }

    async fn supervise(self: Arc<Self>) {
        let broker = &self.broker.describe();
        let mut delay = RETRY_MIN;
        loop {
            let Err(error) = self.listen(broker).await;
            if self.link.lock().take().is_some() {
                self.pass(Signal::Down);
                delay = RETRY_MIN;
            }
            throttled!(warn, broker, cause = ?format!("{error:#}"), "the bus is down; retrying");
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = RETRY_MAX.min(delay * 2);
        }
    }

    /// Runs one link until it breaks.
    async fn listen(&self, broker: &str) -> Result<Infallible> {
        let connecting = self.broker.connect(&self.subjects);
        let (link, mut messages) =
            timeout(SILENCE_MAX, connecting).await.context("no answer")??;
        let probe = || async { timeout(SILENCE_MAX, link.probe()).await.context("no answer")? };
        let watch = async {
            probe().await?;
            tracing::info!(broker, "the bus is up");
            *self.link.lock() = Some(link.clone());
            self.pass(Signal::Up);
            loop {
                sleep(PROBE_INTERVAL).await;
                probe().await?;
            }
        };
        let receive = async {
            loop {
                let (subject, body) = messages.next().await.context("the broker hung up")??;
                self.pass(Signal::Message { subject, body });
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
pub const SILENCE_MAX: Duration = Duration::from_secs(4);
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(2);
