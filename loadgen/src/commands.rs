//! Each command, from its arguments to what it prints and writes.

use std::fs::{self, File};
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{
    BenchArguments, DoctorArguments, ProbeArguments, ReportFiles, RunArguments, SizeArguments,
};
use crate::display::{self, ProgressLine};
use crate::limits::{self, Check, Demand, Limits, Side};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::size::{self, Layout, Load};
use crate::{bench, html, probe, run};

pub async fn run(arguments: &RunArguments) -> Result<Outcome> {
    let outputs = Outputs::create(&arguments.files)?;
    let histogram_log = Output::create(arguments.hdr_log.as_deref())?;
    let (base, launched) = arguments.setup.prepare().await?;
    let plan = arguments.plan(base, launched.as_ref())?;
    preflight(&plan)?;

    let (interrupted, line) = (watch_for_interrupt()?, ProgressLine::new());
    let report = run::run(&plan, &interrupted, |progress| line.show("", progress)).await?;
    drop(line);

    let summary = display::summary(&report);
    outputs.write(&report, &html::run_page(&report, &summary))?;
    histogram_log.write(&report.histogram_log)?;
    write!(stdout(), "{summary}")?;
    Ok(report.outcome)
}

pub async fn size(arguments: &SizeArguments) -> Result<Outcome> {
    let outputs = Outputs::create(&arguments.files)?;
    let (base, _launched) = arguments.setup.prepare().await?;
    let SizeArguments { connections, rate, payload_bytes, max_p99, steps, .. } = *arguments;
    let nodes = arguments.target_nodes;
    let target = Load {
        connections: arguments.target_connections.unwrap_or(connections),
        rate: arguments.target_rate.unwrap_or(rate),
        gateways: arguments.target_gateways.unwrap_or(base.gateways.len() as u32 * nodes),
    };
    let lost_nodes = arguments.lose_nodes.unwrap_or(u32::from(nodes > 1));
    let layout = Layout { nodes, lost_nodes, proxy: arguments.proxy };
    layout.check(target)?;

    let heartbeat = probe::round_trip(&base, 0, size::PROBE_TIMEOUT).await?.heartbeat;
    let duration = arguments.step_duration.or(heartbeat);
    let duration = duration.context("the gateway names no heartbeat: give --step-duration")?;
    let plan = Plan { connections, rate, payload_bytes, max_p99, duration, ..base };
    preflight(&plan)?;

    let (interrupted, line) = (watch_for_interrupt()?, ProgressLine::new());
    let show = |step, progress: &run::Progress<'_>| {
        line.show(&format!("{step}/{}: ", steps + 1), progress);
    };
    let mut sizing = size::measure(&plan, steps, &interrupted, show).await?;
    drop(line);
    sizing.conclude(&plan, target, layout, heartbeat)?;

    let summary = sizing.summary();
    outputs.write(&sizing, &html::size_page(&sizing, &summary))?;
    write!(stdout(), "{summary}")?;
    Ok(sizing.outcome)
}

pub fn doctor(arguments: &DoctorArguments) -> Result<Outcome> {
    let DoctorArguments { connections, side, gateways, sources, buffered_bytes, .. } = *arguments;
    let sources = sources.or((side != Side::Both).then_some(1));
    let burst = arguments.burst.unwrap_or(connections / limits::CONNECTIONS_PER_BURST);
    let demand = Demand { side, connections, gateways, sources, burst, buffered_bytes };
    let checks = Limits::read()?.check(&demand);
    write!(stdout(), "{}", limits::table(&checks))?;
    Ok(if checks.iter().any(Check::binds) { Outcome::Failed } else { Outcome::Passed })
}

/// Prints a line for each gateway, in the form that Nagios and its kin expect.
pub async fn probe(arguments: &ProbeArguments) -> Result<Outcome> {
    let (plan, _launched) = arguments.setup.prepare().await?;
    let mut outcome = Outcome::Passed;
    for (index, gateway) in plan.gateways.iter().enumerate() {
        let place = &gateway.url[url::Position::BeforeHost..url::Position::AfterPort];
        match probe::round_trip(&plan, index, arguments.timeout).await {
            Ok(trip) => {
                let [connect, event] = [trip.connect, trip.event].map(|it| it.as_secs_f64() * 1e3);
                writeln!(stdout(), "OK {place} | connect={connect:.2}ms event={event:.2}ms")?;
            }
            Err(error) => {
                let cause = format!("{error:#}");
                let cause = cause.strip_prefix(&format!("{place}: ")).unwrap_or(&cause);
                writeln!(stdout(), "CRITICAL {place}: {cause}")?;
                outcome = Outcome::Aborted;
            }
        }
    }
    Ok(outcome)
}

pub fn bench(arguments: &BenchArguments) -> Result<Outcome> {
    writeln!(stdout(), "{}", bench::run(arguments)?)?;
    Ok(Outcome::Passed)
}

/// Warns and goes on, since a gateway that was started elsewhere may have other limits than ours.
fn preflight(plan: &Plan) -> Result<()> {
    plan.check()?;
    for check in Limits::read()?.check(&Demand::of(plan)).iter().filter(|it| it.binds()) {
        let Check { name, current, needed, remedy } = check;
        eprintln!("warning: {name} is {current} here, and this load needs {needed}: {remedy}");
    }
    Ok(())
}

struct Outputs {
    json: Output,
    html: Output,
}

impl Outputs {
    fn create(files: &ReportFiles) -> Result<Self> {
        let (json, html) = (files.json.as_deref(), files.html.as_deref());
        Ok(Self { json: Output::create(json)?, html: Output::create(html)? })
    }

    fn write(self, report: &impl Serialize, page: &str) -> Result<()> {
        self.json.write((serde_json::to_string_pretty(report)? + "\n").as_bytes())?;
        self.html.write(page.as_bytes())
    }
}

/// A file, if one was asked for. It is tried first, so that a wrong path costs no long run, but it
/// keeps what it has until there is a new report.
struct Output(Option<PathBuf>);

impl Output {
    fn create(path: Option<&Path>) -> Result<Self> {
        if let Some(path) = path {
            let opened = File::options().create(true).append(true).open(path);
            opened.with_context(|| format!("cannot create {}", path.display()))?;
        }
        Ok(Self(path.map(Into::into)))
    }

    fn write(self, bytes: &[u8]) -> Result<()> {
        let Some(path) = self.0 else { return Ok(()) };
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A flag that Ctrl-C or TERM raises.
fn watch_for_interrupt() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, interrupted) = (signal(kind)?, interrupted.clone());
        tokio::spawn(async move {
            signal.recv().await;
            interrupted.store(true, Relaxed);
        });
    }
    Ok(interrupted)
}
