//! The production reactors, sessions and hub, on a fake clock, network and pool.
//!
//! Everything runs on the test's thread and draws on one seeded generator, so a run can be replayed.

mod cases;
mod client;
mod network;
mod pool;
mod world;
