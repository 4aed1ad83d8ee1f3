//! Why a connection failed or ended, in words that say what to look at.

use std::io::{self, ErrorKind};

use rustix::io::Errno;
use ws_codec::{ProtocolError, ResponseError};

use crate::{tls, token};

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
    #[error("no connect push in time")]
    TimedOut,
    #[error("{0}{hint}", hint = upgrade_hint(.0))]
    Upgrade(#[from] ResponseError),
    #[error("protocol violation: {0}")]
    Protocol(#[from] ProtocolError),
    #[error("closed with {code} {reason:?}{hint}", hint = token::close_hint(*.code))]
    Closed { code: u16, reason: String },
}

impl Fault {
    /// Whether a real client would try again.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Ended | Self::TimedOut | Self::Upgrade(ResponseError::Status(429 | 503)) => true,
            Self::Socket(kind) => {
                matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
            }
            Self::Closed { code, .. } => (3000..3500).contains(code),
            Self::Dial(_) | Self::Tls(_) | Self::Upgrade(_) | Self::Protocol(_) => false,
        }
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
    match error {
        ResponseError::Status(429 | 503) => " (overloaded or draining)",
        _ => " (check --url)",
    }
}
