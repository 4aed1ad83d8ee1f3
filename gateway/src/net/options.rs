//! The sections of the configuration for ports and threads.

use std::net::IpAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use doorbell_core::hub::REACTORS_MAX;
use doorbell_core::options::{self as core, Secret};
use doorbell_core::section;
use ipnet::IpNet;

use super::tls;

pub struct Options {
    pub core: Arc<core::Options>,
    pub wire: doorbell_wire::Options,
    pub server: HttpServer,
    pub runtime: Runtime,
    pub shutdown: Shutdown,
    pub upgrade: Upgrade,
    pub tls: Option<tls::Identity>,
    pub proxies: Vec<IpNet>,
}

section! {
    HttpServer {
        /// Empty means every interface.
        address: String,
        port: u16 = 8000,
        /// More public listeners: `IP:PORT`, or `unix:PATH`.
        extra_addresses: Vec<String>,
        /// Empty means the same as `address`.
        internal_address: String,
        internal_port: Option<u16>,
        tls: Tls,
        path_prefix: String,
        /// Addresses and networks.
        trusted_proxies: Vec<String>,
        forwarded_header: String = "X-Forwarded-For".into(),
        /// Trusted proxies begin each connection with a PROXY header.
        proxy_protocol: bool,
    }

    Tls {
        enabled: bool,
        /// A path, or the PEM text.
        cert_pem: String,
        key_pem: Secret,
        ticket_keys: Vec<Secret>,
    }

    Runtime {
        reactors: NonZeroUsize = cores().min(REACTORS_MAX),
        /// Whether a turn's writes go in one system call, where the host allows it.
        io_uring: bool = true,
        workers: NonZeroUsize = cores(),
        queue_size: NonZeroUsize = cores().saturating_mul(JOBS_PER_CORE),
    }

    Shutdown {
        timeout: Duration = Duration::from_secs(30),
    }

    Upgrade {
        /// Of the clients that an upgrade interrupts, those closed per second.
        drain_rate: NonZeroU32 = NonZeroU32::new(1000).unwrap(),
    }
}

impl Options {
    /// Whether what a peer says of its clients is believed. One with no address is on a Unix socket.
    pub fn is_proxy(&self, peer: Option<IpAddr>) -> bool {
        peer.is_none_or(|peer| self.proxies.iter().any(|it| it.contains(&peer.to_canonical())))
    }
}

impl HttpServer {
    /// The internal port, if it is one apart from the public port.
    pub fn separate_internal_port(&self) -> Option<u16> {
        self.internal_port.filter(|&port| port == 0 || port != self.port)
    }

    pub fn proxies(&self) -> Result<Vec<IpNet>> {
        let network = |text: &String| {
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).with_context(|| {
                format!("http_server.trusted_proxies: {text:?} is neither an address nor a network")
            })
        };
        self.trusted_proxies.iter().map(network).collect()
    }
}

fn cores() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// About a second of the costliest token checks.
const JOBS_PER_CORE: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
