//! The log in memory, made to answer as late as one across a network.

use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use doorbell_cluster::Log;
use doorbell_core::{Error, Page, Publish, PublishResult, Query, Retention};

/// A history is read at one poll and answered at the next, so events come before and between.
pub struct LateLog(pub Arc<dyn Log>);

#[async_trait]
impl Log for LateLog {
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult> {
        self.0.append(batch).await
    }

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Page, Error> {
        let (page, mut has_waited) = (self.0.read(channel, retention, query).await, false);
        let wait = |_: &mut std::task::Context| match std::mem::replace(&mut has_waited, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        std::future::poll_fn(wait).await;
        page
    }

    async fn clear(&self, channel: &str) -> Result<(), Error> {
        self.0.clear(channel).await
    }

    fn reads_at_once(&self) -> bool {
        false
    }
}
