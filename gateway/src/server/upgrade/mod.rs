//! Live upgrade: a new process takes the listeners, the connections and all that goes with them.
//!
//! ```text
//! old (give.rs)                          new (take.rs)
//! Hello, Listeners           ─────►      starts, with its reactors frozen
//!                            ◄─────      Ready
//! Overlap                    ◄────►      Overlap          both hear the broker; see bus/overlap.rs
//! settles, then freezes                                   clients wait from here
//! Parcel…, Store…, End       ─────►      unpacks, and touches no socket
//!                            ◄─────      Loaded
//! Commit                     ─────►
//!                            ◄─────      Serving          until here the old one can go on
//! remote.rs                  ◄────►      relay.rs         for the connections that stayed
//! ```

mod give;
mod link;
mod relay;
mod remote;
mod take;

pub use relay::Relay;
pub use take::{Predecessor, refuse_upgrade};

/// Set for a process whose standard input is a link to the one that it is to replace. The prefix of
/// the configuration's variables is avoided.
const VARIABLE: &str = "UPGRADING_DOORBELL";
