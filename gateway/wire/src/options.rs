//! The sections of the configuration for clients' endpoints.

use std::sync::Arc;

use doorbell_core::options::{self as core, KIB};
use doorbell_core::section;
use http::{HeaderMap, Uri};

use crate::http::Origins;

pub struct Options {
    pub core: Arc<core::Options>,
    pub endpoints: Endpoints,
    pub origins: Origins,
    /// What a proxy may leave in front of every path.
    pub path_prefix: String,
    /// The header in which proxies name the client's address.
    pub forwarded_header: String,
    /// The request headers that some webhook lists.
    pub backend_headers: Vec<String>,
    /// Serve only requests whose `Host` is a loopback name, so that DNS rebinding gains nothing.
    pub loopback_only: bool,
    /// Tells from a plain request's head who is calling.
    pub recognize: Box<Recognize>,
}

pub type Recognize = dyn Fn(&Uri, &HeaderMap) -> Caller + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// It has shown a key of the API, or of an ingest entry.
    Backend,
    /// It says that its body is signed with an ingest entry's key, which only the whole body can show.
    Signer,
    Stranger,
}

section! {
    Endpoints {
        notify: Notify,
        websocket: WebSocket,
        uni_websocket: WebSocket,
        sse: HttpStream,
        http_stream: HttpStream,
        uni_sse: HttpStream,
        uni_http_stream: HttpStream,
        emulation: Emulation,
        /// The configuration has it in the section `socketio`, beside keys that are not ours.
        #[serde(skip)]
        socketio: WebSocket,
    }

    Notify {
        cookie_name: String = "doorbell_token".into(),
        /// Clients told of a gap per second, since each will call the backend.
        resync_rate: u32 = 5000,
    }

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

    HttpStream {
        enabled: bool,
        /// Empty means `/connection/` and the section's name.
        handler_prefix: String,
        max_request_body_size: usize = 64 * KIB,
    }

    Emulation {
        handler_prefix: String = "/emulation".into(),
        max_request_body_size: usize = 64 * KIB,
    }
}

impl Endpoints {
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
        if self.socketio.handler_prefix.is_empty() {
            self.socketio.handler_prefix = "/socket.io".into();
        }
    }
}
