//! What Doorbell decides, apart from how anything is spelled or carried: events, commands, the hub
//! that routes them, the session of one client, and the limits.
//!
//! Nothing here opens a socket, starts a task or knows a protocol's format.

#![allow(missing_docs, reason = "only the gateway uses it, and a plain name needs no comment")]

pub mod alias;
pub mod clock;
pub mod delta;
pub mod headers;
pub mod hub;
pub mod journal;
pub mod json;
pub mod limit;
pub mod metrics;
pub mod online;
pub mod options;
pub mod random;
pub mod rooms;
pub mod session;

mod claims;
mod command;
mod cursor;
mod error;
mod event;
mod glob;
mod history;
mod ids;
mod outcome;
mod receipt;
mod revocations;
mod tag_filter;

pub use claims::*;
pub use command::*;
pub use cursor::Cursor;
pub use error::*;
pub use event::*;
pub use glob::Glob;
pub use history::*;
pub use ids::{ClientId, Ids, NodeIdentity, is_valid_ticket};
pub use outcome::*;
pub use receipt::*;
pub use revocations::{Revocation, Revocations};
pub use tag_filter::{FilterNode, TagFilter};

/// Logs as `tracing`'s macro of that level does, but at most 20 lines a second from this place. It
/// is for whatever a peer can cause at will. The metrics count every occurrence.
#[macro_export]
macro_rules! throttled {
    ($level:ident, $($arguments:tt)+) => {{
        static RATE: $crate::limit::Rate = $crate::limit::Rate::new();
        if RATE.admits($crate::clock::unix_seconds(), 20) {
            tracing::$level!($($arguments)+);
        }
    }};
}

/// Whether `text` is one or more ASCII letters, digits and `marks`.
pub fn is_name(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}

/// The start of a text that may quote a peer's input, which can be of any size.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
