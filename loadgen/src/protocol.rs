//! What clients speak.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, clap::ValueEnum)]
pub enum Protocol {
    /// /notify over WebSocket
    Notify,
    /// /notify over server-sent events
    Sse,
    /// The JSON protocol of Centrifugo's SDKs, over WebSocket
    Centrifugo,
    /// Socket.IO 4 over WebSocket
    #[value(name = "socketio")]
    SocketIo,
    /// The events of /notify, from a server that sends no greeting
    #[value(hide = true)]
    Nchan,
}

impl Protocol {
    /// The one that Doorbell serves at that URL, unless its paths have been changed.
    pub fn usual_at(url: &Url) -> Self {
        let path = url.path().trim_end_matches('/');
        match url.scheme() {
            _ if path.ends_with("/socket.io") => Self::SocketIo,
            _ if path.ends_with("/connection/websocket") => Self::Centrifugo,
            "http" | "https" => Self::Sse,
            _ => Self::Notify,
        }
    }

    pub fn usual_path(self) -> &'static str {
        match self {
            Self::Notify | Self::Sse | Self::Nchan => "/notify",
            Self::Centrifugo => "/connection/websocket",
            Self::SocketIo => "/socket.io/",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Notify | Self::Nchan => "WebSocket",
            Self::Sse => "server-sent events",
            Self::Centrifugo => "Centrifugo's protocol",
            Self::SocketIo => "Socket.IO",
        }
    }
}

/// Whether clients reach `url` through TLS.
pub fn has_tls(url: &Url) -> bool {
    matches!(url.scheme(), "wss" | "https")
}

/// The same URL for a plain HTTP request.
pub fn as_http(url: &Url) -> Result<Url> {
    let is_known = matches!(url.scheme(), "ws" | "wss" | "http" | "https");
    ensure!(is_known, "--url must start with ws://, wss://, http:// or https://");
    let mut http = url.clone();
    let scheme = if has_tls(url) { "https" } else { "http" };
    http.set_scheme(scheme).expect("these schemes can replace each other");
    Ok(http)
}
