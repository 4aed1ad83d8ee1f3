//! Why a connection failed or ended, in words that say what to look at.

use std::io::{self, ErrorKind};

use rustix::io::Errno;
use ws_codec::{ProtocolError, ResponseError};

use crate::tls;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the generator cannot connect: {0}{hint}", hint = dial_hint(.0))]
    Dial(io::Error),
    #[error("{0}")]
    Socket(ErrorKind),
    #[error("TLS: {0}{hint}", hint = tls::hint(.0))]
    Tls(#[from] rustls::Error),
    #[error("closed without a close frame")]
    Ended,
    #[error("no connect push in time (check --url and --protocol)")]
    TimedOut,
    #[error("{0}{hint}", hint = upgrade_hint(.0))]
    Upgrade(#[from] ResponseError),
    #[error("protocol violation: {0}")]
    Protocol(#[from] ProtocolError),
    #[error("the stream was refused with status {0}{hint}", hint = status_hint(*.0))]
    Refused(u16),
    #[error("the response is not a stream of events (check --url and --protocol)")]
    NoEventStream,
    #[error("closed with {code} {reason:?}{hint}", hint = close_hint(*.code))]
    Closed { code: u16, reason: String },
    #[error("refused with {code} {reason:?}")]
    Error { code: u16, reason: String, is_temporary: bool },
    #[error("told to disconnect")]
    SentAway,
    #[error(
        "the client is not in its user's channel (check --user and --namespace; an SDK needs it in its token or from the gateway)"
    )]
    NoOwnChannel,
    #[error("the client is not in the channel of the broadcasts (check --broadcast-channel)")]
    NoSharedChannel,
}

impl Fault {
    /// Whether a real client would try again.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Ended | Self::TimedOut => true,
            Self::Refused(status) | Self::Upgrade(ResponseError::Status(status)) => {
                matches!(status, 429 | 503)
            }
            Self::Socket(kind) => {
                matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
            }
            Self::Closed { code, .. } => matches!(code, 1001 | 3000..3500 | 4000..4500),
            Self::Error { is_temporary, .. } => *is_temporary,
            _ => false,
        }
    }

    /// Whether no gateway was there, at the address or behind its proxy.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Dial(error) => error.kind() == ErrorKind::ConnectionRefused,
            Self::Refused(status) | Self::Upgrade(ResponseError::Status(status)) => *status >= 500,
            _ => matches!(self, Self::Socket(_)),
        }
    }

    pub fn is_about_sign_in(&self) -> bool {
        // In turn: unauthorized, token expired, connection expired and invalid token.
        matches!(self, Self::Closed { code, .. } | Self::Error { code, .. } if [101, 109, 3005, 3500].contains(code))
    }
}

fn dial_hint(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::ADDRNOTAVAIL) => " (out of ports, or a --source that this host lacks)",
        Some(Errno::MFILE) => " (out of descriptors: raise --processes)",
        Some(Errno::NOSPC) => " (out of epoll watches: raise fs.epoll.max_user_watches)",
        _ => "",
    }
}

fn upgrade_hint(error: &ResponseError) -> &'static str {
    if let ResponseError::Status(status) = error { status_hint(*status) } else { " (check --url)" }
}

fn close_hint(code: u16) -> &'static str {
    if code == 3004 {
        " (the gateway's log says why; a webhook or the session check may have failed)"
    } else {
        ""
    }
}

fn status_hint(status: u16) -> &'static str {
    match status {
        403 => " (check the Origin in --header)",
        429 | 503 => " (overloaded or draining)",
        _ => " (check --url)",
    }
}
