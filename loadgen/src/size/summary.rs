//! A sizing in words, with what was measured kept apart from what was worked out.

use std::fmt::{self, Display, Formatter};

use indicatif::{DecimalBytes, HumanCount};

use super::{Answer, Footprint, Load, Model, Sizing};
use crate::limits::Table;

impl Display for Sizing {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let headings = ["connections", "events/s", "process", "kernel", "cores", "p99 ms"];
        writeln!(out, "Measured\n{}", row(headings.map(String::from)))?;
        for step in &self.steps {
            let (Load { connections, rate, .. }, used) = (step.load, step.footprint);
            let p99 = if rate == 0 { "-".into() } else { format!("{:.2}", step.p99_ms) };
            let (process, kernel) = (bytes(used.process_bytes), bytes(used.kernel_bytes));
            let cores = format!("{:.3}", used.cores);
            let cells = row([count(connections), count(rate), process, kernel, cores, p99]);
            writeln!(out, "{cells}{}", if step.passed { "" } else { "  failed" })?;
        }
        if let Some((model, answer)) = self.model.as_ref().zip(self.answer.as_ref()) {
            write!(out, "\n{model}\n{answer}")?;
        }
        writeln!(out)?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
        self.problems.iter().try_for_each(|problem| writeln!(out, "problem: {problem}"))?;
        writeln!(out, "{:?}", self.outcome)
    }
}

impl Display for Model {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "Fitted\n  \
             Process  {} a gateway, {:.0} bytes a connection\n  \
             Kernel   {:.0} bytes a connection, for the gateway's end alone\n  \
             CPU      {:.2} µs a second for each connection, {:.1} µs an event",
            bytes(self.process_bytes_per_gateway),
            self.process_bytes_per_connection,
            self.kernel_bytes_per_connection,
            self.cpu_us_per_connection_second,
            self.cpu_us_per_event,
        )
    }
}

impl Display for Answer {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Load { connections, rate, gateways } = self.target;
        let Footprint { process_bytes, kernel_bytes, total_bytes, cores } = self.footprint;
        let [process, kernel, total] = [process_bytes, kernel_bytes, total_bytes].map(bytes);
        let basis = match self.extrapolated {
            true => "Extrapolated (latency at this load is not known)",
            false => "Within the measured range",
        };
        let (connections, rate) = (count(connections), count(rate));
        let plural = if gateways == 1 { "" } else { "s" };
        writeln!(out, "{basis}")?;
        writeln!(
            out,
            "  {connections} connections at {rate} events/s on {gateways} gateway{plural}"
        )?;
        writeln!(out, "  need {total} ({process} process, {kernel} kernel) and {cores:.2} cores.")?;
        write!(out, "\n{}", Table(&self.limits))
    }
}

fn row(cells: [String; 6]) -> String {
    cells.map(|cell| format!("{cell:>13}")).concat()
}

fn count(count: u32) -> String {
    HumanCount(count.into()).to_string()
}

fn bytes(bytes: f64) -> String {
    DecimalBytes(bytes as u64).to_string()
}
