//! Every command over `wss://` and `https://`.

use crate::harness::Loadgen;
use crate::mock::{Faults, Mock};

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn events_broadcasts_and_a_storm_pass_through_tls() {
    let load = "--connections 60 --storm 20 --rate 50 --broadcasts 1 --broadcast-bytes 40000";
    Loadgen::run(&format!("--start 2 --tls {load} --duration 1s"))
        .expect(0, &[("events.delivered", 50), ("storm.reconnect_ms.count", 20)]);
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_sizing_shows_the_memory_of_tls_a_lost_node_and_a_proxy() {
    let sizing = Loadgen::command(
        "size --start 1 --tls --connections 1600 --rate 20 --steps 2 --step-duration 500ms \
         --target-connections 300000 --target-nodes 3 --proxy local",
    );
    let sizing = sizing.finish();
    let counts = [
        ("answer.node.load.connections", 150_000),
        ("answer.node.reconnects", 50_000),
        ("answer.proxy.sockets", 600_000),
    ];
    let tightest = &sizing.report["answer"]["limits"][0];
    let is_too_small = tightest["needed"].as_u64() > tightest["current"].as_u64();
    sizing.expect(is_too_small.into(), &counts).says("with TLS");
    // The keys alone take nearly this much, and a plain connection half of it.
    assert!(sizing.number("model.process_bytes_per_connection") > 250.0, "{}", sizing.text);
    let limits = sizing.report["answer"]["limits"].as_array().unwrap();
    assert!(limits.iter().any(|it| it["name"] == "fs.file-max" && it["needed"] == 450_000));
}

#[test]
fn mistakes_about_tls_and_nodes_are_named() {
    let mock = Mock::start(Faults::default());
    let empty = tempfile::NamedTempFile::new().unwrap();
    for (line, words) in [
        (format!("probe {} --ca {}", mock.flags(), empty.path().display()), "no PEM certificate"),
        (format!("probe {} --tls", mock.flags()), "--tls"),
        (format!("size {} --lose-nodes 1", mock.flags()), "must be below --target-nodes"),
        (format!("size {} --target-nodes 2 --target-gateways 3", mock.flags()), "a multiple of"),
    ] {
        Loadgen::command(&line).finish().expect(2, &[]).says(words);
    }
}
