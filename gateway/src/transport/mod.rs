//! How messages travel: HTTP on the public port, and the framing of each kind of connection.
//!
//! All of it is bytes in and bytes out. Sockets are the reactor's.

mod body;
mod http;
mod opening;
mod route;
mod wire;

pub use self::http::{Refusal, Unfinished, encode_response, may_hold_head};
pub use route::{Arrival, Route, route};
pub use wire::Wire;
