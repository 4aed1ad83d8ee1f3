//! A report as one page that loads nothing and runs no script.

mod plot;

use self::plot::{Axis, Plot};

use crate::record::Second;
use crate::report::Report;
use crate::size::{Sizing, Step};
use crate::summary::{Summary, Table};
pub fn run_page(report: &Report, summary: &Summary) -> String {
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
    page("Doorbell load report", summary, &plots)
}

pub fn size_page(sizing: &Sizing, summary: &Summary) -> String {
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
    page("Doorbell sizing", summary, &plots)
}

fn page(title: &str, summary: &Summary, plots: &[Plot]) -> String {
    let (outcome, verdict) = (summary.outcome, elements("p", &summary.verdict));
    let warnings = elements("li", summary.warnings.iter().map(|it| format!("Warning: {it}")));
    let tables: String = summary.tables.iter().map(table).collect();
    let plots: String = plots.iter().filter(|it| !it.is_empty()).map(Plot::to_string).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}: {outcome:?}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<header class="{outcome:?}"><h2>{outcome:?}</h2>{verdict}<ul>{warnings}</ul></header>
<main>{tables}{plots}</main>
</html>
"#
    )
}

fn table(Table { title, headings, rows, notes }: &Table) -> String {
    let kind = if headings.is_empty() { "facts" } else { "figures" };
    let row = |row: &Vec<_>| {
        format!("<tr>{}{}</tr>", elements("th", &row[..1]), elements("td", &row[1..]))
    };
    let (title, headings, notes) =
        (elements("caption", [title]), elements("th", headings), elements("p", notes));
    let rows: String = rows.iter().map(row).collect();
    format!(
        "<section><table class=\"{kind}\">{title}<thead>{headings}</thead><tbody>{rows}</table>{notes}</section>\n"
    )
}

/// Each text in an element of its own.
fn elements(name: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let escaped =
        texts.into_iter().map(|it| it.as_ref().replace('&', "&amp;").replace('<', "&lt;"));
    escaped.map(|text| format!("<{name}>{text}</{name}>")).collect()
}

const STYLE: &str = include_str!("style.css");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_server_said_stays_text() {
        let said = || "closed with </p><script>&".to_owned();
        let tables = vec![Table::of_facts("Counts", [("Retries", said())])];
        let outcome = crate::outcome::Outcome::Failed;
        let page = page(
            "Report",
            &Summary { outcome, verdict: vec![said()], warnings: vec![said()], tables },
            &[],
        );
        assert_eq!(page.matches("closed with &lt;/p>&lt;script>&amp;<").count(), 3);
    }
}
