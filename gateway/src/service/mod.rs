//! What is done for backends and clients, whichever way they came: commands, sign-in, webhooks
//! and reports.

mod backend;
mod calls;
mod executor;
mod forwarding;
mod gate;
mod outbound;
mod reading;
mod reports;
mod session_check;
mod state;
mod this_node;
pub mod tokens;
mod users;
#[cfg(feature = "grpc")]
mod verbatim;
mod webhook;

pub use backend::Backend;
pub use calls::SessionCalls;
use doorbell_core::metrics::Counter;
pub use executor::Executor;
pub use gate::{Inside, PassOn};
pub use reports::{Pause, Reporter, signing_key};
pub use state::{Folder, SavedRevocations};
pub use this_node::ThisNode;
#[cfg(feature = "grpc")]
pub use verbatim::Verbatim;
pub use webhook::WebhookClients;

pub struct Options {
    pub connection_tokens: tokens::Verifier,
    /// Set where subscription tokens have keys of their own.
    pub subscription_tokens: Option<tokens::Verifier>,
    pub webhook_clients: WebhookClients,
    pub node_name: String,
}

doorbell_core::metrics! {
    /// Calls to webhooks.
    webhook_calls: Counter,
    /// Calls to webhooks that got no usable answer in time.
    webhook_failures: Counter,
    /// Reports that the backend has taken.
    reports_sent: Counter,
    /// Calls to reports.endpoint that failed, and are made again.
    report_failures: Counter,
}
