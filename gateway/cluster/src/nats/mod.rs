//! NATS, with JetStream where it is an engine.
//!
//! The [`Connector`] is the one way to it, for the bus, the engine and the consumers.

mod chain;
mod connection;
mod connector;
mod in_order;
mod replay;
mod revocations;
mod sequence;
mod store;
mod streams;
mod sweep;

pub use connector::Connector;
pub(crate) use streams::Streams;
