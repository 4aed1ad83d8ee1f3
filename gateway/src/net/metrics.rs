//! What the reactors count.

use doorbell_core::metrics::{ByReason, Counter, Gauge, Histogram};
use prometheus_client::metrics::histogram::exponential_buckets;

doorbell_core::metrics! {
    /// Client connections that upgraded or began to stream.
    opened: Counter,
    /// Client connections that ended, by reason.
    closed: ByReason,
    /// Events queued on a client's socket.
    delivered: Counter,
    /// Times that arrivals were left in the kernel's queue for want of descriptors or memory.
    accept_deferred: Counter,
    /// Times that a client was made to wait because of limits.message_rate.
    clients_throttled: Counter,
    /// Bytes queued for clients that the kernel has taken.
    output_written_bytes: Counter,
    /// Bytes queued for clients that were dropped, because the client was slow or gone.
    output_dropped_bytes: Counter,
    /// Bytes queued for clients that are still queued.
    output_unsent_bytes: Gauge,
    /// Events and answers in the reactors' mailboxes.
    mailbox_depth: Gauge,
    /// Jobs that the worker pool has no room for. Each pauses a client.
    jobs_waiting: Gauge,
    /// Jobs queued in the worker pool.
    jobs_queued: Gauge,
    /// The host's TCP memory beyond which large fan-outs are held back.
    kernel_tcp_budget_bytes: Gauge,
    /// Turns in which a fan-out was held back for want of memory.
    fanout_paced: Counter,
    /// Times that a fan-out passed its deadline before it reached a client.
    fanout_abandoned: Counter,
    /// The length of a reactor's turn, for which all else on it waits.
    loop_lag_seconds: Histogram = durations(),
    /// The time from an event's arrival in the hub until a reactor has queued it for all its members.
    delivery_delay_seconds: Histogram = durations(),
}

/// From a tenth of a millisecond to a minute.
fn durations() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 20))
}
