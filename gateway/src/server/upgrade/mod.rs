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
//! Caller…, Request…          ◄────►      Response…        backends' last calls; see calls.rs
//! ```
//!
//! Both hold the TLS keys for a moment, and only one may ever seal with them. The old one seals
//! nothing with keys that it has sent, and the new one nothing before `Serving`. The old one thaws
//! only if it has sent no commit, or has read the link to its end and found no `Serving` there.

mod calls;
mod give;
mod link;
mod take;

pub use take::{Predecessor, refuse_upgrade};

/// Set for a process whose standard input is a link to the one that it is to replace. The prefix of
/// the configuration's variables is avoided.
const VARIABLE: &str = "UPGRADING_DOORBELL";
