//! `doorbell-loadgen run`, as a user runs it: against a mock that misbehaves on request, and
//! against the real gateway.

mod accounting;
mod harness;
mod mistakes;
mod mock;
mod real_gateway;
