//! Sockets: the listeners, the reactors that own clients' connections, TLS, and their threads.

pub mod edge;
pub mod internal;
pub mod listeners;
pub mod options;
pub mod reactor;
pub mod threads;
pub mod tls;

mod kernel;
mod metrics;

use std::sync::Arc;

use doorbell_core::options::Current;
use doorbell_core::session::{Services, Shared};
pub use kernel::TcpMemory;
pub use metrics::Metrics;
pub use options::Options;

/// What every reactor is given.
#[derive(Clone)]
pub struct Handles {
    pub shared: Arc<Shared>,
    pub services: Arc<dyn Services>,
    pub options: Current<Options>,
    pub metrics: Arc<Metrics>,
}
