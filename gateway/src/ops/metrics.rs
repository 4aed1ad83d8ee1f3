//! Every metric, with its help text. The names are public, after the prefix `doorbell_`.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::TcpMemory;
use super::open_descriptors::OpenDescriptors;
use super::system::System;

macro_rules! metrics {
    (@initial) => { Default::default() };
    (@initial $value:expr) => { $value };
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty $(= $value:expr)?,)*) => {
        pub struct Metrics {
            registry: Registry,
            descriptors: OpenDescriptors,
            $($(#[doc = $help])+ pub $name: $type,)*
        }

        impl Metrics {
            pub fn new() -> Self {
                let mut registry = Registry::with_prefix("doorbell");
                $(
                    let $name: $type = metrics!(@initial $($value)?);
                    let help = concat!($($help),+).trim().trim_end_matches('.');
                    registry.register(stringify!($name), help, $name.clone());
                )*
                registry.register_collector(Box::new(System(TcpMemory::open())));
                Self { registry, descriptors: OpenDescriptors::new(), $($name,)* }
            }
        }
    };
}

metrics! {
    /// Open client sockets that have upgraded or are streaming.
    connections: Gauge,
    /// Client connections that upgraded or began to stream.
    opened: Counter,
    /// Client connections that ended, by reason.
    closed: ByReason,
    /// Requests that were turned away before they became connections, by reason.
    refused: ByReason,
    /// Channels with a member on this node.
    channels: Gauge,
    /// Events handed to the engine, one for each channel.
    published: Counter,
    /// Events queued on a client's socket.
    delivered: Counter,
    /// Clients told that they may have missed events.
    resyncs: Counter,
    /// Memory held by events that have not reached all their sockets yet.
    pending_event_bytes: Gauge,
    /// API calls answered with 429 because the reactors were behind.
    api_throttled: Counter,
    /// Publishes by the API that were refused as invalid.
    api_invalid: Counter,
    /// Whether this node has a bus or a shared engine.
    bus_configured: Gauge,
    /// Whether the subscription to the broker is confirmed and alive.
    bus_up: Gauge,
    /// Times that messages from the broker may have been lost.
    bus_gaps: Counter,
    /// Requests from the broker that were refused as invalid.
    bus_invalid: Counter,
    /// Messages from durable sources that were carried out.
    consumed: Counter,
    /// Messages from durable sources that were passed over as invalid.
    consumer_invalid: Counter,
    /// Times that the engine failed a consumer's message, which is then tried again.
    consumer_retries: Counter,
    /// Times that a consumer could not reach its broker, or had to start over.
    consumer_failures: Counter,
    /// Times that a consumer found that its broker had dropped messages.
    consumer_gaps: Counter,
    /// Times that arrivals were left in the kernel's queue for want of descriptors or memory.
    accept_deferred: Counter,
    /// The most clients that the descriptor limit and client.connection_limit allow.
    connections_max: Gauge,
    /// Times that a client was made to wait because of limits.message_rate.
    clients_throttled: Counter,
    /// Input that has been read and not yet handled.
    partial_input_bytes: Gauge,
    /// Bytes held for sockets that have neither signed in nor shown the API key.
    stranger_bytes: Gauge,
    /// Bytes set aside for history and presence that are being read or sent.
    reply_bytes: Gauge,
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
    /// Publishes by clients that were refused for their payload.
    client_invalid: Counter,
    /// Memory that the embedded engine holds for history and idempotency keys.
    history_bytes: Gauge,
    /// Times that the embedded engine forgot something early, because of limits.history_bytes.
    history_evictions: Counter,
    /// Calls to webhooks.
    webhook_calls: Counter,
    /// Calls to webhooks that got no usable answer in time.
    webhook_failures: Counter,
    /// Calls to webhooks and key servers that are in flight.
    webhook_calls_in_flight: Gauge,
    /// Reloads that were refused, so that the old settings stayed.
    reload_failures: Counter,
    /// When the TLS certificate in use expires, in Unix seconds, or zero without TLS.
    tls_certificate_expiry_timestamp_seconds: Gauge,
    /// Upgrades that failed, so that this process went on serving.
    upgrade_failures: Counter,
    /// How long clients waited while this process took them over, or zero if it took over none.
    upgrade_pause_seconds: Gauge<f64, AtomicU64>,
    /// Earlier processes that still hold clients which could not move.
    upgrade_draining_processes: Gauge,
    /// Joins and leaves that were not announced, because too many waited for the broker.
    announcements_dropped: Counter,
    /// Calls to /ingest that were refused, in whole or in part.
    ingest_refused: Counter,
    /// Revocations that this node holds.
    revocations: Gauge,
    /// Open descriptors. Before Linux 6.2, those open at start and the public listeners' sockets.
    process_open_fds: Gauge,
    /// Reactor threads.
    reactors: Gauge,
    /// The time between heartbeats.
    ping_interval_seconds: Gauge<f64, AtomicU64>,
}

impl Metrics {
    /// The OpenMetrics text.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes all that is written to it");
        text
    }

    /// Brings `process_open_fds` up to date, for a process whose reactors hold `sockets`.
    pub fn count_descriptors(&self, sockets: usize) {
        self.process_open_fds.set(self.descriptors.count(sockets) as i64);
    }

    pub fn count_close(&self, reason: &'static str) {
        self.closed.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn count_refusal(&self, reason: &'static str) {
        self.refused.get_or_create(&[("reason", reason)]).inc();
    }
}

type ByReason = Family<[(&'static str, &'static str); 1], Counter>;

/// From a tenth of a millisecond to a minute.
fn durations() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 20))
}
