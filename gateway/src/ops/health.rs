//! Whether this node wants new clients.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub struct Health {
    draining: AtomicBool,
    cut_off: AtomicBool,
    /// One bit for each reactor.
    overloaded: AtomicU64,
}

impl Health {
    /// Why a balancer should send no client here, if it should not.
    pub fn objection(&self) -> Option<&'static str> {
        if self.is_draining() {
            Some("draining")
        } else if self.cut_off.load(SeqCst) {
            Some("cut off from the broker")
        } else {
            (self.overloaded.load(SeqCst) != 0).then_some("overloaded")
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub fn start_draining(&self) {
        self.draining.store(true, SeqCst);
    }

    pub fn set_cut_off(&self, cut_off: bool) {
        self.cut_off.store(cut_off, SeqCst);
    }

    pub fn set_overloaded(&self, reactor: usize, overloaded: bool) {
        match overloaded {
            true => self.overloaded.fetch_or(1 << reactor, SeqCst),
            false => self.overloaded.fetch_and(!(1 << reactor), SeqCst),
        };
    }
}
