//! Sizing: runs of rising load, a model fitted to them, and what it says of a target.
//!
//! These structures are the JSON report of `size`, so their names are public.

mod layout;
mod model;
mod summary;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::HumanCount;
use serde::Serialize;

pub use self::layout::{Layout, Node, Proxy, ProxyPlace};
pub use self::model::{Footprint, Load, Model, Step};
use crate::about::About;
use crate::limits::{
    BUFFERED_BYTES, CONNECTIONS_PER_BURST, Check, Demand, Limits, Side, sort_tightest_first,
};
use crate::metrics::Sample;
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::report::Report;
use crate::run::{Progress, run};

#[derive(Serialize)]
pub struct Sizing {
    pub outcome: Outcome,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// Its load is that of the highest step.
    pub about: About,
    /// Whether the clients spoke TLS, whose cost is then in every figure.
    pub tls: bool,
    /// Everything in here was measured.
    pub steps: Vec<Step>,
    /// Steps that ended too early to be measured, as when not all clients could connect.
    pub unmeasured: Vec<Load>,
    /// Missing, as is the answer, unless two loaded steps and the idle one passed.
    pub model: Option<Model>,
    pub answer: Option<Answer>,
}

#[derive(Serialize)]
pub struct Answer {
    pub target: Load,
    /// Whether the target lies beyond the steps that passed.
    pub extrapolated: bool,
    /// Of all gateways, with no node lost and no proxy.
    pub footprint: Footprint,
    pub layout: Layout,
    pub node: Node,
    pub proxy: Option<Proxy>,
    /// Those of `node`, the tightest first.
    pub limits: Vec<Check>,
}

