//! Heartbeats keep live connections open and find dead ones.

use std::time::Duration;

use crate::support::raw::{FIN, PING, PONG, TEXT, frame};
use crate::support::*;

/// As quick as leaves a busy machine the time to answer a ping.
fn gateway_with_quick_heartbeat() -> Gateway {
    Gateway::with(json!({"client.ping_interval": "700ms", "client.pong_timeout": "650ms"}))
}

#[test]
fn client_that_only_answers_pings_outlasts_a_balancers_idle_timeout() {
    let through_balancer = |gateway: &Gateway| {
        let balancer = Proxy::with_idle_timeout(gateway.address, Duration::from_millis(1500));
        let target = format!("/notify?token={}", token::of("ann"));
        (Upgrade::new(balancer.address, &target).open().connected(), balancer)
    };
    let (quick, slow) = (gateway_with_quick_heartbeat(), Gateway::start());
    let (mut kept, _balancer) = through_balancer(&quick);
    let (mut cut, _balancer) = through_balancer(&slow);

    // Ten times the balancer's timeout.
    for _ in 0..22 {
        assert_eq!(kept.text(), "{}");
    }
    quick.assert_reaches("#ann", &mut kept);
    assert!(cut.socket.read().is_err(), "without heartbeats, the balancer does cut");
}

#[test]
fn client_that_keeps_sending_still_gets_heartbeats() {
    let gateway = gateway_with_quick_heartbeat();
    let mut client = Raw::sign_in(&gateway, "ann");
    let mut heartbeat = Vec::new();
    eventually("a heartbeat", || {
        match client.send(frame(FIN | PING, "")).frame() {
            (PONG, _) => {}
            other => heartbeat.push(other),
        }
        heartbeat.len() == 2
    });
    heartbeat.sort();
    assert_eq!(heartbeat[0], (TEXT, b"{}".to_vec()));
    assert_eq!(heartbeat[1].0, PING);
}

#[test]
fn missed_pong_is_close_3012() {
    let gateway =
        Gateway::with(json!({"client.ping_interval": "300ms", "client.pong_timeout": "100ms"}));
    let mut client = Raw::sign_in(&gateway, "ann");
    let _heartbeat_and_ping = (client.frame(), client.frame());
    assert_eq!(client.expect("disconnect"), json!({"code": 3012, "reason": "no pong"}));
    assert_eq!(client.close_code(), Some(3012));
}

#[test]
fn half_open_connection_is_freed() {
    let gateway = gateway_with_quick_heartbeat();
    let network = Proxy::to(gateway.address);
    let target = format!("/notify?token={}", token::of("ann"));
    let _client = Upgrade::new(network.address, &target).open().connected();
    gateway.wait_for_metric("doorbell_connections", 1);

    network.freeze();
    gateway.wait_for_metric("doorbell_connections", 0);
}
