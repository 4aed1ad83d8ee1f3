//! What an operator can set: the keys, their defaults, and where values come from.
//!
//! Each part declares its own sections, and every field is a public name. The defaults double as
//! the schema: they tell a known key from an unknown one, and which variables to look for.

mod advice;
mod catalog;
mod conform;
mod dotenv;
mod environment;
mod file;
mod flags;
mod load;
mod range;
mod reference;
mod renamed;
mod review;
mod schema;
mod text;
mod validate;
mod yaml;

use doorbell_cluster::options::{Bus, Engine};
use doorbell_core::options::{Channels, Client, Journal, Limits, Proxy, Reports, Rpc};
use doorbell_core::section;
use doorbell_wire::options::{Endpoints, WebSocket};
pub use flags::Flags;
pub use load::{Loaded, load};
pub use reference::json_schema;
use serde::{Deserialize, Serialize};

use crate::ingress::consumer::{Consumer, Emitted};
use crate::ingress::ingest::Ingest;
use crate::ingress::options::{GrpcApi, HttpApi};
use crate::net::options::{HttpServer, Runtime, Shutdown, Upgrade};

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
        #[serde(flatten)]
        endpoints: Endpoints,
        socketio: SocketIo,
        ingest: Vec<Ingest>,
        bus: Bus,
        engine: Engine,
        reports: Reports,
        journal: Journal,
        limits: Limits,
        runtime: Runtime,
        log: Log,
        health: Health,
        init: Init,
        prometheus: Prometheus,
        node: Node,
        shutdown: Shutdown,
        upgrade: Upgrade,
        pid_file: String,
        /// Empty means `$STATE_DIRECTORY`, or else `doorbell-state` in the working folder.
        state_dir: String,
    }

    SocketIo {
        #[serde(flatten)]
        endpoint: WebSocket,
        redis: Emitted,
    }

    Node {
        /// Empty means the host's name and the port.
        name: String,
    }

    Log {
        level: LogLevel = LogLevel::Info,
        format: LogFormat = LogFormat::Text,
    }

    Health {
        handler_prefix: String = "/health".into(),
    }

    /// A public route that does nothing, for a browser to open its connection early or a balancer to probe.
    Init {
        enabled: bool,
        handler_prefix: String = "/connection/init".into(),
    }

    Prometheus {
        /// The metrics need no key on the public port.
        enabled: bool,
        handler_prefix: String = "/metrics".into(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    Warn,
    #[serde(alias = "fatal")]
    Error,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

impl Config {
    pub fn node_name(&self) -> String {
        let (host, port) = (rustix::system::uname(), self.http_server.port);
        match self.node.name.as_str() {
            "" => format!("{}_{port}", host.nodename().to_string_lossy()),
            name => name.into(),
        }
    }
}
