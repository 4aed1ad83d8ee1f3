//! The counters behind the limits that hold for the whole process.

mod descriptors;
mod governor;
mod ledger;
mod rate;
mod tally;

use std::sync::Arc;

pub use descriptors::Descriptors;
pub use governor::Governor;
pub use ledger::{Charge, Ledger};
pub use rate::Rate;
pub use tally::{Permit, Tally};

pub struct Limits {
    pub descriptors: Descriptors,
    pub handshakes: Rate,
    /// Input that has been read and not yet handled.
    pub input: Arc<Ledger>,
    pub tally: Tally,
    pub governor: Governor,
}

impl Limits {
    pub fn new(descriptors: Descriptors, hash_key: &[u8; 16]) -> Self {
        let (handshakes, input, governor) = Default::default();
        Self { descriptors, handshakes, input, tally: Tally::new(hash_key), governor }
    }
}
