//! `/metrics`: what each part counts, and the figures that are read only when they are asked for.

use std::sync::atomic::AtomicU64;

use doorbell_core::metrics::{Counter, Gauge};

use super::Gateway;

doorbell_core::metrics! {
    /// Open client sockets that have upgraded or are streaming.
    connections: Gauge,
    /// The most clients that the descriptor limit and client.connection_limit allow.
    connections_max: Gauge,
    /// Channels with a member on this node.
    channels: Gauge,
    /// Memory held by events that have not reached all their sockets yet.
    pending_event_bytes: Gauge,
    /// Input that has been read and not yet handled.
    partial_input_bytes: Gauge,
    /// Bytes held for sockets that have neither signed in nor shown the API key.
    stranger_bytes: Gauge,
    /// Bytes set aside for history and presence that are being read or sent.
    reply_bytes: Gauge,
    /// Calls to webhooks and key servers that are in flight.
    webhook_calls_in_flight: Gauge,
    /// Revocations that this node holds.
    revocations: Gauge,
    /// Reloads that were refused, so that the old settings stayed.
    reload_failures: Counter,
    /// When the TLS certificate in use expires, in Unix seconds, or zero without TLS.
    tls_certificate_expiry_timestamp_seconds: Gauge,
    /// Open descriptors. Before Linux 6.2, those open at start and the public listeners' sockets.
    process_open_fds: Gauge,
    /// Reactor threads.
    reactors: Gauge,
    /// The time between heartbeats.
    ping_interval_seconds: Gauge<f64, AtomicU64>,
}

impl Gateway {
    /// The OpenMetrics text.
    pub fn render_metrics(&self) -> String {
        let (metrics, settings, hub) = (&self.metrics, self.settings.get(), &self.shared.hub);
        let (limits, client) = (&self.shared.limits, &settings.core.client);
        let configured = Some(client.connection_limit).filter(|&limit| limit > 0);
        let clients_max = limits.descriptors.clients_max().min(configured.unwrap_or(usize::MAX));
        let open = self.open_descriptors.count(limits.descriptors.sockets());
        for (gauge, value) in [
            (&metrics.connections, limits.descriptors.clients()),
            (&metrics.connections_max, clients_max),
            (&metrics.channels, hub.channels()),
            (&metrics.pending_event_bytes, hub.pending_bytes()),
            (&metrics.partial_input_bytes, limits.input.bytes()),
            (&metrics.stranger_bytes, limits.strangers.bytes()),
            (&metrics.reply_bytes, limits.replies.bytes()),
            (&metrics.webhook_calls_in_flight, self.backend.calls_in_flight()),
            (&metrics.revocations, self.shared.revocations.count()),
            (&metrics.process_open_fds, open as usize),
            (&metrics.reactors, settings.net.runtime.reactors.get()),
        ] {
            gauge.set(value as i64);
        }
        let expiry = settings.net.tls.as_ref().map_or(0, |tls| tls.validity.expiry_unix_seconds());
        metrics.tls_certificate_expiry_timestamp_seconds.set(expiry);
        metrics.ping_interval_seconds.set(client.ping_interval.as_secs_f64());
        render(&self.registry)
    }
}

pub fn render(registry: &doorbell_core::metrics::Registry) -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry)
        .expect("a string takes all that is written to it");
    text
}
