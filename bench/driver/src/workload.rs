//! The work behind each column. Each warms the server up before it measures.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::Options;
use crate::load::{Audience, Load};
use crate::meter::{self, CpuMeter};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    Connect,
    Personal,
    Fanout,
    Burst,
    Latency,
    Heartbeat,
}

pub fn run(options: &Options) -> Result<Value> {
    let users = usize::from(options.thousands) * 1000;
    match options.workload {
        Workload::Connect => connect(options, users),
        Workload::Personal => deliver(options, users, Audience::OneUser, 100),
        Workload::Fanout => deliver(options, 9000, Audience::Everybody, 1),
        Workload::Burst => deliver(options, 100, Audience::Everybody, 1000),
        Workload::Latency => latency(options, users),
        Workload::Heartbeat => heartbeat(options, users),
    }
}

/// The cost of each client after the first few, which pay for what is set up on first use.
fn connect(options: &Options, users: usize) -> Result<Value> {
    let (first, added) = (2000, users - 2000);
    let mut load = Load::new(options, users, Audience::OneUser)?;
    load.connect(first)?;
    let before = idle_bytes(options, &mut load)?;
    let cpu = CpuMeter::start(options.pid)?;
    load.connect(users)?;
    let cpu_us = cpu.micros_each(added)?;
    let bytes = (idle_bytes(options, &mut load)? - before) / added as f64;
    // The figures count only if all these clients really are subscribed.
    for _ in 0..users / 1000 {
        load.publish(1000)?;
    }
    load.wait_for_reports()?;
    Ok(json!({ "bytes": bytes, "cpu_us": cpu_us }))
}

fn idle_bytes(options: &Options, load: &mut Load) -> Result<f64> {
    if options.collect {
        load.collect_garbage()?;
    }
    // Allocators hand pages back in the background, and give no sign of being done.
    std::thread::sleep(Duration::from_millis(300));
    meter::memory_bytes(options.pid)
}

/// The cost of each delivery, with one batch under way at a time.
fn deliver(options: &Options, users: usize, audience: Audience, batch: usize) -> Result<Value> {
    let mut load = Load::new(options, users, audience)?;
    load.connect(users)?;
    let mut publish_for = |duration| {
        let (start, before) = (Instant::now(), load.delivered());
        while start.elapsed() < duration {
            load.publish(batch)?;
        }
        load.wait_for_reports()?;
        anyhow::Ok(load.delivered() - before)
    };
    publish_for(WARM_UP)?;
    let cpu = CpuMeter::start(options.pid)?;
    let deliveries = publish_for(Duration::try_from_secs_f64(options.seconds)?)?;
    Ok(json!({ "cpu_us": cpu.micros_each(deliveries)?, "deliveries": deliveries }))
}

fn latency(options: &Options, users: usize) -> Result<Value> {
    let mut load = Load::new(options, users, Audience::OneUser)?;
    load.connect(users)?;
    load.pace(EVENTS_PER_SECOND, WARM_UP)?;
    let mut delays = load.pace(EVENTS_PER_SECOND, Duration::try_from_secs_f64(options.seconds)?)?;
    load.wait_for_reports()?;
    delays.sort_unstable();
    let micros = |percent: usize| {
        let delay = delays.get(delays.len() * percent / 100).context("no event was due")?;
        anyhow::Ok(delay.as_secs_f64() * 1e6)
    };
    Ok(json!({ "p50_us": micros(50)?, "p99_us": micros(99)?, "deliveries": delays.len() }))
}

/// The cost of each ping and its pong, from a server that is set to send them often.
fn heartbeat(options: &Options, users: usize) -> Result<Value> {
    let mut load = Load::new(options, users, Audience::OneUser)?;
    load.connect(users)?;
    load.answer_pings(users)?;
    let (cpu, count) = (CpuMeter::start(options.pid)?, (users as f64 * options.seconds) as usize);
    let pings = load.answer_pings(count)?;
    Ok(json!({ "cpu_us": cpu.micros_each(pings)?, "pings": pings }))
}

const EVENTS_PER_SECOND: u32 = 5000;
const WARM_UP: Duration = Duration::from_millis(400);
