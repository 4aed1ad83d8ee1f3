//! How messages travel: HTTP on the public port, and the framing of each kind of connection.
//!
//! All of it is bytes in and bytes out. Sockets are the reactor's.

mod arrival;
mod body;
mod http;
mod opening;
mod refusal;
mod route;
mod stream;
mod websocket;
mod wire;

pub use self::http::{Finished, Unfinished, encode_response, may_hold_head, response_pieces};
pub use arrival::Arrival;
pub use refusal::Refusal;
pub use route::{Route, route};
pub use stream::{BINARY, allow_origin, poll_response};
pub use wire::Wire;
