//! A report as one page that loads nothing and runs no script.

mod plot;

use self::plot::{Axis, Plot};
use crate::outcome::Outcome;
use crate::record::Second;
use crate::report::Report;
use crate::size::{Sizing, Step};

/// `summary` is the text that the terminal gets.
pub fn run_page(report: &Report, summary: &str) -> String {
    let series = |read: fn(&Second) -> Option<f64>| -> Vec<_> {
        report.timeline.iter().filter_map(|it| Some((it.at, read(it)?))).collect()
    };
    let over_time = |title| Plot::new(title, Axis::Linear("seconds"));
    let [personal, broadcast] = report.latency_curves.clone();
    let plots = [
        Plot::new("Latency by percentile, ms", Axis::Nines)
            .line("personal events", personal)
            .line("broadcasts", broadcast),
        over_time("Latency over time, ms")
            .line("p50", series(|it| (it.latency_ms.count > 0).then_some(it.latency_ms.p50)))
            .line("p99", series(|it| (it.latency_ms.count > 0).then_some(it.latency_ms.p99)))
            .line("max", series(|it| (it.latency_ms.count > 0).then_some(it.latency_ms.max))),
        over_time("Connections").line("open", series(|it| Some(it.connections as f64))),
        over_time("Personal events in each second")
            .line("published", series(|it| Some(it.published as f64)))
            .line("delivered", series(|it| Some(it.latency_ms.count as f64))),
        over_time("Memory, MB")
            .line("gateways", series(|it| Some(it.server_memory_bytes? as f64 / 1e6)))
            .line("generator", series(|it| Some(it.generator_memory_bytes as f64 / 1e6)))
            .line("kernel TCP buffers", series(|it| Some(it.tcp_memory_peak_bytes? as f64 / 1e6))),
        over_time("CPU, cores")
            .line("gateways", series(|it| it.server_cpu_cores))
            .line("generator", series(|it| Some(it.generator_cpu_cores))),
    ];
    page("Doorbell load report", report.outcome, summary, &plots)
}

pub fn size_page(sizing: &Sizing, summary: &str) -> String {
    let series = |read: fn(&Step) -> f64| -> Vec<_> {
        let loaded = sizing.steps.iter().filter(|step| step.load.rate > 0);
        loaded.map(|step| (step.load.connections.into(), read(step))).collect()
    };
    let by_load = |title| Plot::new(title, Axis::Linear("connections"));
    let plots = [
        by_load("Measured memory, MB")
            .line("process", series(|it| it.footprint.process_bytes / 1e6))
            .line("kernel", series(|it| it.footprint.kernel_bytes / 1e6)),
        by_load("Measured CPU, cores").line("gateways", series(|it| it.footprint.cores)),
        by_load("Measured latency, ms").line("p99", series(|it| it.p99_ms)),
    ];
    page("Doorbell sizing", sizing.outcome, summary, &plots)
}

fn page(title: &str, outcome: Outcome, summary: &str, plots: &[Plot]) -> String {
    let summary = summary.replace('&', "&amp;").replace('<', "&lt;");
    let plots: String = plots.iter().filter(|it| !it.is_empty()).map(Plot::to_string).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}: {outcome:?}</title>
<style>{STYLE}</style>
<h1>{title} <span class="{outcome:?}">{outcome:?}</span></h1>
<pre>{summary}</pre>
<main>{plots}</main>
</html>
"#
    )
}

const STYLE: &str = include_str!("style.css");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_server_said_stays_text() {
        let page = page("Report", Outcome::Failed, "closed with </pre><script>&", &[]);
        assert!(page.contains("<pre>closed with &lt;/pre>&lt;script>&amp;</pre>"));
    }
}
