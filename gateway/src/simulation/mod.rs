//! The production reactors, sessions and hub, on a fake clock, network and pool.
//!
//! Everything runs on the test's thread and draws on one seeded generator, so a run can be replayed.

mod cases;
mod client;
mod engine;
mod handover;
mod leaving;
mod model;
mod network;
mod overload;
mod pool;
mod random;
mod reader;
mod scale;
mod world;
