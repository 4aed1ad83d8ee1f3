//! Running out of descriptors costs no CPU, spares those who are in, and heals by itself.

use std::process::Command;
use std::time::Instant;

use rustix::process::{Pid, Signal, prlimit};

use super::*;

#[test]
fn clients_stop_short_of_the_limit_so_that_the_rest_can_be_told() {
    let gateway = gateway_born_with_64_descriptors();
    let mut ann = gateway.connect("ann");
    // All of them are in the kernel's queue before the gateway sees the first.
    gateway.process.signal(Signal::STOP);
    let mut crowd: Vec<_> = (0..CROWD).map(|_| knock(&gateway, "bob")).collect();
    gateway.process.signal(Signal::CONT);

    eventually("accepting is put off", || gateway.metric(DEFERRED) > 0.0);
    gateway.assert_reaches("#ann", &mut ann);
    crowd.retain_mut(|client| {
        let response = client.response();
        if response.status != 101 {
            assert_turned_away(&response, 503, "descriptor limit");
        }
        response.status == 101
    });
    assert_eq!(gateway.metric("doorbell_connections_max"), (crowd.len() + 1) as f64);
    assert_eq!(gateway.metric(&refused("descriptors")), (CROWD - crowd.len()) as f64);

    drop(crowd);
    gateway.wait_for_metric("doorbell_connections", 1);
    gateway.assert_reaches("#bob", &mut gateway.connect("bob"));
}

#[test]
fn failing_accept_does_not_spin_and_resumes_with_no_new_arrival() {
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    let gateway = gateway(json!({"pid_file": pid_file.path()}));
    let mut ann = gateway.connect("ann");
    // No reserve was kept for this limit, so only a connection that is open already can be used.
    let mut backend = Raw::connect(gateway.internal_address);
    assert_eq!(metric_over(&mut backend, DEFERRED), 0);
    let pid = std::fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap();
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Pid::from_raw(pid), Resource::Nofile, limit).unwrap();

    let crowd: Vec<_> = (0..CROWD).map(|_| knock(&gateway, "bob")).collect();
    gateway.process.wait_for_log("Too many open files");

    // A loop that sleeps turns once in each tick of 50 ms. A busy machine only makes that fewer.
    let start = Instant::now();
    let (turns, retries) = (metric_over(&mut backend, TURNS), metric_over(&mut backend, DEFERRED));
    eventually("ten retries", || metric_over(&mut backend, DEFERRED) >= retries + 10);
    let turns = metric_over(&mut backend, TURNS) - turns;
    let ticks = start.elapsed().as_millis() as usize / 50;
    assert!(turns <= CROWD + 4 * ticks, "{turns} turns in {ticks} ticks");

    let body = json!({"channel": "#ann", "data": "still here"}).to_string();
    backend.send(format!(
        "POST /api/publish HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {API_KEY}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    ));
    assert_eq!(ann.data(), "still here");

    // Each that leaves makes room for one that has been waiting.
    crowd.into_iter().for_each(|mut client| client.expect_connected());
}

fn gateway_born_with_64_descriptors() -> Gateway {
    let mut command = Command::new("prlimit");
    command.args(["--nofile=64", env!("CARGO_BIN_EXE_doorbell"), "serve"]);
    command.args(["--address", "127.0.0.1", "--port", "0", "--internal-port", "0"]);
    command.env("DOORBELL_RUNTIME_REACTORS", "1").env("DOORBELL_HTTP_API_KEY", API_KEY);
    command.env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET);

    let mut gateway = Gateway::start();
    gateway.process = Process::spawn(&mut command);
    [gateway.address, gateway.internal_address] = ["address", "internal_address"].map(|field| {
        let rest = gateway.process.wait_for_log(&format!("listening {field}="));
        rest.split(' ').next().unwrap().parse().unwrap()
    });
    gateway
}

fn metric_over(connection: &mut Raw, series: &str) -> usize {
    let metrics = connection.send(raw::get("/metrics", "")).response().body;
    metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap().trim().parse().unwrap()
}

const CROWD: usize = 200;
const DEFERRED: &str = "doorbell_accept_deferred_total";
const TURNS: &str = "doorbell_loop_lag_seconds_count";
