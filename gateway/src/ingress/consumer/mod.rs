//! Durable sources, whose messages wait in a broker until the engine has them.
//!
//! Every reader works from the oldest message that is not acknowledged, and every publish has an
//! idempotency key. So two nodes that overlap send the engine the same sequence, and it keeps one
//! copy, in order. A lease only saves them from doing the work twice.

mod emitter;
mod format;
mod intake;
mod jetstream;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mongodb")]
mod mongo;
mod options;
#[cfg(feature = "postgresql")]
mod postgres;
mod redis;
mod unacknowledged;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use emitter::Emitter;
use intake::Intake;
pub use options::{Consumer, Emitted};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Ingress;

/// The enabled consumers, checked but not yet connected.
pub struct Consumers {
    durable: Vec<(String, Arc<dyn Reader>)>,
    emitter: Option<Arc<Emitter>>,
}

/// Consuming goes on until this is dropped.
pub struct Consuming {
    /// What they have not read waits in its broker, so a node that drains may stop them.
    pub durable: JoinSet<Infallible>,
    _emitter: JoinSet<Infallible>,
}

#[async_trait]
trait Reader: Send + Sync {
    /// Connects, and feeds `intake` until something breaks.
    async fn read(&self, intake: &mut Intake) -> Result<Infallible>;

    /// Whether a `read` that was dropped has yet to tell the broker how far it came.
    fn is_leaving(&self) -> bool {
        false
    }
}

impl Consumers {
    pub fn new(consumers: &[Consumer], emitted: &Emitted) -> Result<Self> {
        let mut all = Vec::new();
        for consumer in consumers.iter().filter(|consumer| consumer.enabled) {
            let name = &consumer.name;
            let readers = readers(consumer).with_context(|| format!("consumers, {name:?}"))?;
            all.extend(readers.into_iter().map(|reader| (name.clone(), reader.into())));
        }
        let emitter = emitted.is_on().then(|| Emitter::new(emitted).map(Arc::new));
        Ok(Self { durable: all, emitter: emitter.transpose().context("socketio.redis")? })
    }

    /// Subscribes to Socket.IO's emitters, whose messages Redis does not keep. `is_first` says that
    /// no other process can have heard them so far.
    pub async fn listen(&self, ingress: &Ingress, is_first: bool) {
        if let Some(emitter) = &self.emitter {
            emitter.clone().listen(ingress.clone(), is_first).await;
        }
    }

    pub fn start(&self, ingress: &Ingress) -> Consuming {
        let task = |(name, reader)| supervise(name, reader, ingress.clone());
        let emitter = self.emitter.clone().map(|it| (emitter::NAME.into(), it as Arc<dyn Reader>));
        Consuming {
            durable: self.durable.iter().cloned().map(task).collect(),
            _emitter: emitter.into_iter().map(task).collect(),
        }
    }

    /// Gives readers that have been stopped a moment to take leave of their brokers.
    pub async fn await_leaving(&self) {
        let left = async {
            while self.durable.iter().any(|(_, reader)| reader.is_leaving()) {
                sleep(POLL_INTERVAL / 25).await;
            }
        };
        let _ = timeout(LEAVING_MAX, left).await;
    }
}

fn readers(consumer: &Consumer) -> Result<Vec<Box<dyn Reader>>> {
    match consumer.r#type.as_str() {
        "redis_stream" => redis::readers(&consumer.redis_stream),
        "nats_jetstream" => Ok(vec![jetstream::reader(&consumer.nats_jetstream)?]),
        #[cfg(feature = "mongodb")]
        "mongodb" => Ok(vec![mongo::reader(&consumer.mongodb)?]),
        #[cfg(feature = "kafka")]
        "kafka" => Ok(vec![kafka::reader(&consumer.kafka)?]),
        #[cfg(feature = "postgresql")]
        "postgresql" => Ok(vec![postgres::reader(&consumer.postgresql)?]),
        kind if ["kafka", "mongodb", "postgresql"].contains(&kind) => {
            bail!("this build has no {kind} consumer; build with `--features {kind}`")
        }
        other => bail!(
            "the type {other:?} is not supported: choose redis_stream, nats_jetstream, kafka, \
             postgresql or mongodb"
        ),
    }
}

async fn supervise(name: String, reader: Arc<dyn Reader>, ingress: Ingress) -> Infallible {
    let mut attempt = 0;
    loop {
        attempt += 1;
        let mut intake = Intake::new(name.clone(), attempt, ingress.clone());
        let Err(error) = reader.read(&mut intake).await;
        intake.count_failure(&doorbell_cluster::cause_of(&error));
        sleep(reconnect_delay()).await;
    }
}

/// The delay is random, so that nodes which lost a broker together do not come back together.
fn reconnect_delay() -> Duration {
    RECONNECT_DELAY.mul_f64(0.5 + fastrand::f64())
}

/// Awaits a request to a broker, and fails after `SILENCE_MAX`, since the link may have frozen.
async fn with_timeout<T, E: Into<anyhow::Error>>(
    request: impl IntoFuture<Output = Result<T, E>>,
) -> Result<T> {
    timeout(SILENCE_MAX, request).await.context("the broker does not answer")?.map_err(Into::into)
}

/// How long a node may be silent, or unable to publish, before another takes its place.
const TAKEOVER: Duration = Duration::from_secs(5);
/// How long one read waits for a message, and how often a node that stands by asks for the lease.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const SILENCE_MAX: Duration = Duration::from_secs(10);
const LEAVING_MAX: Duration = Duration::from_secs(2);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
