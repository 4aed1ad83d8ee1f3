//! How an event or a command gets from the node that took it to the hub of every node.
//!
//! Events go through the [`Coalescer`] and the [`Log`], and all else through the [`Peers`]. A node
//! that is alone has them in memory. Otherwise they use one [`Link`] to a broker, which is either a
//! plain bus or an engine that also stores. What a command does on a node is the [`Sink`]'s business.

#![allow(missing_docs, reason = "only the gateway uses it, and a plain name needs no comment")]

pub mod broker;
pub mod nats;
pub mod options;
pub mod record;
pub mod redis;
pub mod reports;
pub mod tls;

mod bus_log;
mod cached;
mod cause;
mod coalescing;
mod engine_log;
mod link;
mod local;
mod log;
mod memory;
mod peers;
mod receiver;
mod setup;

use std::collections::BTreeSet;

use async_trait::async_trait;
pub use cause::cause_of;
pub use coalescing::{Coalescer, Watch};
use doorbell_core::metrics::{Counter, Gauge};
use doorbell_core::{Command, Error, Event, Forward, Report, Revocation};
use futures_util::future::BoxFuture;
pub use link::Link;
pub use log::{Log, outage, slices, wait_for_room};
pub use memory::MemoryLog;
pub use setup::{Cluster, Setup};

/// All the nodes, this one included.
#[async_trait]
pub trait Peers: Send + Sync {
    /// Has every node carry out a command, after the events that were published before it.
    async fn ask(&self, command: Command) -> Result<Report, Error>;

    /// Takes a client's message to the node that holds its stream, and waits for no response.
    async fn forward(&self, forward: Forward) -> Result<(), Error>;

    /// The ids of the other nodes that can be reached now.
    fn others(&self) -> BTreeSet<String>;

    /// Tells a channel's members of a join or a leave. It never blocks, and keeps the order.
    fn announce(&self, event: Event);
}

/// Carries out commands on this node alone.
pub trait Sink: Send + Sync {
    /// Whatever must keep its place among events is done before this returns. The rest is left to
    /// the future.
    fn apply(&self, command: Command) -> BoxFuture<'static, Result<Report, Error>>;

    /// Puts a revocation in force, and has it saved. Returns whether it is new here.
    fn revoke(&self, revocation: &Revocation) -> bool;

    /// What operators call this node.
    fn name(&self) -> String;
}

doorbell_core::metrics! {
    /// Events handed to the log, one for each channel.
    published: Counter,
    /// Events that this node has held, because their coalesce_key had an open window.
    events_held: Counter,
    /// Memory taken by held events and open windows.
    coalescing_bytes: Gauge,
    /// Whether this node has a bus or a shared engine.
    bus_configured: Gauge,
    /// Whether the subscription to the broker is confirmed and alive.
    bus_up: Gauge,
    /// Times that messages from the broker may have been lost.
    bus_gaps: Counter,
    /// Commands that this node missed, and then fetched from another node.
    bus_late_commands: Counter,
    /// Requests from the broker that were refused as invalid.
    bus_invalid: Counter,
    /// Events whose first receipt came in time, as this node decided.
    events_acknowledged: Counter,
    /// Events that had no receipt in time, as this node decided.
    events_undelivered: Counter,
    /// Memory held by events that wait for a receipt, and by reports that are yet to be sent.
    report_bytes: Gauge,
    /// The nodes that share the work of reporting, this one included.
    report_nodes: Gauge,
    /// Reports that this node has to send.
    reports_waiting: Gauge,
    /// Reports that were never made, because the node was over limits.report_bytes.
    reports_dropped: Counter,
    /// Memory that the embedded engine holds for history and idempotency keys.
    history_bytes: Gauge,
    /// Times that the embedded engine forgot something early, because of limits.history_bytes.
    history_evictions: Counter,
}
