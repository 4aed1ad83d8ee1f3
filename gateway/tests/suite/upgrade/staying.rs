//! Connections that cannot move.

use rustls::version::TLS13;

use super::*;
use crate::support::raw::{FIN, TEXT};

#[test]
fn tls_clients_get_every_event_until_they_are_drained() {
    let (certificate, mut node) = secure(json!({"channel.without_namespace": history()}));
    let mut clients: Vec<_> = (0..4).map(|_| sign_in(&node, &certificate)).collect();
    let mut published = 0;
    node.replace();
    node.replace();
    assert_eq!(node.status("/ready"), 200);
    let mut newcomer = sign_in(&node, &certificate);
    while !clients.is_empty() {
        published += 1;
        node.publish("#ann", published);
        let expected = json!({"data": published, "offset": published});
        assert_eq!(newcomer.expect("pub"), expected);
        clients.retain_mut(|client| {
            let push: Value = serde_json::from_slice(&client.frame().1).unwrap();
            assert!(push["pub"] == expected || push["disconnect"]["code"] == 3001, "{push}");
            push["pub"] == expected
        });
    }
    assert!(published > 1, "they were closed before any event was relayed");
    assert_eq!(node.gateway.process.wait().code(), Some(0));
    node.wait_for_metric("doorbell_upgrade_draining_processes", 0);
}

#[test]
fn tls_clients_commands_and_presence_go_to_the_new_process() {
    let options = json!({"history_size": 10, "history_ttl": "1h", "presence": true,
        "force_recovery": true, "allow_subscribe_for_client": true, "allow_publish_for_client": true});
    let (certificate, node) = secure(json!({"channel.without_namespace": options}));
    // Those in earlier slots are drained first, which leaves Ann some seconds.
    let _earlier: Vec<_> = (0..15).map(|_| sign_in(&node, &certificate)).collect();
    let mut ann = Raw::connect(node.address).secured(&certificate.client(&TLS13));
    assert_eq!(
        ann.send(raw::get("/connection/websocket", raw::UPGRADE_HEADERS)).response().status,
        101
    );
    let mut call = |method: &str, request: Value| {
        ann.send(raw::frame(FIN | TEXT, json!({"id": 1, method: request}).to_string()))
            .expect(method)
    };
    call("connect", json!({"token": token::of("ann")}));
    call("subscribe", json!({"channel": "before"}));

    node.replace();
    assert_eq!(node.metric("doorbell_upgrade_draining_processes"), 1.0);
    node.publish("after", 1);
    call("publish", json!({"channel": "after", "data": 2}));
    let recovered = call("subscribe", json!({"channel": "after", "recover": true, "offset": 0}));
    let data: Vec<_> =
        recovered["publications"].as_array().unwrap().iter().map(|one| &one["data"]).collect();
    assert_eq!(data, [1, 2]);
    let present = |channel: &str| {
        node.api("presence_stats", json!({"channel": channel}))["result"]["num_clients"].take()
    };
    assert_eq!([present("before"), present("after")], [1, 1]);
    node.api("disconnect", json!({"user": "ann", "disconnect": {"code": 4500, "reason": "bye"}}));
    assert_eq!(ann.close_code(), Some(4500));
    eventually("she has left", || present("before") == 0);
}

#[test]
fn tls_clients_are_sent_away_when_the_new_process_stops_or_dies() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (certificate, mut node) = secure(json!({}));
        // At the set rate they would take longer than a test waits.
        let clients: Vec<_> = (0..40).map(|_| sign_in(&node, &certificate)).collect();
        node.replace();
        node.signal(signal);
        clients.into_iter().for_each(|mut client| assert_eq!(client.close_code(), Some(3001)));
        node.process.wait_for_log("draining clients=");
        assert_eq!(node.gateway.process.wait().code(), Some(0));
    }
}

#[test]
fn client_that_waits_long_for_a_webhook_is_told_to_come_again() {
    let backend = Backend::start();
    let hook = json!({"enabled": true, "endpoint": backend.url("/hook"), "timeout": "20s"});
    let node = Node::with(json!({"client.proxy.connect": hook}));
    let mut ann = node.upgrade("/notify").header("Cookie", "a=b").open();
    let call = backend.expect("/hook");
    node.replace();
    call.answer(json!({"result": {"user": "ann"}}));
    let farewell = std::iter::repeat_with(|| ann.push()).find(|push| push["connect"].is_null());
    assert_eq!(farewell.unwrap()["disconnect"]["code"], 3001);
}

#[test]
fn caller_that_never_ends_its_request_does_not_keep_the_old_process() {
    let mut node = Node::with(json!({"http_server.internal_port": 0, "shutdown.timeout": "1s"}));
    let mut caller = Raw::connect(node.internal_address);
    let headers = format!("Host: a\r\nX-API-Key: {API_KEY}\r\nExpect: 100-continue");
    caller.send(format!("POST /api/publish HTTP/1.1\r\n{headers}\r\nContent-Length: 9\r\n\r\n"));
    assert_contains(&caller.line(), "100 Continue");
    node.replace();
    assert_eq!(node.gateway.process.wait().code(), Some(0));
}

/// A node with TLS, which drains one client a second.
fn secure(mut settings: Value) -> (Certificate, Node) {
    settings["upgrade.drain_rate"] = 1.into();
    settings["runtime.reactors"] = 1.into();
    let certificate = Certificate::new();
    let node = Node::with(certificate.settings(settings));
    (certificate, node)
}

fn sign_in(node: &Node, certificate: &Certificate) -> Raw {
    let mut client = Raw::connect(node.address).secured(&certificate.client(&TLS13));
    client.send(raw::upgrade(&token::of("ann"))).expect_connected();
    client
}
