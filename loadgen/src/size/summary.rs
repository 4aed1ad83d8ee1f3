//! A sizing in words: the answer first, and what was measured apart from what was worked out.

use std::fmt::{self, Display, Formatter};

use indicatif::{DecimalBytes, HumanCount};

use super::{Answer, Footprint, Layout, Load, Model, ProxyPlace, Sizing};
use crate::limits;
use crate::outcome::Outcome;
use crate::summary::{Summary, Table};

impl Sizing {
    pub fn summary(&self) -> Summary {
        let has_all_steps = self.unmeasured.is_empty() && self.steps.iter().all(|step| step.passed);
        let mut verdict =
            self.answer.as_ref().map(|it| it.verdict(has_all_steps)).unwrap_or_default();
        if self.outcome == Outcome::Inconclusive {
            verdict.push("The generator was the limit in a step, so that does not count against the gateways:".into());
        }
        verdict.extend(self.problems.iter().cloned());
        let mut tables = Vec::new();
        if let Some(answer) = &self.answer {
            let mut limits = limits::table(&answer.limits);
            // What stopped a step may be none of these.
            if !has_all_steps && !answer.limits.iter().any(|it| it.binds()) {
                limits.notes.clear();
            }
            tables.extend([answer.table(), limits]);
        }
        tables.push(self.measured());
        tables.extend(self.model.as_ref().map(Model::table));
        tables.push(self.about.table());
        Summary { outcome: self.outcome, verdict, warnings: self.warnings.clone(), tables }
    }

    fn measured(&self) -> Table {
        let measured = self.steps.iter().map(|step| {
            let (Load { connections, rate, .. }, used) = (step.load, step.footprint);
            let p99 = if rate == 0 { "-".into() } else { format!("{:.1}", step.p99_ms) };
            let (process, kernel) = (bytes(used.process_bytes), bytes(used.kernel_bytes));
            let (cores, passed) =
                (format!("{:.3}", used.cores), if step.passed { "yes" } else { "no" });
            vec![count(connections), count(rate), process, kernel, cores, p99, passed.into()]
        });
        let unmeasured = self.unmeasured.iter().map(|load| {
            let rest = ["-", "-", "-", "-", "no"].map(String::from);
            [count(load.connections), count(load.rate)].into_iter().chain(rest).collect()
        });
        let title = if self.tls { "Measured, with TLS" } else { "Measured, without TLS" };
        let headings = ["clients", "events/s", "process", "kernel", "cores", "p99 ms", "passed"];
        Table::of_figures(title, &headings, measured.chain(unmeasured))
    }
}

impl Model {
    fn table(&self) -> Table {
        let (fixed, each) =
            (bytes(self.process_bytes_per_gateway), self.process_bytes_per_connection);
        let cpu = format!(
            "{:.2} µs a second for each connection, {:.1} µs an event, {:.0} µs a connect",
            self.cpu_us_per_connection_second, self.cpu_us_per_event, self.cpu_us_per_connect,
        );
        Table::of_facts(
            "Fitted",
            [
                ("Process", format!("{fixed} a gateway, {each:.0} bytes a connection")),
                (
                    "Kernel",
                    format!(
                        "{:.0} bytes a connection, for the gateway's end alone",
                        self.kernel_bytes_per_connection
                    ),
                ),
                ("CPU", cpu),
            ],
        )
    }
}

impl Answer {
    /// What the target needs, whether this host fits, and what runs out first.
    fn verdict(&self, has_all_steps: bool) -> Vec<String> {
        let mut lines = vec![format!("{} need {}.", self.target, self.footprint)];
        let Some(tightest) = self.limits.first() else { return lines };
        let host = if self.layout.nodes > 1 { "A host like this one" } else { "This host" };
        let fits = match (tightest.binds(), has_all_steps) {
            (true, _) => "does not fit as it is",
            (false, true) => "fits",
            (false, false) => "would fit by these costs, but a step did not pass",
        };
        let (name, percent) = (tightest.name, tightest.share_used() * 100.0);
        lines.push(format!(
            "{host} {fits}. What runs out first is {name}, at {percent:.0}% of what there is."
        ));
        lines
    }

    fn table(&self) -> Table {
        let (Layout { nodes, lost_nodes, proxy }, node) = (self.layout, &self.node);
        let mut facts = vec![("Target", format!("{} need {}", self.target, self.footprint))];
        let is_proxied = proxy == Some(ProxyPlace::Local);
        if nodes > 1 || is_proxied {
            let with = if is_proxied { ", with its proxy's sockets" } else { "" };
            let (load, used) = (node.load, node.footprint);
            facts.push((
                "Each node",
                format!("With {lost_nodes} of {nodes} lost{with}: {load} need {used}"),
            ));
        }
        if node.reconnects > 0 {
            let (clients, seconds) = (count(node.reconnects), node.reconnect_cpu_seconds);
            facts.push((
                "Takeover",
                format!("{clients} clients cost it {seconds:.1} s of CPU, once"),
            ));
        }
        if let Some(proxy) = &self.proxy {
            let (sockets, kernel, pairs) =
                (HumanCount(proxy.sockets), bytes(proxy.kernel_bytes), proxy.address_pairs);
            facts.push((
                "Proxies",
                format!("{sockets} sockets ({kernel} kernel), besides their own memory"),
            ));
            facts.push((
                "Ports",
                format!(
                    "Listeners times a proxy's addresses must be {pairs} or more for each gateway"
                ),
            ));
        }
        let basis = match self.extrapolated {
            true => "Extrapolated (latency at this load is not known)",
            false => "Within the measured range",
        };
        Table::of_facts(basis, facts)
    }
}

impl Display for Load {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (connections, rate, gateways) =
            (count(self.connections), count(self.rate), self.gateways);
        let plural = if gateways == 1 { "" } else { "s" };
        write!(out, "{connections} connections at {rate} events/s on {gateways} gateway{plural}")
    }
}

impl Display for Footprint {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { process_bytes, kernel_bytes, total_bytes, cores } = *self;
        let [process, kernel, total] = [process_bytes, kernel_bytes, total_bytes].map(bytes);
        write!(out, "{total} ({process} process, {kernel} kernel) and {cores:.2} cores")
    }
}

fn count(count: u32) -> String {
    HumanCount(count.into()).to_string()
}

fn bytes(bytes: f64) -> String {
    DecimalBytes(bytes as u64).to_string()
}
