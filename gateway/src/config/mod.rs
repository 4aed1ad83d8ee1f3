//! What an operator can set: the keys, their defaults, and where values come from.
//!
//! Every field here is a public name. The defaults double as the schema: they are what tells a
//! known key from an unknown one, and which variables to look for.

mod advice;
mod catalog;
mod channel;
mod client;
mod conform;
mod engine;
mod environment;
mod file;
mod ingest;
mod load;
mod pattern;
mod proxy;
mod range;
mod renamed;
mod review;
mod schema;
mod secret;
mod source;
mod text;
mod transport;
mod validate;
mod yaml;

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use channel::{ChannelOptions, Channels, DataFormat, RecoveryMode};
pub use client::{Client, Token};
pub use engine::{Engine, EngineType, Redis, RedisTls};
pub use ingest::{Ingest, Preset};
pub use load::{Loaded, load};
pub use pattern::Pattern;
pub use proxy::{Proxy, Rpc};
pub use secret::Secret;
pub use source::*;
pub use transport::{Emulation, HttpServer, HttpStream, Tls, WebSocket};

/// Declares a section, with each key's default beside it.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$attribute:meta])* $field:ident: $type:ty $(= $default:expr)?,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::config::section!(@default $($default)?),)* }
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
use section;

section! {
    /// A whole configuration.
    Config {
        http_server: HttpServer,
        http_api: HttpApi,
        grpc_api: GrpcApi,
        consumers: Vec<Consumer>,
        client: Client,
        channel: Channels,
        rpc: Rpc,
        proxies: Vec<Proxy>,
        notify: Notify,
        websocket: WebSocket,
        uni_websocket: WebSocket,
        sse: HttpStream,
        http_stream: HttpStream,
        uni_sse: HttpStream,
        uni_http_stream: HttpStream,
        emulation: Emulation,
        ingest: Vec<Ingest>,
        bus: Bus,
        engine: Engine,
        limits: Limits,
        runtime: Runtime,
        log: Log,
        prometheus: Prometheus,
        node: Node,
        shutdown: Shutdown,
        upgrade: Upgrade,
        pid_file: String,
        /// Empty means `$STATE_DIRECTORY`, or else `doorbell-state` in the working folder.
        state_dir: String,
    }
}

section! {
    HttpApi {
        key: Secret,
        insecure: bool,
        disabled: bool,
        /// Served on the public port, even if there is an internal one.
        external: bool,
        error_mode: ErrorMode,
        handler_prefix: String = "/api".into(),
    }
}

section! {
    Notify {
        cookie_name: String = "doorbell_token".into(),
        /// Clients told of a gap per second, since each will call the backend.
        resync_rate: u32 = 5000,
    }
}

section! {
    Bus {
        /// A secret, because it may hold a password.
        url: Secret,
        subject: String = "doorbell.publish".into(),
        affects_readiness: bool = true,
    }
}

section! {
    /// Sizes are in bytes.
    Limits {
        header_size: usize = 32 * KIB,
        request_body_size: usize = 16 * MIB,
        payload_size: usize = MIB,
        #[serde(with = "humantime_serde")]
        handshake_timeout: Duration = Duration::from_secs(10),
        #[serde(with = "humantime_serde")]
        message_timeout: Duration = Duration::from_secs(30),
        /// Work a second for one client, where a plain command is 1. More is not lost, but waits.
        message_rate: u32 = 2000,
        /// The same, for all of a user's connections together.
        user_message_rate: u32 = 10_000,
        /// Zero is no limit.
        address_connection_limit: u32,
        /// Input read but not yet handled, from those who have signed in or shown the API key.
        partial_input_bytes: usize = 256 * MIB,
        /// All that is held for those who have not.
        stranger_bytes: usize = 64 * MIB,
        /// History and presence that are being read, or sent, for those who asked.
        reply_bytes: usize = 256 * MIB,
        /// Output that the kernel has not taken yet, for the whole process.
        unsent_bytes: usize = 1024 * MIB,
        socket_send_buffer: usize = 64 * KIB,
        /// Zero is three quarters of the pressure threshold in `tcp_mem`.
        kernel_tcp_bytes: u64,
        /// Bytes a second.
        fanout_min_rate: usize = MIB,
        #[serde(with = "humantime_serde")]
        fanout_timeout: Duration = Duration::from_secs(60),
        /// History and idempotency keys in the embedded engine.
        history_bytes: usize = 256 * MIB,
        /// Those in force at one time.
        revocations: usize = 1_000_000,
        /// Calls to webhooks and key servers that may be in flight.
        webhook_calls: u32 = 256,
        /// How long a grant outlives its expiry while its refresh webhook fails.
        #[serde(with = "humantime_serde")]
        refresh_outage: Duration = Duration::from_secs(300),
        /// Events accepted but not yet handed to every socket, for the whole process.
        pending_event_bytes: usize = 64 * MIB,
    }
}

section! {
    Runtime {
        reactors: NonZeroUsize = cores().min(REACTORS_MAX),
        /// Whether a turn's writes go in one system call, where the host allows it.
        io_uring: bool = true,
        workers: NonZeroUsize = cores(),
        queue_size: NonZeroUsize = cores().saturating_mul(JOBS_PER_CORE),
    }
}

section! {
    Node {
        /// Empty means the host's name and the port.
        name: String,
    }
}

section! {
    Shutdown {
        #[serde(with = "humantime_serde")]
        timeout: Duration = Duration::from_secs(30),
    }
}

section! {
    Upgrade {
        /// Of the clients that an upgrade interrupts, those closed per second.
        drain_rate: NonZeroU32 = NonZeroU32::new(1000).unwrap(),
    }
}

section! {
    Log {
        level: LogLevel = LogLevel::Info,
    }
}

section! {
    Prometheus {
        /// `/metrics` needs no key on the public port.
        enabled: bool,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
    None,
}

/// How the API reports an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ErrorMode {
    /// In the body of a success.
    #[default]
    #[serde(rename = "")]
    Body,
    /// By the protocol's own status.
    Transport,
}

impl Config {
    pub fn history_meta_ttl(&self, options: &ChannelOptions) -> Duration {
        Some(options.history_meta_ttl)
            .filter(|ttl| !ttl.is_zero())
            .unwrap_or(self.channel.history_meta_ttl)
    }

    pub fn node_name(&self) -> String {
        match self.node.name.as_str() {
            "" => format!(
                "{}_{}",
                rustix::system::uname().nodename().to_string_lossy(),
                self.http_server.port
            ),
            name => name.into(),
        }
    }
}

fn cores() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// A set of reactors is one machine word.
pub const REACTORS_MAX: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// About a second of the costliest token checks.
const JOBS_PER_CORE: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
