//! Runs against `doorbell serve`, which a build of the workspace leaves beside our own binary.

use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Loadgen, wait_until};
use crate::servers::Server;

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn every_kind_of_load_at_once_is_delivered_and_costed() {
    let gateways = [(); 2].map(|()| Server::gateway(&[]));
    let run = Loadgen::run(&format!(
        "{} --connections 1000 --processes 2 --rate 500 --batch 10 --duration 2s --broadcasts 2 \
         --slow-share 0.1 --storm 200 --churn 20",
        urls(&gateways)
    ));
    let counts = [
        ("events.published", 1000),
        ("broadcast.delivered", 2 * 600),
        ("storm.reconnected", 200),
        ("server.connected.connections", 1000),
    ];
    run.expect(0, &counts);
    for figure in
        ["after.memory_bytes", "after.tcp_sockets", "cpu_us_per_connect", "cpu_us_per_delivery"]
    {
        assert!(run.number(&format!("server.{figure}")) > 0.0, "{figure}");
    }
    let timeline = run.report["timeline"].as_array().unwrap();
    let delivered = timeline.iter().map(|second| second["latency_ms"]["count"].as_f64().unwrap());
    assert_eq!(delivered.sum::<f64>(), run.number("events.delivered"));
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_connection_costs_the_generator_under_200_bytes() {
    let gateway = [Server::gateway(&[])];
    let run =
        Loadgen::run(&(urls(&gateway) + " --scenario idle --connections 15000 --duration 1ms"));
    run.expect(0, &[("connections.open", 15_000)]);
    assert!(run.number("generator.bytes_per_connection") < 200.0, "{}", run.text);
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_pause_of_two_seconds_in_twenty_shows_in_p99() {
    let gateway = [Server::gateway(&[])];
    let loadgen =
        Loadgen::start(&(urls(&gateway) + " --connections 100 --rate 200 --duration 20s"));
    wait_until(|| gateway[0].metric("doorbell_delivered_total") > 100);
    let pid = Pid::from_child(&gateway[0].child);
    kill_process(pid, Signal::STOP).unwrap();
    thread::sleep(Duration::from_secs(2));
    kill_process(pid, Signal::CONT).unwrap();
    let run = loadgen.finish();
    run.expect(0, &[("events.delivered", 4000)]);
    // A tenth of the events wait evenly from 0 to 2 s, so the slowest hundredth wait over 1.8 s.
    assert!(run.number("latency_ms.p99") > 1700.0, "{}", run.text);
}

#[test]
#[ignore = "needs the doorbell binary and redis-server; run scripts/test"]
fn a_broker_that_stalls_fails_the_run_and_is_named() {
    let redis = Server::broker("redis-server --bind 127.0.0.1 --port");
    let gateway = [Server::gateway(&[("DOORBELL_BUS_URL", &format!("redis://{}", redis.address))])];
    let load = " --connections 10 --rate 100 --duration 8s --drain 2s";
    let loadgen = Loadgen::start(&(urls(&gateway) + load));
    wait_until(|| gateway[0].metric("doorbell_delivered_total") > 10);
    let pid = Pid::from_child(&redis.child);
    kill_process(pid, Signal::STOP).unwrap();
    wait_until(|| gateway[0].metric("doorbell_bus_up") == 0);
    kill_process(pid, Signal::CONT).unwrap();
    let run = loadgen.finish();
    run.expect(1, &[]).says("check the gateway's broker");
    run.says("with --reconnect, the events in it count as missed");
}

#[test]
#[ignore = "needs the doorbell binary and nats-server; run scripts/test"]
fn events_reach_two_gateways_through_nats() {
    publish_through(
        "nats://ann:a%2Fb@",
        "nats-server --user ann --pass a/b --addr 127.0.0.1 --port",
    );
}

#[test]
#[ignore = "needs the doorbell binary and redis-server; run scripts/test"]
fn events_reach_two_gateways_through_redis() {
    publish_through("redis://", "redis-server --bind 127.0.0.1 --port");
}

/// `prefix` is what precedes the address in the broker's URL.
fn publish_through(prefix: &str, command: &str) {
    let broker = Server::broker(command);
    let bus = format!("{prefix}{}", broker.address);
    let gateways = [(); 2].map(|()| Server::gateway(&[("DOORBELL_BUS_URL", &bus)]));
    let load = urls(&gateways) + " --connections 100 --rate 500 --duration 1s --broadcasts 2";
    let started = format!("--start 3 --bus {bus} --subject started");
    Loadgen::run(&(started + " --connections 30 --rate 100 --duration 1s --broadcasts 1"))
        .expect(0, &[("events.delivered", 100), ("broadcast.delivered", 30)]);
    Loadgen::command(&format!("probe {} --bus {bus}", urls(&gateways))).finish().expect(0, &[]);
    for route in [format!("--bus {bus}"), "--clustered".into()] {
        Loadgen::run(&format!("{load} {route}"))
            .expect(0, &[("events.delivered", 500), ("broadcast.delivered", 200)]);
    }
}

fn urls(gateways: &[Server]) -> String {
    gateways.iter().map(|gateway| format!(" --url ws://{}/notify", gateway.address)).collect()
}
