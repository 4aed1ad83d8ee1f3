//! The link to Redis: one connection that subscribes, and one that publishes.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use redis::aio::{MultiplexedConnection, PubSubSink};
use redis::{AsyncConnectionConfig, Client, Value};
use url::Url;

use super::{Messages, Sender};

struct Link {
    subscriber: PubSubSink,
    publisher: MultiplexedConnection,
}

pub async fn connect(url: &Url, subjects: &[String]) -> Result<(Arc<dyn Sender>, Messages)> {
    let client = Client::open(url.as_str())?;
    // The supervisor's own timeouts cover both connections.
    let untimed =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let publisher = client.get_multiplexed_async_connection_with_config(&untimed).await?;
    let (mut subscriber, stream) = client.get_async_pubsub().await?.split();
    for subject in subjects {
        subscriber.subscribe(subject).await?;
    }
    let subjects = subjects.to_vec();
    let messages = stream.map(move |message| {
        let subject = subjects.iter().position(|subject| subject == message.get_channel_name());
        Ok((subject.unwrap_or_default(), Bytes::copy_from_slice(message.get_payload_bytes())))
    });
    Ok((Arc::new(Link { subscriber, publisher }), messages.boxed()))
}

impl Sender for Link {
    fn send<'a>(&'a self, subject: &'a str, messages: Vec<Bytes>) -> BoxFuture<'a, Result<()>> {
        let mut pipeline = redis::pipe();
        for message in &messages {
            pipeline.publish(subject, &message[..]).ignore();
        }
        Box::pin(async move { Ok(pipeline.exec_async(&mut self.publisher.clone()).await?) })
    }

    fn probe(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.subscriber.clone().ping::<Value>().await?;
            Ok(redis::cmd("PING").exec_async(&mut self.publisher.clone()).await?)
        })
    }

    fn message_bytes_max(&self) -> usize {
        MESSAGE_BYTES_MAX
    }
}

/// By default Redis cuts off a subscriber that stays this far behind.
const MESSAGE_BYTES_MAX: usize = 8 << 20;
