//! Bytes in use, counted so that no way of freeing them can forget the count.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Ledger(AtomicUsize);

/// Bytes that stay on a ledger until this is dropped.
pub struct Charge {
    ledger: Arc<Ledger>,
    bytes: usize,
}

impl Ledger {
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        Charge { ledger: self.clone(), bytes }
    }

    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.ledger.0.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.ledger.0.fetch_sub(self.bytes, Relaxed);
    }
}
