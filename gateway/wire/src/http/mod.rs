//! HTTP on the public port, as bytes in and bytes out. Sockets are the reactor's.

mod arrival;
pub mod body;
pub(crate) mod cors;
mod origin;
mod plain;
mod refusal;
mod route;
pub(crate) mod stream;
pub(crate) mod websocket;

use std::borrow::Cow;

pub use arrival::Arrival;
pub use cors::allow_origin;
pub use origin::{Origin, Origins};
pub(crate) use plain::keeps_alive;
pub use plain::{Finished, Unfinished, may_hold_head, response_pieces};
pub use refusal::Refusal;
pub(crate) use route::Routed;
pub use route::{Route, route};
pub use stream::{BINARY, poll_response, receipts_response};

use crate::Options;

/// The head of a client's request, after its origin has been checked.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub request: &'a ws_codec::Request<'a>,
    pub origin: Origin,
    pub options: &'a Options,
}

/// The first value of a query parameter that is not empty.
pub(crate) fn parameter<'a>(request: &ws_codec::Request<'a>, name: &str) -> Option<Cow<'a, str>> {
    let pairs = request.query().split('&').filter(|pair| pair.starts_with(name));
    let mut pairs = pairs.flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
    pairs.find(|(found, value)| found == name && !value.is_empty()).map(|(_, value)| value)
}
