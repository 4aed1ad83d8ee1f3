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

#[derive(Default)]
pub struct Limits {
    pub descriptors: Descriptors,
    pub handshakes: Rate,
    /// Input that has been read and not yet handled.
    pub input: Arc<Ledger>,
    pub per_user: Tally,
    pub per_address: Tally,
    pub governor: Governor,
}
