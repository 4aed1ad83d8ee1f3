//! An operator's wish that some of this node's clients go elsewhere.

use std::time::Duration;

use parking_lot::Mutex;

/// The latest wish, which replaces any that is still being carried out.
#[derive(Default)]
pub struct Shedding(Mutex<Shed>);

#[derive(Clone, Copy, Default)]
pub struct Shed {
    /// Tells it from the one before.
    pub number: u64,
    /// From 0 to 1.
    pub share: f64,
    pub span: Duration,
}

impl Shedding {
    pub fn start(&self, share: f64, span: Duration) {
        let mut latest = self.0.lock();
        *latest = Shed { number: latest.number + 1, share, span };
    }

    pub fn latest(&self) -> Shed {
        *self.0.lock()
    }
}
