//! A ledger with a limit.

use std::sync::Arc;

use super::{Charge, Ledger};

/// A limit on bytes in use. The last quarter is kept for small charges, so that a few greedy peers
/// cannot shut out the ordinary ones.
#[derive(Clone)]
pub struct Budget {
    pub(super) ledger: Arc<Ledger>,
    pub(super) limit: usize,
    pub(super) is_known: bool,
    /// The key that sets the limit.
    pub key: &'static str,
}

impl Budget {
    /// More than an ordinary request or message takes, with its token and cookies.
    pub const SMALL_BYTES: usize = 8 * 1024;

    /// Charges `bytes` if the limit allows. A peer that has signed in or shown the API key is never
    /// refused a small charge.
    pub fn take(&self, bytes: usize) -> Option<Charge> {
        let is_ordinary = self.is_known && bytes <= Self::SMALL_BYTES;
        Some(self.charge(bytes)).filter(|_| is_ordinary || self.allows(bytes))
    }

    /// For bytes that must be held whatever the limit says.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.ledger.charge(bytes)
    }

    /// Whether a holding of this size, which has been charged already, may stay.
    pub fn allows(&self, bytes: usize) -> bool {
        let reserve = if bytes <= Self::SMALL_BYTES { 0 } else { self.limit / 4 };
        self.ledger.bytes() <= self.limit - reserve
    }

    pub fn is_tight(&self) -> bool {
        !self.allows(usize::MAX)
    }
}
