//! The ways by which a backend's commands arrive.

pub mod api;
pub mod bus;
pub mod cluster;
pub mod consumer;
pub mod emulation;
#[cfg(feature = "grpc")]
pub mod grpc;
mod legacy;
#[cfg_attr(not(feature = "mongodb"), allow(dead_code))]
pub mod template;
