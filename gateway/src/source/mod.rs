//! The ways by which a backend's commands arrive.

pub mod api;
pub mod bus;
pub mod cluster;
pub mod emulation;
mod legacy;
pub mod template;
