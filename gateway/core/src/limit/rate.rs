//! So many a second, shared between threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The current second in the upper half, and its count in the lower.
#[derive(Default)]
pub struct Rate(AtomicU64);

impl Rate {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Counts one more in `second`, unless `limit` have been counted in it already.
    pub fn admits(&self, second: u64, limit: u32) -> bool {
        let count = |state: u64| match (state >> 32) as u32 == second as u32 {
            true => ((state as u32) < limit).then_some(state + 1),
            false => Some(second << 32 | 1),
        };
        self.0.fetch_update(Relaxed, Relaxed, count).is_ok()
    }
}
