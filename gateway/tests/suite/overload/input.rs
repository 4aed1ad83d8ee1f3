//! Input that stalls or floods costs its sender, and nobody else.

use std::io::Write;

use super::*;
use crate::support::raw::{CONTINUATION, TEXT};

#[test]
fn thousands_that_stall_halfway_hold_no_worker() {
    let gateway = gateway(json!({
        "runtime.workers": 1,
        "runtime.queue_size": 1,
        "limits.handshake_timeout": "10m",
        "limits.message_timeout": "10m",
        "client.ping_interval": "10m",
    }));
    let mut stalled = Vec::new();
    for _ in 0..2500 {
        let (mut in_request, mut in_frame) =
            (Raw::connect(gateway.address), Raw::sign_in(&gateway, "bob"));
        in_request.send("GET /notify HTTP/1.1\r\nHost: loc");
        in_frame.send(&renewal("bob", 200)[..100]);
        stalled.extend([in_request, in_frame]);
    }

    // A token in a message goes through the pool.
    let mut ann = gateway.upgrade("/notify").open();
    ann.send_token(&token::of("ann"));
    gateway.assert_reaches("#ann", &mut ann.connected());
    assert_eq!(gateway.status("/ready"), 200);
    assert!(gateway.metric(PARTIAL) >= 2500.0 * 100.0);

    drop(stalled);
    gateway.wait_for_metric(PARTIAL, 0);
}

#[test]
fn input_beyond_the_budget_ends_its_own_connection() {
    const HALF: usize = 10_000;
    let gateway =
        gateway(json!({"limits.partial_input_bytes": 2 * HALF, "limits.stranger_bytes": HALF}));
    let message = renewal("ann", 2 * HALF);
    let mut within = Raw::sign_in(&gateway, "ann");
    within.send(&message[..HALF]);
    eventually("the first half is held", || gateway.metric(PARTIAL) >= HALF as f64);

    assert_eq!(Raw::sign_in(&gateway, "ann").send(&message[..HALF]).close_code(), Some(3013));
    let head = format!("GET /notify HTTP/1.1\r\nCookie: {}", "a".repeat(HALF));
    assert_eq!(Raw::connect(gateway.address).send(head).rest(), b"");
    let post = format!("POST /a HTTP/1.1\r\nContent-Length: 99999\r\n\r\n{}", "a".repeat(HALF));
    let response = Raw::connect(gateway.address).send(post).response();
    assert_turned_away(&response, 503, "limits.stranger_bytes");
    assert_eq!(gateway.metric(&closed("too_many_requests")), 1.0);
    assert_eq!(gateway.metric(&refused("partial_input")), 2.0);

    gateway.assert_reaches("#bob", &mut gateway.connect("bob"));
    within.send(&message[HALF..]).expect("refresh");
    gateway.wait_for_metric(PARTIAL, 0);
}

#[test]
fn trickling_fragments_does_not_extend_the_message_deadline() {
    let gateway = gateway(json!({"limits.message_timeout": "300ms"}));
    let mut client = Raw::sign_in(&gateway, "ann");
    client.send(frame(TEXT, " "));
    eventually("the message is given up", || {
        let _ = client.stream().write_all(&frame(CONTINUATION, " "));
        gateway.metric(&closed("message_timeout")) == 1.0
    });
    assert_eq!(client.close_code(), Some(1008));
}

#[test]
fn messages_beyond_the_rate_wait_and_none_is_lost() {
    let gateway = gateway(json!({"limits.message_rate": 10}));
    let mut client = Raw::sign_in(&gateway, "ann");
    client.send((0..25).flat_map(|number| frame(FIN | PING, [number])).collect::<Vec<_>>());
    (0..25).for_each(|number| client.expect_pong([number]));
    assert!(gateway.metric("doorbell_clients_throttled_total") > 0.0);
}

/// A frame with a fresh token, padded to at least `bytes`.
fn renewal(user: &str, bytes: usize) -> Vec<u8> {
    frame(FIN | TEXT, format!("{:bytes$}", json!({"token": token::of(user)}).to_string()))
}

const PARTIAL: &str = "doorbell_partial_input_bytes";
