//! The counters behind the limits that hold for the whole process.

mod budget;
mod descriptors;
mod governor;
mod health;
mod ledger;
mod rate;
mod replies;
mod tally;
pub mod work;

use std::sync::Arc;

pub use budget::Budget;
pub use descriptors::Descriptors;
pub use governor::Governor;
pub use health::{Health, Shed};
pub use ledger::{Charge, Ledger};
pub use rate::Rate;
pub use replies::{Replies, Reservation};
pub use tally::{Permit, Tally};

use crate::options;

pub struct Limits {
    pub descriptors: Descriptors,
    pub handshakes: Rate,
    /// Input that has been read and not yet handled.
    pub input: Arc<Ledger>,
    /// All that is held for sockets that have neither signed in nor shown the API key.
    pub strangers: Arc<Ledger>,
    /// The payloads that patches are made against.
    pub delta_bases: Arc<Ledger>,
    pub replies: Replies,
    pub tally: Tally,
    pub governor: Governor,
    pub health: Health,
}

impl Limits {
    pub fn new(descriptors: Descriptors, hash_key: &[u8; 16], reply_bytes: usize) -> Self {
        let (handshakes, input, strangers, delta_bases, governor, health) = Default::default();
        let (replies, tally) = (Replies::new(reply_bytes), Tally::new(hash_key));
        Self {
            descriptors,
            handshakes,
            input,
            strangers,
            delta_bases,
            replies,
            tally,
            governor,
            health,
        }
    }

    /// What a peer's input is charged to. It is known once it has signed in or shown the API key.
    pub fn budget(&self, is_known: bool, options: &options::Limits) -> Budget {
        let (ledger, limit, key) = match is_known {
            true => (&self.input, options.partial_input_bytes, "limits.partial_input_bytes"),
            false => (&self.strangers, options.stranger_bytes, "limits.stranger_bytes"),
        };
        Budget { ledger: ledger.clone(), limit, key, is_known }
    }
}

/// The memory of an entry with two short strings in a map or list, allocations included.
pub const ITEM_BYTES: usize = 128;
