//! How things are spelled: bytes in, and the core's plain types out, and the other way round.
//!
//! Each client protocol is one folder that implements [`Protocol`]. `http` is what carries them,
//! `api` is what backends say, and `schema` is generated from `gateway/proto`. Nothing here owns a
//! socket or keeps a connection's state.

#![allow(missing_docs, reason = "only the gateway uses it, and a plain name needs no comment")]

pub mod api;
pub mod centrifugo;
pub mod handover;
pub mod http;
pub mod notify;
pub mod options;
pub mod schema;
pub mod socketio;
pub mod webhook;

mod connection;
mod protocol;

pub use connection::{Framing, Wire};
pub use options::Options;
pub use protocol::{Endpoint, Format, Protocol, Receipts, WebSocketEnding};
