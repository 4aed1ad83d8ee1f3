//! What an operator sees: logs, metrics and health.

mod health;
mod log;
mod metrics;
mod system;

pub use health::Health;
pub(crate) use log::throttled;
pub use log::{Throttle, start_logging};
pub use metrics::Metrics;
