//! The log of a node on a plain bus.
//!
//! An event is sent to the bus in the form that any publisher would give it. Every node, this one
//! included, then hears it and appends it to its own log in memory.

use std::sync::Arc;

use async_trait::async_trait;
use doorbell_core::{Command, Error, Page, Publish, PublishResult, Query, Retention};
use doorbell_wire::api::encode_for_bus;
use doorbell_wire::schema::each;

use crate::peers::BrokerPeers;
use crate::{Log, Peers};

pub struct BusLog(pub Arc<BrokerPeers>);

#[async_trait]
impl Log for BusLog {
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult> {
        let link = &self.0.link;
        let (mut results, mut messages) = (Vec::with_capacity(batch.len()), Vec::<Vec<u8>>::new());
        for run in batch.chunk_by(|one, next| Arc::ptr_eq(&one.content, &next.content)) {
            let json = encode_for_bus(run).map_err(Error::invalid);
            let line = json.and_then(|json| link.check_size(json, 0));
            // The broker's cost is by the message, and a message may have many lines.
            let added = line.map(|line| match messages.last_mut() {
                Some(last)
                    if last.len() + line.len() < JOINED_BYTES_MAX.min(link.message_bytes_max()) =>
                {
                    last.push(b'\n');
                    last.extend(line);
                }
                _ => messages.push(line),
            });
            results.extend(std::iter::repeat_n(added, run.len()));
        }
        let sent = link.publish(link.events_subject(), each(messages)).await;
        results.into_iter().map(|encoded| encoded.and(sent.clone()).map(|()| None)).collect()
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Page, Error> {
        self.0.local.memory.read(channel, retention, query).await
    }

    async fn clear(&self, channel: &str) -> Result<(), Error> {
        self.0.ask(Command::RemoveHistory(channel.into())).await?.confirmed()
    }

    fn reads_at_once(&self) -> bool {
        true
    }
}

const JOINED_BYTES_MAX: usize = 32 * 1024;
