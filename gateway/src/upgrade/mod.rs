//! Live upgrade: a new process takes the listeners, the connections and all that goes with them.
//!
//! ```text
//! old (give.rs)                          new (take.rs)
//! Hello, Listeners           ─────►      starts, with its reactors frozen
//!                            ◄─────      Ready
//! Overlap                    ◄────►      Overlap          both hear the broker for a moment
//! State…                     ─────►                       most of the journal
//! settles, then freezes                                   clients wait from here
//! Connections…, State…, End  ─────►      unpacks, and touches no socket
//!                            ◄─────      Loaded
//! Commit                     ─────►
//!                            ◄─────      Serving          until here the old one can go on
//! IdleConnection…, HTTP/2    ◄────►                       backends' last calls; see calls.rs
//! ```
//!
//! Both hold the TLS keys for a moment, and only one may ever seal with them. The old one seals
//! nothing with keys that it has sent, and the new one nothing before `Serving`. The old one thaws
//! only if it has sent no commit, or has read the channel to its end and found no `Serving` there.

mod calls;
mod channel;
mod give;
mod take;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use doorbell_cluster::Cluster;
use doorbell_core::NodeIdentity;
use doorbell_core::metrics::{Counter, Gauge};
use doorbell_core::options::Current;
pub use take::{Predecessor, refuse};
use tokio::task::AbortHandle;

use crate::net;
use crate::net::listeners::Named;
use crate::net::threads::Running;
use crate::service::{Executor, ThisNode};

/// The parts of this process that an upgrade stops, copies or fills.
pub struct Process {
    pub identity: NodeIdentity,
    pub options: Current<net::Options>,
    pub reactors: Running,
    pub listeners: Named,
    pub cluster: Arc<Cluster>,
    /// The task that keeps the link to the broker up.
    pub link_task: Option<AbortHandle>,
    /// The task that decides, saves and sends reports, once this process serves.
    pub reporter_task: Option<AbortHandle>,
    pub executor: Arc<Executor>,
    pub this_node: Arc<ThisNode>,
    pub metrics: Arc<Metrics>,
}

doorbell_core::metrics! {
    /// Upgrades that failed, so that this process went on serving.
    upgrade_failures: Counter,
    /// How long clients waited while this process took them over, or zero if it took over none.
    upgrade_pause_seconds: Gauge<f64, AtomicU64>,
    /// Whether the process that this one replaced is still answering its last calls.
    upgrade_draining_processes: Gauge,
}

/// Set for a process whose standard input leads to the one that it is to replace. It must not begin
/// like the configuration's variables.
const VARIABLE: &str = "UPGRADING_DOORBELL";
