//! The pace of large fan-outs, set by how much TCP memory the kernel has left.
//!
//! A payload is stored once here, but the kernel copies it for every socket and keeps each copy
//! until it is acknowledged. When those copies pass `tcp_mem`, it starves every socket on the host.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// An allowance of bytes, which reactors spend and a sampler of the kernel's state renews.
#[derive(Default)]
pub struct Governor {
    allowance: AtomicI64,
    /// A fan-out has asked since the last sample.
    wanted: Mutex<bool>,
    asked: Condvar,
}

impl Governor {
    /// The bytes that fan-outs may still write before the next sample.
    pub fn allowance(&self) -> usize {
        *self.wanted.lock() = true;
        self.asked.notify_one();
        self.allowance.load(Relaxed).try_into().unwrap_or(0)
    }

    pub fn spend(&self, bytes: usize) {
        self.allowance.fetch_sub(bytes as i64, Relaxed);
    }

    /// Renews the allowance from a sample, and returns whether a fan-out has asked since the last.
    pub fn renew(&self, headroom_bytes: u64, reactors: usize) -> bool {
        let allowance =
            (headroom_bytes / HEADROOM_SHARES).min(BYTES_PER_REACTOR_MAX * reactors as u64);
        self.allowance.store(allowance as i64, Relaxed);
        std::mem::take(&mut self.wanted.lock())
    }

    /// For the sampler: sleeps until a fan-out starts, or for `span`.
    pub fn rest(&self, span: Duration) {
        self.asked.wait_while_for(&mut self.wanted.lock(), |wanted| !*wanted, span);
    }
}

/// Other processes see the same headroom at the same moment, so each takes only a share.
const HEADROOM_SHARES: u64 = 32;
/// More than a reactor can write between two samples.
const BYTES_PER_REACTOR_MAX: u64 = 8 << 20;
