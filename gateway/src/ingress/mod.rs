//! The ways by which a backend's commands arrive. Each reads its own format, and hands commands to
//! the executor.

pub mod api;
mod calls;
pub mod consumer;
pub mod emulation;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod ingest;
mod keys;
pub mod logout;
mod mapping;
pub mod options;
pub mod socketio;

use std::sync::Arc;

use doorbell_core::metrics::Counter;
use doorbell_core::options::Current;
pub use options::Options;

use crate::service::Executor;

#[derive(Clone)]
pub struct Ingress {
    pub executor: Arc<Executor>,
    pub options: Current<Options>,
    pub metrics: Arc<Metrics>,
}

impl Ingress {
    pub fn count_wrong_key(&self) {
        doorbell_core::metrics::count(&self.executor.shared.metrics.refused, "api_key");
    }
}

doorbell_core::metrics! {
    /// API calls answered with 429 because the reactors were behind.
    api_throttled: Counter,
    /// Publishes by the API that were refused as invalid.
    api_invalid: Counter,
    /// Messages from durable sources that were carried out.
    consumed: Counter,
    /// Messages from durable sources that were passed over as invalid.
    consumer_invalid: Counter,
    /// Messages from durable sources that held no event, as when a filter ruled it out.
    consumer_filtered: Counter,
    /// Times that the engine failed a consumer's message, which is then tried again.
    consumer_retries: Counter,
    /// Times that a consumer could not reach its broker, or had to start over.
    consumer_failures: Counter,
    /// Times that a consumer found that its broker had dropped messages.
    consumer_gaps: Counter,
    /// Calls to /ingest that were refused, in whole or in part.
    ingest_refused: Counter,
    /// Logouts from an identity provider that were carried out.
    logouts: Counter,
    /// Calls to /oidc/logout that were refused, or failed.
    logouts_refused: Counter,
}
