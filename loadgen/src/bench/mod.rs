//! The fixed workloads behind `scripts/bench` and `scripts/throughput`.
//!
//! Unlike a run, a workload has all its clients and calls on one thread, speaks to servers of other
//! makes, and reads their costs from `/proc`. Each warms its server up before it measures. An event
//! that is lost, repeated or out of order fails it.

mod caller;
mod dialect;
mod load;
mod meter;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub use self::dialect::Dialect;
use self::load::{Audience, Load};
use self::meter::CpuMeter;
use crate::cli::BenchArguments;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// Memory and CPU for each client
    Connect,
    /// CPU for each event to one user, in batches of 100
    Personal,
    /// CPU for each delivery of one event to half of --connections
    Fanout,
    /// CPU for each delivery of 1,000 events to 100 clients
    Burst,
    /// The delay of 5,000 single events a second
    Latency,
    /// CPU for each ping and its pong, from a server that is set to ping every second
    Heartbeat,
    /// How many events get through to 100 clients, published as fast as they are taken
    Intake,
}

/// Returns the figures.
pub fn run(arguments: &BenchArguments) -> Result<Value> {
    ensure!(arguments.duration <= DURATION_MAX, "--duration must be at most {DURATION_MAX:?}");
    let users = arguments.connections;
    match arguments.workload {
        Workload::Connect => connect(arguments, users),
        Workload::Personal => deliver(arguments, users, Audience::OneUser, 100),
        Workload::Fanout => deliver(arguments, users / 2, Audience::Everybody, 1),
        Workload::Burst => deliver(arguments, 100, Audience::Everybody, 1000),
        Workload::Latency => latency(arguments, users),
        Workload::Heartbeat => heartbeat(arguments, users),
        Workload::Intake => intake(arguments),
    }
}

/// The first ninth of the clients pay for what is set up on first use, and do not count.
fn connect(arguments: &BenchArguments, users: u32) -> Result<Value> {
    let added = u64::from(users - users / 9);
    let mut load = Load::new(arguments, users, Audience::OneUser)?;
    load.connect(users / 9)?;
    let before = idle_bytes(arguments, &mut load)?;
    let cpu = CpuMeter::start(&arguments.pid)?;
    load.connect(users)?;
    let cpu_us = cpu.micros_each(added)?;
    let bytes = (idle_bytes(arguments, &mut load)? - before) / added as f64;
    // The figures count only if all these clients really are subscribed.
    for _ in 0..users.div_ceil(1000) {
        load.publish(1, 1000)?;
    }
    load.wait_for_reports()?;
    Ok(json!({ "bytes": bytes, "cpu_us": cpu_us }))
}

fn idle_bytes(arguments: &BenchArguments, load: &mut Load) -> Result<f64> {
    if arguments.collect {
        load.collect_garbage()?;
    }
    // Allocators hand pages back in the background, and give no sign of being done.
    std::thread::sleep(Duration::from_millis(300));
    meter::memory_bytes(&arguments.pid)
}

/// One batch is under way at a time.
fn deliver(
    arguments: &BenchArguments,
    users: u32,
    audience: Audience,
    batch: u32,
) -> Result<Value> {
    let mut load = Load::new(arguments, users, audience)?;
    load.connect(users)?;
    repeat(arguments, &mut load, |load| load.publish(1, batch))
}

fn intake(arguments: &BenchArguments) -> Result<Value> {
    let BenchArguments { callers, batch, absent, dialect, .. } = *arguments;
    ensure!(!absent || !dialect.is_http(), "--absent needs --dialect nats or redis");
    let mut load = Load::new(arguments, 100, Audience::OneUser)?;
    load.connect(100)?;
    if absent {
        let messages = load.messages_for_nobody(ABSENT_EVENTS, batch);
        // The last event is for a user who is there, and shows that the rest have been handled.
        return repeat(arguments, &mut load, |load| {
            load.call(&messages)?;
            load.publish(1, 1).map(|_| ABSENT_EVENTS.into())
        });
    }
    repeat(arguments, &mut load, |load| load.publish(callers, batch))
}

/// Measures rounds, each of which returns how many events it has had delivered or discarded.
fn repeat(
    arguments: &BenchArguments,
    load: &mut Load,
    round: impl Fn(&mut Load) -> Result<u64>,
) -> Result<Value> {
    let mut repeat_for = |duration| {
        let (start, mut count) = (Instant::now(), 0);
        while count == 0 || start.elapsed() < duration {
            count += round(load)?;
        }
        load.wait_for_reports().map(|()| (count, start.elapsed()))
    };
    repeat_for(WARM_UP)?;
    let cpu = CpuMeter::start(&arguments.pid)?;
    let (count, time) = repeat_for(arguments.duration)?;
    let per_second = count as f64 / time.as_secs_f64();
    Ok(json!({ "cpu_us": cpu.micros_each(count)?, "count": count, "per_second": per_second }))
}

fn latency(arguments: &BenchArguments, users: u32) -> Result<Value> {
    let mut load = Load::new(arguments, users, Audience::OneUser)?;
    load.connect(users)?;
    load.pace(EVENTS_PER_SECOND, WARM_UP)?;
    let cpu = CpuMeter::start(&arguments.pid)?;
    let delays = load.pace(EVENTS_PER_SECOND, arguments.duration)?;
    let cpu_us = cpu.micros_each(delays.count)?;
    load.wait_for_reports()?;
    let [p50, p99] = [delays.p50, delays.p99].map(|millis| (millis * 1000.0).round());
    Ok(json!({ "p50_us": p50, "p99_us": p99, "cpu_us": cpu_us, "count": delays.count }))
}

fn heartbeat(arguments: &BenchArguments, users: u32) -> Result<Value> {
    let mut load = Load::new(arguments, users, Audience::OneUser)?;
    load.connect(users)?;
    load.answer_pings(users.into())?;
    let cpu = CpuMeter::start(&arguments.pid)?;
    let count = load.answer_pings((f64::from(users) * arguments.duration.as_secs_f64()) as u64)?;
    Ok(json!({ "cpu_us": cpu.micros_each(count)?, "count": count }))
}

const EVENTS_PER_SECOND: u32 = 5000;
const ABSENT_EVENTS: u32 = 20_000;
const WARM_UP: Duration = Duration::from_millis(400);
const DURATION_MAX: Duration = Duration::from_mins(10);
