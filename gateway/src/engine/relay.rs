//! The engine of a node on a plain bus.
//!
//! What changes a channel is sent to the bus, in the form that any publisher would give it, and
//! comes back to every node's embedded engine. What is read is this node's own.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;

use super::{Answer, Engine, MemoryEngine, Page, Pending, Publish, Query, Retention};
use crate::bus::Bus;
use crate::protocol::api::{Control, Emulation};
use crate::protocol::{ClientInfo, Error, Position, PresenceResult, PushBody, is_default};

pub struct RelayEngine {
    pub bus: Arc<Bus>,
    pub local: Arc<MemoryEngine>,
}

/// The subjects to listen to, given `bus.subject`. Commands other than publishing have their own,
/// so that the broker's permissions can keep them from a mere publisher.
pub fn subjects(subject: &str) -> Vec<String> {
    vec![subject.to_owned(), format!("{subject}.control")]
}
const PUBLISH_SUBJECT: usize = 0;
pub const CONTROL_SUBJECT: usize = 1;

impl RelayEngine {
    fn encode(&self, message: &impl Serialize) -> Answer<Bytes> {
        let message =
            serde_json::to_vec(message).map_err(|error| Error::bad_request().because(error))?;
        match self.bus.message_bytes_max() {
            limit if message.len() > limit => {
                Err(Error::bad_request().because(format!("the broker takes at most {limit} bytes")))
            }
            _ => Ok(message.into()),
        }
    }

    async fn send(&self, subject: usize, messages: Vec<Bytes>) -> Answer<()> {
        self.bus
            .send(self.bus.subject(subject), messages)
            .await
            .map_err(|cause| Error::internal().because(cause))
    }
}

impl Engine for RelayEngine {
    fn reads_at_once(&self) -> bool {
        true
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        #[derive(Serialize)]
        struct Request<'a, P> {
            channels: Vec<&'a str>,
            #[serde(flatten)]
            publication: P,
            #[serde(skip_serializing_if = "is_default")]
            skip_history: bool,
            #[serde(skip_serializing_if = "str::is_empty")]
            idempotency_key: &'a str,
            #[serde(skip_serializing_if = "str::is_empty")]
            version_epoch: &'a str,
        }

        let mut encoded = Vec::with_capacity(batch.len());
        let mut messages = Vec::new();
        for run in batch.chunk_by(|one, next| Arc::ptr_eq(&one.content, &next.content)) {
            let content = &run[0].content;
            let message = self.encode(&Request {
                channels: run.iter().map(|publish| publish.channel.as_str()).collect(),
                publication: content.publication.textual(),
                skip_history: content.skip_history,
                idempotency_key: &content.idempotency_key,
                version_epoch: &content.version_epoch,
            });
            encoded.extend(std::iter::repeat_n(
                message.map(|message| messages.push(message)),
                run.len(),
            ));
        }
        Box::pin(async move {
            let sent = self.send(PUBLISH_SUBJECT, messages).await;
            encoded
                .into_iter()
                .map(|encoded| encoded.and_then(|()| sent.clone()).map(|()| None))
                .collect()
        })
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        self.local.history(channel, retention, query)
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        self.tell_others(json!({"method": "history_remove", "payload": {"channel": channel}}))
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        self.local.add_presence(channel, info);
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        self.local.remove_presence(channel, client);
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        self.local.presence(channel)
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        self.local.announce(channel, visit);
    }

    fn emulate(&self, request: Emulation) -> Pending<'_, Answer<()>> {
        self.tell_others(json!({"method": "emulate", "payload": request}))
    }

    fn tell_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.send(CONTROL_SUBJECT, vec![self.encode(&envelope)?]).await })
    }

    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        Box::pin(async move {
            let sent =
                async { self.send(CONTROL_SUBJECT, vec![self.encode(&control)?]).await }.await;
            // It will not come back to this node, and a logout here must not wait for a retry.
            if sent.is_err() && matches!(control, Control::Disconnect(_)) {
                self.local.control(personal, control).await?;
            }
            sent
        })
    }
}
