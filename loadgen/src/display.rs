//! What a person sees: a progress bar during a run, and a summary after it.

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::latency::Percentiles;
use crate::metrics::Sample;
use crate::outcome::Outcome;
use crate::record::Phase;
use crate::report::{Deliveries, Phases, Report};
use crate::run::Progress;
use crate::summary::{Summary, Table};

/// Drawn on standard error if that is a terminal, and cleared when dropped.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:10}] {wide_msg}");
        let style = style.expect("the template is well formed").progress_chars("=> ");
        Self(ProgressBar::new(BAR_STEPS).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// `stage` goes before the figures.
    pub fn show(&self, stage: &str, progress: &Progress<'_>) {
        let mut figures = format!("{stage}{} open", HumanCount(progress.record.open));
        if let Some(second) = progress.record.timeline.last() {
            if second.latency_ms.count > 0 {
                let Percentiles { count, p99, .. } = second.latency_ms;
                figures += &format!(", {}/s, p99 {p99:.1} ms", HumanCount(count));
            }
            if let Some((bytes, cores)) = second.server_memory_bytes.zip(second.server_cpu_cores) {
                figures += &format!(", {}, {cores:.1} cores", HumanBytes(bytes));
            }
        }
        self.0.set_prefix(match progress.phase {
            Phase::Connect => "connecting",
            Phase::Events => "running",
            Phase::Drain => "draining",
            Phase::Broadcast => "broadcasting",
        });
        self.0.set_message(figures);
        self.0.set_position((progress.done * BAR_STEPS as f64) as u64);
    }
}

pub fn summary(report: &Report) -> Summary {
    let broadcasts_missed = report.broadcast.as_ref().map_or(0, |it| it.deliveries.missed);
    let meaning = match report.outcome {
        Outcome::Passed if report.events.deliveries.missed + broadcasts_missed > 0 => Some(
            "Some events never arrived, but each client that missed one was told to read its state again.",
        ),
        Outcome::Passed => {
            Some("Every client connected, and every event arrived once and in order.")
        }
        Outcome::Inconclusive => {
            Some("The generator was the limit, so this does not count against the gateways:")
        }
        Outcome::Aborted => Some("The set-up is wrong, so nothing was learnt about the gateways:"),
        Outcome::Failed | Outcome::Interrupted => None,
    };
    Summary {
        outcome: report.outcome,
        verdict: meaning.map(String::from).into_iter().chain(report.problems.clone()).collect(),
        warnings: report.warnings.clone(),
        tables: vec![
            report.about.table(),
            Table::of_facts("Counts", counts(report)),
            latencies(report),
            Table::of_facts("Costs", costs(report)),
            phases(report),
        ],
    }
}

fn counts(report: &Report) -> Vec<(&'static str, String)> {
    let Report { connections, events, .. } = report;
    let delivery = |published, it: &Deliveries| {
        let [published, delivered, lost, duplicated, reordered] =
            [published, it.delivered, it.lost, it.duplicated, it.reordered].map(HumanCount);
        let missed =
            (it.missed > 0).then(|| format!("{} missed and told, ", HumanCount(it.missed)));
        let missed = missed.unwrap_or_default();
        format!(
            "{published} published, {delivered} delivered, {missed}{lost} lost, \
             {duplicated} duplicated, {reordered} reordered"
        )
    };
    let [requested, established, open] =
        [connections.requested, connections.established, connections.open].map(HumanCount);
    let seconds = report.phases.connect.seconds;
    let connected = format!("{established} of {requested} in {seconds:.1} s, {open} still open");
    let (gateways, workers) = (report.server.gateways, report.generator.workers);
    let processes = format!("{gateways} for the gateways, {workers} for the clients, 1 to publish");
    let mut rows = vec![("Processes", processes), ("Connections", connected)];
    if connections.retries.total() > 0 {
        rows.push(("Retries", connections.retries.to_string()));
    }
    if let Some(recovery) = report.recovery.as_ref().filter(|it| it.breaks.total() > 0) {
        rows.push(("Breaks", recovery.breaks.to_string()));
    }
    if events.resync_reasons.total() > 0 {
        rows.push(("Resyncs", events.resync_reasons.to_string()));
    }
    rows.push(("Events", delivery(events.published, &events.deliveries)));
    if let Some(it) = &report.broadcast {
        rows.push(("Broadcasts", delivery(it.published, &it.deliveries)));
        rows.push(("Last client", format!("after {:.3} s", it.time_to_last_client_ms / 1000.0)));
    }
    if let Some(reported) = report.receipts.as_ref().and_then(|it| it.reported) {
        let [delivered, undelivered] = [reported.delivered, reported.undelivered].map(HumanCount);
        rows.push(("Reports", format!("{delivered} delivered, {undelivered} undelivered")));
    }
    for (label, count, what) in [
        ("Receipts", report.receipts.as_ref().map_or(0, |it| it.sent), "sent"),
        ("Repeated", report.publishing.repeated, "calls that failed and were made again"),
        ("Slow clients", connections.slow, "that never read"),
        ("Unread", events.to_slow_clients, "events to slow clients"),
        ("Throttled", report.publishing.throttled, "calls answered 429 and made again"),
    ] {
        rows.extend((count > 0).then(|| (label, format!("{} {what}", HumanCount(count)))));
    }
    rows
}

