//! Work that is under way when the node changes process.

use rustls::version::TLS13;

use super::*;

#[test]
fn client_that_waits_long_for_a_webhook_is_told_to_come_again_and_is_seen_to_leave() {
    let backend = Backend::start();
    let hook = json!({"endpoint": backend.url("/hook"), "timeout": "20s"});
    let room = json!({"presence": true, "join_leave": true, "force_push_join_leave": true,
        "allow_subscribe_for_client": true});
    let mut node =
        Node::with(json!({"rpc.proxy": hook, "rpc.without_namespace.proxy_enabled": true,
        "channel.without_namespace": room}));
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| Sdk::sign_in(&node, user));
    ann.subscribe("room");
    bob.subscribe("room");
    ["ann", "bob"].iter().for_each(|user| assert_eq!(ann.push()["join"]["info"]["user"], *user));
    ann.send("rpc", json!({"method": "slow", "data": {}}));
    let _never_answered = backend.expect("/hook");

    node.replace();
    assert_eq!(ann.close_code(), 3001);
    let leave = std::iter::repeat_with(|| bob.push()).find(|push| push["leave"].is_object());
    assert_eq!(leave.unwrap()["leave"]["info"]["user"], "ann");
    assert_eq!(node.api("presence_stats", json!({"channel": "room"}))["result"]["num_clients"], 1);
    assert_eq!(node.gateway.process.wait().code(), Some(0));
}

#[test]
fn call_whose_body_comes_after_two_upgrades_is_carried_out_once() {
    let entry = json!({"name": "mail", "key": API_KEY, "channel": "#ann"});
    for settings in
        [json!({"ingest": [entry]}), json!({"ingest": [entry], "http_server.internal_port": 0})]
    {
        let mut node = Node::with(settings);
        let mut ann = node.connect("ann");
        let calls = [
            ("/api/publish", r##"{"channel":"#ann","data":{"by":0}}"##),
            ("/ingest/mail", r#"{"by":1}"#),
        ];
        let callers = calls.map(|(path, body)| (begin_call(&node, path, body.len()), body));
        node.replace();
        node.replace();
        for (index, (mut caller, body)) in callers.into_iter().enumerate() {
            let response = caller.send(body).response();
            assert_eq!((response.status, response.header("connection")), (200, Some("close")));
            assert_eq!(ann.data(), json!({"by": index}));
        }
        node.assert_reaches("#ann", &mut ann);
        assert_eq!(node.gateway.process.wait().code(), Some(0));
        node.wait_for_metric("doorbell_upgrade_draining_processes", 0);
    }
}

#[test]
fn kept_alive_callers_outlive_the_old_process_however_much_they_have_sent() {
    let body = r##"{"channel":"#ann","data":1}"##;
    let headers = format!("Host: a\r\nX-API-Key: {API_KEY}\r\nContent-Length: {}", body.len());
    let request = format!("POST /api/publish HTTP/1.1\r\n{headers}\r\n\r\n{body}");
    for settings in [json!({}), json!({"http_server.internal_port": 0})] {
        let mut node = Node::with(settings);
        let callers = [0, 1, 30].map(|cut| {
            let mut caller = Raw::connect(node.internal_address);
            // In one piece, so that the start of the second has been read when the first is answered.
            assert_eq!(caller.send(format!("{request}{}", &request[..cut])).response().status, 200);
            (caller, cut)
        });
        let mut ann = node.connect("ann");
        node.replace();
        node.replace();
        assert_eq!(node.gateway.process.wait().code(), Some(0));
        node.wait_for_metric("doorbell_upgrade_draining_processes", 0);
        for (mut caller, cut) in callers {
            assert_eq!(caller.send(&request[cut..]).response().body, r#"{"result":{}}"#);
            assert_eq!(ann.data(), 1);
        }
        node.publish("#ann", 2);
        assert_eq!(ann.data(), 2);
    }
}

#[test]
#[ignore = "needs Redis; run scripts/test"]
fn resync_that_is_owed_for_a_refused_event_is_not_forgotten() {
    let broker = Broker::stopped(BrokerKind::Redis);
    let entry = json!({"name": "mail", "key": API_KEY, "channel": "#ann"});
    let settings =
        json!({"ingest": [entry], "bus.url": broker.url(), "bus.affects_readiness": false});
    let node = Node::with(settings);
    let mut ann = node.connect("ann");
    assert_eq!(begin_call(&node, "/ingest/mail", 2).send("{}").response().status, 503);
    node.replace();
    ann.expect("resync");
}

#[test]
fn late_call_is_told_if_the_new_process_has_died() {
    let node = Node::with(json!({"http_server.internal_port": 0}));
    let mut caller = begin_call(&node, "/api/info", 2);
    node.replace();
    node.signal(Signal::KILL);
    node.process.wait_for_log("the process that took over is gone");
    assert_eq!(caller.send("{}").response().status, 502);
}

#[test]
fn caller_that_never_ends_its_request_does_not_keep_the_old_process() {
    for mut settings in [json!({}), json!({"http_server.internal_port": 0})] {
        settings["shutdown.timeout"] = "1s".into();
        settings["limits.handshake_timeout"] = "10m".into();
        let mut node = Node::with(settings);
        let _caller = begin_call(&node, "/api/publish", 9);
        node.replace();
        assert_eq!(node.gateway.process.wait().code(), Some(0));
    }
}

#[test]
fn handshake_that_stands_still_is_dropped() {
    let certificate = Certificate::new();
    let mut node = Node::with(certificate.settings(json!({"limits.handshake_timeout": "10m"})));
    let stalled = Raw::connect(node.address).secured(&certificate.client(&TLS13));
    stalled.stream().peek(&mut [0]).unwrap();
    node.replace();
    assert_eq!(node.gateway.process.wait().code(), Some(0));
    assert!(std::io::copy(&mut stalled.stream(), &mut std::io::sink()).is_ok(), "it has ended");
}

/// Returns once the gateway is waiting for the body.
fn begin_call(node: &Node, path: &str, length: usize) -> Raw {
    let mut caller = Raw::connect(node.internal_address);
    let key = format!("X-API-Key: {API_KEY}\r\nAuthorization: Bearer {API_KEY}");
    let headers = format!("Host: a\r\n{key}\r\nExpect: 100-continue\r\nContent-Length: {length}");
    assert_eq!(
        caller.send(format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n")).response().status,
        100
    );
    caller
}
