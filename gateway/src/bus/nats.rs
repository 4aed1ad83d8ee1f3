//! The link to NATS.
//!
//! The client library reconnects by itself and drops messages when its queue is full, and its
//! notice of either may be dropped too. Its counters are exact, so they are what is trusted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::connection::State;
use async_nats::jetstream::{self, stream::Stream};
use async_nats::{Client, ConnectOptions, Event, Subscriber};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use percent_encoding::percent_decode_str;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::timeout;
use url::Url;

use super::Messages;
use crate::ops::throttled;

pub struct Link {
    /// All that we send goes by this. Where there are requests, it is a connection of its own, so
    /// that their replies do not enter the count that shows a loss.
    pub requests: Client,
    pub jetstream: jetstream::Context,
    /// The engine's stream, while it is known to be there.
    pub stream: Mutex<Option<Arc<Stream>>>,
    /// A subject of this link's own. The library's `flush` does not wait for the broker, so a
    /// message to ourselves is the only round trip to be had.
    probe_subject: String,
    probes_sent: AtomicU64,
    /// The number of the last probe that came back.
    echoed: watch::Receiver<u64>,
}

pub(super) async fn connect(
    url: &Url,
    subjects: &[String],
    requests: bool,
) -> Result<(Link, Messages)> {
    let (hang_up, mut hung_up) = mpsc::channel(1);
    let options =
        options(Some(url)).subscription_capacity(QUEUED_MAX).event_callback(move |event| {
            match event {
                Event::Disconnected => _ = hang_up.try_send(()),
                Event::ServerError(error) => {
                    throttled!(warn, cause = ?error.to_string(), "NATS objects")
                }
                _ => {}
            }
            async {}
        });
    let client = options.connect(address(url)).await?;
    let requests = if requests {
        self::options(Some(url)).connect(address(url)).await?
    } else {
        client.clone()
    };

    let last = subjects.last().context("there is no subject")?;
    let probe_subject = format!("{last}.probe.{:016x}", fastrand::u64(..));
    let mut subscribers: Vec<Subscriber> = Vec::new();
    for subject in subjects.iter().chain([&probe_subject]) {
        subscribers.push(client.subscribe(subject.clone()).await?);
    }
    let (echo, echoed) = watch::channel(0);
    let link = Link {
        jetstream: jetstream::new(requests.clone()),
        requests,
        stream: Mutex::default(),
        probe_subject,
        probes_sent: AtomicU64::new(0),
        echoed,
    };

    let (counters, probes) = (client.statistics(), subjects.len());
    let mut received = 0;
    let messages = stream::poll_fn(move |context| {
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
            return Poll::Ready(Some(Err(anyhow!(
                "messages came faster than they could be taken"
            ))));
        }
        let broke = hung_up.poll_recv(context).is_ready() || counters.connects.load(Relaxed) > 1;
        if broke { Poll::Ready(None) } else { Poll::Pending }
    });
    Ok((link, messages.boxed()))
}

/// The URL without its credentials.
pub(super) fn address(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}

/// Takes the credentials from the URL, if one is given: a user and password, or a lone token.
pub fn options(url: Option<&Url>) -> ConnectOptions {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // The fewest retries that can be asked for. Ours start from a fresh client.
    let options = ConnectOptions::new().name("doorbell").max_reconnects(1);
    match url.map_or(("", None), |url| (url.username(), url.password())) {
        ("", None) => options,
        (token, None) => options.token(decode(token)),
        (user, Some(password)) => options.user_and_password(decode(user), decode(password)),
    }
}

impl Link {
    pub(super) async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        ensure!(self.requests.connection_state() == State::Connected, "the bus is down");
        let subject = async_nats::Subject::from(subject);
        for message in messages {
            self.requests.publish(subject.clone(), message).await?;
        }
        Ok(self.requests.flush().await?)
    }

    pub(super) async fn probe(&self) -> Result<()> {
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
