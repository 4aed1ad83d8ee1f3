//! What puts each channel's events in order, keeps its history, and brings them to the hubs.

use std::time::Duration;

use async_trait::async_trait;
use doorbell_core::hub::Hub;
use doorbell_core::options::{Current, Options};
use doorbell_core::{Error, Page, Publish, PublishResult, Query, Retention};

#[async_trait]
pub trait Log: Send + Sync {
    /// Publishes each of `batch`, in order.
    async fn append(&self, batch: &[Publish]) -> Vec<PublishResult>;

    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Page, Error>;

    /// Empties a history, and keeps its position.
    async fn clear(&self, channel: &str) -> Result<(), Error>;

    /// Whether [`read`](Self::read) is ready at once, so that a reactor may call it.
    fn reads_at_once(&self) -> bool;
}

/// Cuts a batch into slices of about one turn's work for a reactor. Waiting for room before each
/// keeps a request of any size from overfilling the reactors.
pub fn slices(mut batch: &[Publish]) -> impl Iterator<Item = &[Publish]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |publish: &&Publish| {
            let before = bytes;
            bytes += publish.content.publication.footprint();
            before < SLICE_BYTES
        };
        let length = batch.iter().take(SLICE_EVENTS).take_while(fits).count();
        batch.split_off(..length).filter(|slice| !slice.is_empty())
    })
}

/// Completes when the reactors can take more events.
pub async fn wait_for_room(hub: &Hub, options: &Current<Options>) {
    while !hub.has_room(&options.get()) {
        // Only an overloaded node gets here. Looking again costs less than having every reactor
        // signal every event that it finishes.
        tokio::time::sleep(ROOM_CHECK_INTERVAL).await;
    }
}

/// The first internal error among `results`, such as a broker that is down. The publisher will
/// retry that event, so the caller must fail the events after it too, or they would overtake it.
pub fn outage<T>(results: &[Result<T, Error>]) -> Option<Error> {
    results.iter().filter_map(|result| result.as_ref().err()).find(|it| it.is_internal()).cloned()
}

/// How long a repeated `idempotency_key` publishes nothing.
pub const IDEMPOTENCY_TTL: Duration = Duration::from_secs(300);
const SLICE_EVENTS: usize = 1024;
const SLICE_BYTES: usize = 1 << 20;
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(1);
