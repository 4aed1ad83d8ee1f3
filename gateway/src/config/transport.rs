//! How clients reach the node: its ports, and the endpoints on them.

use super::{Config, KIB, Secret, section};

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
}

section! {
    Tls {
        enabled: bool,
        /// A path, or the PEM text.
        cert_pem: String,
        key_pem: Secret,
        ticket_keys: Vec<Secret>,
    }
}

section! {
    /// `websocket` is on unless disabled, and `uni_websocket` off unless enabled. The latter's
    /// limits and compression also govern `/notify`.
    WebSocket {
        enabled: bool,
        disabled: bool,
        /// Empty means `/connection/` and the section's name.
        handler_prefix: String,
        message_size_limit: usize = 64 * KIB,
        compression: bool,
        compression_level: u32 = 1,
        compression_min_size: usize,
        /// Zero is ten times the limit on a message.
        decompressed_message_size_limit: usize,
        disable_disconnect_push: bool,
        disable_closing_handshake: bool,
    }
}

section! {
    HttpStream {
        enabled: bool,
        /// Empty means `/connection/` and the section's name.
        handler_prefix: String,
        max_request_body_size: usize = 64 * KIB,
    }
}

section! {
    Emulation {
        handler_prefix: String = "/emulation".into(),
        max_request_body_size: usize = 64 * KIB,
    }
}

impl Config {
    pub fn has_emulation(&self) -> bool {
        self.sse.enabled || self.http_stream.enabled
    }

    /// These sections share their types, so their paths' defaults cannot stand beside the key.
    pub fn fill_default_paths(&mut self) {
        for (path, section) in [
            (&mut self.websocket.handler_prefix, "websocket"),
            (&mut self.uni_websocket.handler_prefix, "uni_websocket"),
            (&mut self.sse.handler_prefix, "sse"),
            (&mut self.http_stream.handler_prefix, "http_stream"),
            (&mut self.uni_sse.handler_prefix, "uni_sse"),
            (&mut self.uni_http_stream.handler_prefix, "uni_http_stream"),
        ] {
            if path.is_empty() {
                *path = format!("/connection/{section}");
            }
        }
    }
}

impl HttpServer {
    /// The internal port, if it is one apart from the public port.
    pub fn separate_internal_port(&self) -> Option<u16> {
        self.internal_port.filter(|&port| port == 0 || port != self.port)
    }
}
