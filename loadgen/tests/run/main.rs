//! `doorbell-loadgen`, as a user runs it: against a mock that misbehaves on request, and
//! against the real gateway.

mod accounting;
mod bench;
mod clients;
mod doctor;
mod harness;
mod mistakes;
mod mock;
mod page;
mod probe;
mod real_gateway;
mod servers;
mod started;
mod tls;
mod verdicts;
