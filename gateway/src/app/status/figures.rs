//! One reading of what the charts show. The page keeps the past, and works out the rates.

use std::time::Instant;

use procfs::process::Process;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::app::{Gateway, metrics};
use crate::net::Metrics;

/// It is read every second, so it leaves out what a scrape pays for, such as counting descriptors.
pub struct Meter {
    process: String,
    started: Instant,
    /// A histogram and a family can be read only as text.
    registry: Registry,
}

impl Meter {
    pub fn new(metrics: &Metrics) -> Self {
        let mut registry = Registry::default();
        registry.register("closed", "", metrics.closed.clone());
        registry.register("delay", "", metrics.delivery_delay_seconds.clone());
        Self { process: doorbell_core::random::uuid(), started: Instant::now(), registry }
    }

    pub fn read(&self, gateway: &Gateway) -> Value {
        let (config, Gateway { shared, net, .. }) = (&gateway.settings.get().config, gateway);
        let memory = Process::myself().and_then(|process| process.status());
        json!({
            // Counters may be compared only between readings that agree on this.
            "process": self.process,
            // By a monotonic clock, so that a slow answer does not bend a rate.
            "seconds": self.started.elapsed().as_secs_f64(),
            "uid": shared.ids.node,
            "name": config.node_name(),
            "version": env!("CARGO_PKG_VERSION"),
            "objection": gateway.objection(),
            "personal_prefix": gateway.settings.get().core.personal_prefix,
            "has_journal": shared.journal.is_on(),
            "api_disabled": config.http_api.disabled,
            "connections": shared.limits.descriptors.clients(),
            "published": gateway.cluster_metrics.published.get(),
            "delivered": net.metrics.delivered.get(),
            "resident_bytes": memory.ok().and_then(|status| status.vmrss).map(|kib| kib * 1024),
            "queued_bytes": shared.hub.pending_bytes() as i64 + net.metrics.output_unsent_bytes.get(),
            // `closed_total` and `delay_bucket`, in OpenMetrics.
            "series": metrics::render(&self.registry),
        })
    }
}
