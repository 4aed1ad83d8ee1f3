//! What the tests stand on: the real binary, real brokers, and clients that share no code with it.
//!
//! Everything listens on a free loopback port and stops when dropped. Helpers panic on the
//! unexpected, so a test states only what it is about.

mod backend;
mod broker;
mod certificate;
mod client;
mod clusters;
mod events;
mod gateway;
mod port;
mod process;
mod proxy;
pub mod raw;
pub mod script;
mod sdk;
pub mod token;

use std::thread;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::backend::{Backend, Call};
pub use self::broker::{Broker, BrokerKind};
pub use self::certificate::Certificate;
pub use self::client::{Client, Upgrade};
pub use self::clusters::{NatsCluster, RedisCluster, Watched};
pub use self::events::Events;
pub use self::gateway::{API_KEY, Demo, Gateway, http};
pub use self::port::Port;
pub use self::process::{BINARY, Doorbell, Process, anonymous_bytes};
pub use self::proxy::Proxy;
pub use self::raw::Raw;
pub use self::sdk::Sdk;

/// How long any one wait may last. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `poll` yields a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A path whose `cf_connect` parameter holds `request`.
pub fn with_connect_request(path: &str, request: Value) -> String {
    let encoded: String = form_urlencoded::byte_serialize(request.to_string().as_bytes()).collect();
    format!("{path}?cf_connect={encoded}")
}

/// Asserts that `text` holds `part`, and shows both if it does not.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
