//! What an operator sees: logs, metrics and health.

mod health;
mod kernel;
mod log;
mod metrics;
mod open_descriptors;
mod shedding;
mod system;

pub use health::Health;
pub use kernel::TcpMemory;
pub(crate) use log::throttled;
pub use log::{end_logging, may_log, start_logging};
pub use metrics::Metrics;
pub use shedding::{Shed, Shedding};
