//! The link to NATS.
//!
//! The client library reconnects by itself and drops messages when its queue is full, and its
//! notice of either may be dropped too. Its counters are exact, so they are what is trusted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use anyhow::{Context, Result, anyhow};
use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, Subscriber};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use percent_encoding::percent_decode_str;
use tokio::sync::{Notify, mpsc};
use url::Url;

use super::{Messages, Sender};
use crate::ops::throttled;

struct Link {
    client: Client,
    /// A subject of this link's own. The library's `flush` does not wait for the broker, so a
    /// message to ourselves is the only round trip to be had.
    probe_subject: String,
    echoed: Arc<Notify>,
}

pub async fn connect(url: &Url, subjects: &[String]) -> Result<(Arc<dyn Sender>, Messages)> {
    let (hang_up, mut hung_up) = mpsc::channel(1);
    let options = options(url).subscription_capacity(QUEUED_MAX).event_callback(move |event| {
        match event {
            Event::Disconnected => _ = hang_up.try_send(()),
            Event::ServerError(error) => {
                throttled!(warn, cause = ?error.to_string(), "NATS objects")
            }
            _ => {}
        }
        async {}
    });
    let client = options.connect(&url[url::Position::BeforeHost..url::Position::AfterPort]).await?;

    let probe_subject = format!("{}.probe.{:016x}", subjects[0], fastrand::u64(..));
    let mut subscribers: Vec<Subscriber> = Vec::new();
    for subject in subjects.iter().chain([&probe_subject]) {
        subscribers.push(client.subscribe(subject.clone()).await?);
    }
    let link = Link { client: client.clone(), probe_subject, echoed: Arc::default() };

    let (echoed, counters, probes) = (link.echoed.clone(), client.statistics(), subjects.len());
    let mut received = 0;
    let messages = stream::poll_fn(move |context| {
        for (index, subscriber) in subscribers.iter_mut().enumerate() {
            while let Poll::Ready(message) = subscriber.poll_next_unpin(context) {
                let Some(message) = message else { return Poll::Ready(None) };
                received += 1;
                if index < probes {
                    return Poll::Ready(Some(Ok((index, message.payload))));
                }
                echoed.notify_one();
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
    Ok((Arc::new(link), messages.boxed()))
}

/// Takes the credentials from the URL: a user and password, or a lone token.
fn options(url: &Url) -> ConnectOptions {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // The fewest retries that can be asked for. Ours start from a fresh client.
    let options = ConnectOptions::new().name("doorbell").max_reconnects(1);
    match (url.username(), url.password()) {
        ("", None) => options,
        (token, None) => options.token(decode(token)),
        (user, Some(password)) => options.user_and_password(decode(user), decode(password)),
    }
}

impl Sender for Link {
    fn send<'a>(&'a self, subject: &'a str, messages: Vec<Bytes>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            anyhow::ensure!(self.client.connection_state() == State::Connected, "the bus is down");
            let subject = async_nats::Subject::from(subject);
            for message in messages {
                self.client.publish(subject.clone(), message).await?;
            }
            Ok(self.client.flush().await?)
        })
    }

    fn probe(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.client.publish(self.probe_subject.clone(), Bytes::new()).await.context("probe")?;
            self.echoed.notified().await;
            Ok(())
        })
    }

    fn message_bytes_max(&self) -> usize {
        self.client.max_payload()
    }
}

/// More messages than the library reads in one turn, after which we take them all.
const QUEUED_MAX: usize = 1 << 18;