/// Rises to `plan` in `count` steps or until one fails, and then holds the highest that passed
/// with no events, which tells the cost of heartbeats from that of events.
pub async fn measure(
    plan: &Plan,
    count: u32,
    interrupted: &AtomicBool,
    observe: impl Fn(u32, &Progress<'_>),
) -> Result<Sizing> {
    let mut sizing = Sizing {
        outcome: Outcome::Passed,
        problems: Vec::new(),
        warnings: Vec::new(),
        tls: plan.has_tls(),
        about: About::of(plan),
        steps: Vec::new(),
        unmeasured: Vec::new(),
        model: None,
        answer: None,
    };
    let mut empty = None;
    let mut step = async |number, plan: Plan| {
        let report = run(&plan, interrupted, |progress| observe(number, progress)).await?;
        empty = empty.or(report.server.before);
        sizing.add(&plan, &report, empty)?;
        anyhow::Ok(report.outcome)
    };
    let (mut held, mut outcome) = (None, Outcome::Passed);
    for number in 1..=count {
        let part = |whole| (u64::from(whole) * u64::from(number)).div_ceil(count.into()) as u32;
        let (connections, rate) = (part(plan.connections), part(plan.rate));
        outcome = step(number, Plan { connections, rate, ..plan.clone() }).await?;
        if outcome != Outcome::Passed {
            break;
        }
        held = (number > 1).then_some(connections);
    }
    if let Some(connections) = held.filter(|_| outcome != Outcome::Interrupted) {
        step(count + 1, Plan { connections, rate: 0, ..plan.clone() }).await?;
    }
    Ok(sizing)
}

impl Sizing {
    /// Fits the model and answers for `target`, if the steps allow.
    pub fn conclude(
        &mut self,
        plan: &Plan,
        target: Load,
        layout: Layout,
        heartbeat: Option<Duration>,
    ) -> Result<()> {
        self.about = About::of(plan);
        let Some((model, top)) = Model::fit(&self.steps) else {
            self.problems.push("too few different steps passed to fit a model".into());
            if self.outcome == Outcome::Passed {
                self.outcome = Outcome::Failed;
            }
            return Ok(());
        };
        let (footprint, measured) = (model.predict(target), top.load);
        let is_local = plan.is_on_loopback();
        let (node, proxy) = (layout.node(&model, target), layout.proxy(&model, target));
        let limits = limits(&node, layout, &top.server, is_local)?;
        let extrapolated = node.load.connections > measured.connections
            || node.load.rate > measured.rate
            || node.load.gateways != measured.gateways
            || layout.nodes > 1;
        let caveats = [
            (
                heartbeat
                    .is_some_and(|it| !plan.duration.as_millis().is_multiple_of(it.as_millis())),
                "a step was not a whole number of heartbeat intervals, so their CPU is misjudged",
            ),
            (
                measured.connections < CONNECTIONS_FOR_A_FIT,
                "with under 10,000 connections, the host's own noise distorts the fit",
            ),
            (
                !KERNEL_BYTES_PLAUSIBLE.contains(&model.kernel_bytes_per_connection),
                "kernel memory is not 3 to 6 KB a socket: was something else busy on the host?",
            ),
            (
                plan.route.reaches_all() && target.gateways > measured.gateways,
                "every gateway reads every event from the bus, so more will use more CPU than this",
            ),
            (
                model.process_bytes_per_connection == 0.0,
                "memory did not rise with the steps, so the process's share is too low",
            ),
            (
                self.tls && proxy.is_some(),
                "TLS is charged to the gateways: if the proxy is to end it, measure without",
            ),
            (!is_local, "run doctor on the gateways' hosts for their kernels' limits"),
        ];
        self.warnings.extend(caveats.iter().filter(|it| it.0).map(|it| it.1.into()));
        if let Some(Check { name, current, needed, .. }) = limits.first().filter(|it| it.binds()) {
            self.problems.push(format!(
                "{name} is {} here, and the target needs {}",
                HumanCount(*current),
                HumanCount(*needed)
            ));
            if matches!(self.outcome, Outcome::Passed | Outcome::Inconclusive) {
                self.outcome = Outcome::Failed;
            }
        }
        self.model = Some(model);
        self.answer = Some(Answer { target, extrapolated, footprint, layout, node, proxy, limits });
        Ok(())
    }

    /// `empty` is from before the first step.
    fn add(&mut self, plan: &Plan, report: &Report, empty: Option<Sample>) -> Result<()> {
        let Plan { connections, rate, .. } = *plan;
        let name = |text| format!("at {connections} connections and {rate} events/s, {text}");
        self.problems.extend(report.problems.iter().map(name));
        self.warnings.extend(report.warnings.iter().map(name));
        let passed = report.outcome == Outcome::Passed;
        if !passed && self.outcome != Outcome::Failed {
            self.outcome = report.outcome;
        }
        let load = Load { connections, rate, gateways: plan.gateways.len() as u32 };
        match empty.and_then(|empty| Footprint::measured(report, &empty)).zip(report.server.after) {
            Some((footprint, server)) => {
                let p99_ms = report.latency_ms.p99;
                let connect_cpu_seconds =
                    report.phases.connect.server_cpu_seconds.context(NO_METRICS)?;
                self.steps.push(Step {
                    load,
                    passed,
                    achieved_rate: report
                        .phases
                        .events
                        .map_or(0.0, |it| report.events.published as f64 / it.seconds),
                    p99_ms,
                    connect_cpu_seconds,
                    footprint,
                    server,
                });
            }
            None if passed => bail!(NO_METRICS),
            None => self.unmeasured.push(load),
        }
        Ok(())
    }
}

fn limits(
    Node { load, footprint, .. }: &Node,
    layout: Layout,
    host: &Sample,
    is_local: bool,
) -> Result<Vec<Check>> {
    let needed = (footprint.total_bytes / 1e6).ceil() as u64;
    let mut checks = Vec::from_iter(host.host_memory_bytes.map(|bytes| Check {
        name: "memory (MB)",
        current: bytes / 1_000_000,
        needed,
        remedy: format!("add memory or hosts, to more than {needed} MB"),
    }));
    if is_local {
        checks.push(Check {
            name: "CPU (thousandths of a core)",
            current: std::thread::available_parallelism()?.get() as u64 * 1000,
            needed: (footprint.cores * 1000.0).ceil() as u64,
            remedy: format!("add cores or hosts, to more than {:.1} cores", footprint.cores),
        });
        let Load { connections, gateways, .. } = *load;
        let is_proxied = layout.proxy == Some(ProxyPlace::Local);
        checks.extend(Limits::read()?.check(&Demand {
            side: if is_proxied { Side::Proxied } else { Side::Gateway },
            connections,
            gateways,
            sources: Some(1),
            burst: connections / CONNECTIONS_PER_BURST,
            buffered_bytes: BUFFERED_BYTES,
        }));
    }
    sort_tightest_first(&mut checks);
    Ok(checks)
}

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const NO_METRICS: &str = "sizing needs the gateways' /metrics (check --api and --api-key)";
const CONNECTIONS_FOR_A_FIT: u32 = 10_000;
/// A socket, its inode, file and epoll entry, on 64-bit Linux.
const KERNEL_BYTES_PLAUSIBLE: std::ops::Range<f64> = 3000.0..6000.0;
