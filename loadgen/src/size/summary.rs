//! A sizing in words, with what was measured kept apart from what was worked out.

use std::fmt::{self, Display, Formatter};

use indicatif::{DecimalBytes, HumanCount};

use super::{Answer, Footprint, Layout, Load, Model, Node, Proxy, ProxyPlace, Sizing};
use crate::limits::Table;

impl Display for Sizing {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let headings = ["connections", "events/s", "process", "kernel", "cores", "p99 ms"];
        let with = if self.tls { "with" } else { "without" };
        writeln!(out, "Measured, {with} TLS\n{}", row(headings.map(String::from)))?;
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
             CPU      {:.2} µs a second for each connection, {:.1} µs an event, {:.0} µs a connect",
            bytes(self.process_bytes_per_gateway),
            self.process_bytes_per_connection,
            self.kernel_bytes_per_connection,
            self.cpu_us_per_connection_second,
            self.cpu_us_per_event,
            self.cpu_us_per_connect,
        )
    }
}

impl Display for Answer {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Load { connections, rate, gateways } = self.target;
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
        writeln!(out, "  need {}.", self.footprint)?;
        if let Some(proxy) = &self.proxy {
            write!(out, "{proxy}")?;
        }
        let Layout { nodes, lost_nodes, proxy } = self.layout;
        let is_proxied = proxy == Some(ProxyPlace::Local);
        if nodes > 1 || is_proxied {
            let with = if is_proxied { ", with its proxy's sockets" } else { "" };
            write!(out, "\nEach node, {lost_nodes} of {nodes} being lost{with}\n{}", self.node)?;
        }
        write!(out, "\n{}", Table(&self.limits))
    }
}

impl Display for Node {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Load { connections, rate, .. } = self.load;
        writeln!(out, "  {} connections at {} events/s", count(connections), count(rate))?;
        writeln!(out, "  need {}.", self.footprint)?;
        if self.reconnects > 0 {
            let (clients, seconds) = (count(self.reconnects), self.reconnect_cpu_seconds);
            writeln!(out, "  Taking over {clients} clients costs it {seconds:.1} s of CPU, once.")?;
        }
        Ok(())
    }
}

impl Display for Proxy {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (sockets, kernel) = (HumanCount(self.sockets), bytes(self.kernel_bytes));
        writeln!(
            out,
            "  The proxies hold {sockets} sockets ({kernel} kernel), besides their own memory."
        )?;
        writeln!(
            out,
            "  Listeners times a proxy's addresses must be {} or more for each gateway.",
            self.address_pairs
        )
    }
}

impl Display for Footprint {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { process_bytes, kernel_bytes, total_bytes, cores } = *self;
        let [process, kernel, total] = [process_bytes, kernel_bytes, total_bytes].map(bytes);
        write!(out, "{total} ({process} process, {kernel} kernel) and {cores:.2} cores")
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
