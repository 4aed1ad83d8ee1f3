//! The ways by which a backend's commands arrive.

pub mod api;
pub mod bus;
pub mod cluster;
pub mod consumer;
pub mod door;
pub mod emulation;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod ingest;
mod legacy;
pub mod template;