fn costs(report: &Report) -> Vec<(&'static str, String)> {
    let Report { server, generator, .. } = report;
    let per_connection = |bytes: f64| format!("{bytes:.0} bytes a connection");
    let own_memory = |sample: Option<Sample>, when| {
        sample.map(|it| format!("{} {when}", HumanBytes(it.anonymous_memory_bytes)))
    };
    let memory = [
        server.bytes_per_connection.map(per_connection),
        own_memory(server.connected, "once connected"),
        own_memory(server.after, "at the end"),
    ];
    let [empty, full] = [server.before, server.connected].map(|it| it?.kernel());
    let kernel = [
        server.kernel_bytes_per_connection.map(|bytes| format!("{bytes:.0} bytes a socket")),
        empty.zip(full).map(|(empty, full)| {
            let (sockets, bytes) = ((full.0 - empty.0) as u64, (full.1 - empty.1) as u64);
            format!("{} for {} sockets", HumanBytes(bytes), HumanCount(sockets))
        }),
        server.tcp_memory_peak_bytes.map(|peak| format!("buffers up to {}", HumanBytes(peak))),
    ];
    let cpu = [
        server.cpu_us_per_connect.map(|micros| format!("{micros:.1} µs a connect")),
        server.cpu_us_per_delivery.map(|micros| format!("{micros:.2} µs a delivery")),
        None,
    ];
    let own = [
        Some(format!("{:.1} s of CPU", generator.cpu_seconds)),
        Some(format!("busiest process {:.2} cores", generator.busiest_process_cores)),
        generator.bytes_per_connection.map(per_connection),
    ];
    [("Server memory", memory), ("Kernel memory", kernel), ("Server CPU", cpu), ("Generator", own)]
        .into_iter()
        .map(|(label, parts)| (label, parts.into_iter().flatten().collect::<Vec<_>>().join(", ")))
        .filter(|(_, text)| !text.is_empty())
        .collect()
}

fn phases(report: &Report) -> Table {
    let Phases { connect, events, broadcast } = report.phases;
    let all = [("Connect", Some(connect)), ("Events", events), ("Broadcast", broadcast)];
    let rows = all.into_iter().filter_map(|(label, cost)| {
        let cost = cost?;
        let [server, generator] = [cost.server_cpu_seconds, Some(cost.generator_cpu_seconds)]
            .map(|used| used.map_or("-".into(), |used| format!("{:.3}", used / cost.seconds)));
        Some(vec![label.into(), format!("{:.1}", cost.seconds), server, generator])
    });
    Table::of_figures("Phases", &["", "seconds", "server cores", "generator cores"], rows)
}

fn latencies(report: &Report) -> Table {
    let rows = [
        ("Personal event", Some(report.latency_ms)),
        ("Publish call", Some(report.publishing.call_ms)),
        ("Broadcast", report.broadcast.as_ref().map(|it| it.latency_ms)),
        ("Connect", Some(report.connections.connect_ms)),
        ("Storm reconnect", report.storm.as_ref().map(|it| it.reconnect_ms)),
        ("Churn reconnect", report.churn.as_ref().map(|it| it.reconnect_ms)),
        ("Back after a break", report.recovery.as_ref().map(|it| it.reconnects.reconnect_ms)),
        ("Own schedule lag", Some(report.generator.schedule_lag_ms)),
        ("Wait for a call", Some(report.publishing.wait_ms)),
        ("Own read lag", Some(report.generator.read_lag_ms)),
    ];
    let rows = rows.into_iter().filter_map(|(label, row)| {
        let it = row.filter(|it| it.count > 0)?;
        let cells = [it.p50, it.p90, it.p99, it.p999, it.max].map(|ms| match ms {
            ..10.0 => format!("{ms:.2}"),
            _ => format!("{ms:.0}"),
        });
        Some([label.into(), HumanCount(it.count).to_string()].into_iter().chain(cells).collect())
    });
    Table::of_figures("Milliseconds", &["", "count", "p50", "p90", "p99", "p99.9", "max"], rows)
}

const BAR_STEPS: u64 = 1000;
