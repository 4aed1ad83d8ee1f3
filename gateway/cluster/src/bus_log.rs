//! The log of a node on a plain bus.
//!
//! An event is sent to the bus in the form that any publisher would give it. Every node, this one
//! included, then hears it and appends it to its own log in memory.

use std::sync::Arc;

use async_trait::async_trait;
use doorbell_core::{Command, Error, Page, Publish, PublishResult, Query, Retention};
use doorbell_wire::api::encode_for_bus;

use crate::peers::BrokerPeers;
use crate::{Log, Peers};

pub struct BusLog(pub Arc<BrokerPeers>);

#[async_trait]
impl Log for BusLog {
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult> {
        let link = &self.0.link;
        let (mut results, mut messages) = (Vec::with_capacity(batch.len()), Vec::new());
        for run in batch.chunk_by(|one, next| Arc::ptr_eq(&one.content, &next.content)) {
            let json = encode_for_bus(run).map_err(Error::invalid);
            let message = json.and_then(|json| link.check_size(json.into(), 0));
            results.extend(std::iter::repeat_n(message.map(|it| messages.push(it)), run.len()));
        }
        let sent = link.publish(link.events_subject(), messages).await;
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
