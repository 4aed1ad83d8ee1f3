//! Whether this node wants new clients, and whether it wants to keep those that it has.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Health {
    draining: AtomicBool,
    shed: Mutex<Shed>,
    /// One bit for each reactor.
    overloaded: AtomicU64,
}

/// A request that a share of the clients go elsewhere. It replaces any that is under way.
#[derive(Clone, Copy, Default)]
pub struct Shed {
    /// Counts up with each request, so that a reactor can tell a new one from the last.
    pub number: u64,
    /// From 0 to 1.
    pub share: f64,
    pub span: Duration,
}

impl Health {
    /// Why a balancer should send no client here, if it should not.
    pub fn objection(&self, broker_trouble: Option<String>) -> Option<String> {
        if self.is_draining() {
            Some("draining".into())
        } else if let Some(trouble) = broker_trouble {
            Some(format!("cut off from the broker: {trouble}"))
        } else {
            (self.overloaded.load(SeqCst) != 0).then(|| "overloaded".into())
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub fn start_draining(&self) {
        self.draining.store(true, SeqCst);
    }

    pub fn start_shedding(&self, share: f64, span: Duration) {
        let mut latest = self.shed.lock();
        *latest = Shed { number: latest.number + 1, share, span };
    }

    pub fn latest_shed(&self) -> Shed {
        *self.shed.lock()
    }

    pub fn set_overloaded(&self, reactor: usize, overloaded: bool) {
        match overloaded {
            true => self.overloaded.fetch_or(1 << reactor, SeqCst),
            false => self.overloaded.fetch_and(!(1 << reactor), SeqCst),
        };
    }
}
