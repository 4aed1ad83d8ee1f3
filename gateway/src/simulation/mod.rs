//! The production reactors, sessions, hub and cluster, on a fake clock, network, pool and broker.
//!
//! Everything runs on the test's thread and draws on one seeded generator, so a run can be replayed.

mod broker;
mod cases;
mod client;
mod cluster;
mod handover;
mod leaving;
mod log;
mod model;
mod network;
mod overload;
mod pool;
mod random;
mod reader;
mod scale;
mod world;
