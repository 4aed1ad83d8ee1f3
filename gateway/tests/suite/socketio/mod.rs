//! Socket.IO's protocol, packet by packet. Its real clients are in `clients`.

mod clients;
mod emitter;
mod polling;

use crate::reports::{self, Endpoint};
use crate::support::*;

const WEBSOCKET: &str = "/socket.io/?EIO=4&transport=websocket";

#[test]
fn an_event_is_named_by_its_tag() {
    let gateway = Gateway::with(settings(json!({})));
    let mut ann = sign_in(&gateway, "ann", &["news"]);
    gateway.publish("#ann", json!([1, 2]));
    assert_eq!(ann.text(), r#"42["message",[1,2]]"#);
    gateway.api("publish", json!({"channel": "news", "data": 1, "tags": {"event": "mail"}}));
    assert_eq!(ann.text(), r#"42["mail",1]"#);
}

#[test]
fn a_name_alone_does_not_reach_everyone_and_no_command_overtakes_what_does() {
    let slow = json!({"limits.kernel_tcp_bytes": 1, "limits.fanout_min_rate": 400_000, "runtime.reactors": 1});
    let gateway = Gateway::with(settings(slow));
    let mut all: Vec<_> = (0..12).map(|n| sign_in(&gateway, &n.to_string(), &[])).collect();
    let mut request = json!({"channel": "\0everyone", "data": "a".repeat(60_000)});
    assert_eq!(gateway.api("publish", request.clone())["error"]["code"], 107);
    request["for_everyone"] = true.into();
    gateway.api("publish", request.clone());
    gateway.api("disconnect", json!({"user": "11"}));
    gateway.api("subscribe", json!({"user": "10", "channel": "a"}));
    request["data"] = 1.into();
    gateway.api("publish", request);
    for (index, client) in all.iter_mut().enumerate() {
        assert!(client.text().len() > 60_000);
        assert_eq!(client.text(), if index == 11 { "41" } else { r#"42["message",1]"# });
    }
}

#[test]
fn a_client_that_comes_back_without_one_of_its_rooms_is_told_to_resync() {
    let history = json!({"channel.without_namespace": {"history_size": 9, "history_ttl": "1h"}});
    let gateway = Gateway::with(settings(history));
    let open = |auth: &str| connect(gateway.upgrade(WEBSOCKET).open(), auth);
    let greeting: Value = open(&auth("ann", &["a"])).text()[2..].parse().unwrap();
    let mut again = open(&json!({"token": token::of("ann"), "pid": greeting["pid"]}).to_string());
    assert!(!again.text().contains(greeting["pid"].as_str().unwrap()));
    assert_contains(&again.text(), "resync");
}

#[test]
fn a_client_signs_in_as_one_of_notify_does_and_a_revoked_one_is_told_why() {
    let gateway = Gateway::with(settings(json!({})));
    let token = token::with(json!({"sub": "ann", "iat": token::now() - 9}));
    let by_header = gateway.upgrade(WEBSOCKET).header("Authorization", &format!("Bearer {token}"));
    let by_query = || gateway.upgrade(&format!("{WEBSOCKET}&token={token}"));
    let mut clients = [by_header, by_query()].map(|it| connect(it.open(), ""));
    clients.iter_mut().for_each(|it| assert!(it.text().starts_with(r#"40{"sid":"#)));
    gateway.api("disconnect", json!({"user": "ann", "revoke_until": token::now() + 99}));
    clients.iter_mut().for_each(|it| assert_eq!(it.text(), "41"));
    assert!(connect(by_query().open(), "").text().starts_with(r#"44{"#));
}

#[test]
fn what_is_not_served_is_refused_in_the_protocols_way_and_ends_no_other_connection() {
    let gateway = Gateway::with(settings(json!({})));
    let old = http().get(gateway.url("/socket.io/?EIO=3&transport=polling")).send().unwrap();
    assert_eq!(old.status(), 400);
    assert_eq!(old.text().unwrap().parse::<Value>().unwrap()["code"], 5);
    gateway.process.wait_for_log("only Engine.IO 4");
    assert_eq!(gateway.upgrade(WEBSOCKET).header("Origin", "https://other.example").status(), 403);

    let [mut ann, mut bob] = ["ann", "bob"].map(|user| sign_in(&gateway, user, &[]));
    ann.send("40/admin,{}");
    assert_eq!(ann.text(), r#"44/admin,{"message":"Invalid namespace"}"#);
    gateway.process.wait_for_log("only the main namespace");
    bob.send("42[");
    assert_eq!(bob.text(), "41");
    gateway.process.wait_for_log("malformed");
    gateway.publish("#ann", 1);
    assert_eq!(ann.text(), r#"42["message",1]"#);
    assert_eq!(Gateway::start().upgrade(WEBSOCKET).status(), 404);
}

#[test]
fn a_backends_refusal_is_final_and_neither_a_second_connect_nor_a_slow_call_is() {
    let backend = Backend::start();
    let gateway = Gateway::with(settings(json!({
        "client.proxy.connect": {"enabled": true, "endpoint": backend.url("/connect"), "timeout": "30s"},
        "rpc.proxy": {"endpoint": backend.url("/rpc"), "timeout": "30s"},
        "rpc.without_namespace.proxy_enabled": true,
        "client.ping_interval": "1s",
        "client.pong_timeout": "990ms",
    })));
    let mut refused = connect(gateway.upgrade(WEBSOCKET).open(), r#"{"token":"opaque"}"#);
    backend.expect("/connect").answer(json!({"error": {"code": 403, "message": "banned"}}));
    assert_contains(&refused.text(), r#""message":"banned""#);

    let mut twice = sign_in(&gateway, "bob", &[]);
    twice.send("40");
    let last = std::iter::repeat_with(|| twice.socket.read().unwrap())
        .find(|it| it.to_text().ok() != Some("2"));
    assert!(last.unwrap().is_close());

    let mut ann = sign_in(&gateway, "ann", &[]);
    ann.send(r#"421["slow"]"#);
    let call = backend.expect("/rpc");
    for _ in 0..3 {
        assert_eq!(ann.text(), "2");
        ann.send("3");
    }
    call.answer(json!({"result": {}}));
    assert_eq!(std::iter::repeat_with(|| ann.text()).find(|it| it != "2").unwrap(), "431[]");
    gateway.publish("#ann", 1);
    assert_eq!(
        std::iter::repeat_with(|| ann.text()).find(|it| it != "2").unwrap(),
        r#"42["message",1]"#
    );
}

#[test]
fn attachments_wait_for_each_other_through_an_upgrade_and_within_a_limit() {
    let backend = Backend::start();
    let node = crate::upgrade::Node::with(settings(json!({
        "rpc.proxy": {"endpoint": backend.url("/rpc"), "timeout": "30s"},
        "rpc.without_namespace.proxy_enabled": true,
    })));
    let mut ann = sign_in(&node, "ann", &[]);
    let placeholders =
        |count| (0..count).map(|num| json!({"_placeholder": true, "num": num})).collect::<Value>();
    ann.send(format!("452-9{}", json!(["save", placeholders(2)])));
    ann.send(vec![0xff]);
    node.publish("#ann", 1);
    ann.text();
    node.replace();
    ann.send(vec![0]);
    let call = backend.expect("/rpc");
    assert_eq!(call.body["data"], json!([{"$binary": "/w=="}, {"$binary": "AA=="}]));
    call.answer(json!({"result": {"data": "saved"}}));
    assert_eq!(ann.text(), r#"439["saved"]"#);

    ann.send(format!("4532-{}", json!(["save", placeholders(32)])));
    (0..13).for_each(|_| ann.send(vec![0; 64 << 10]));
    node.wait_for_metric(r#"doorbell_closed_total{reason="too_many_requests"}"#, 1);
}

#[test]
fn an_acknowledgement_is_a_receipt_and_a_pong_is_none() {
    let endpoint = Endpoint::start();
    let keys = json!({"client.ping_interval": "1s", "client.pong_timeout": "990ms"});
    let gateway = Gateway::with(endpoint.settings(settings(keys)));
    let mut ann = sign_in(&gateway, "ann", &[]);
    let [first, _] = [(); 2].map(|()| reports::publish(&gateway, "#ann"));
    let packet = std::iter::repeat_with(|| ann.text()).find(|it| it != "2").unwrap();
    ann.send(format!("43{}[]", &packet[2..packet.find('[').unwrap()]));
    while ann.text() != "2" {}
    ann.send("3");
    endpoint.assert_reports(&gateway, &[(&first, "delivered")]);
}

/// No ping comes between the packets that a test expects, unless it sets an interval of its own.
fn settings(mut more: Value) -> Value {
    more.as_object_mut().unwrap().entry("client.ping_interval").or_insert("10m".into());
    more["socketio.enabled"] = true.into();
    more
}

fn auth(user: &str, rooms: &[&str]) -> String {
    json!({"token": token::with(json!({"sub": user, "channels": rooms}))}).to_string()
}

/// Reads Engine.IO's first packet, and sends Socket.IO's.
fn connect(mut client: Client, auth: &str) -> Client {
    assert!(client.text().starts_with("0{"));
    client.send(format!("40{auth}"));
    client
}

fn sign_in(gateway: &Gateway, user: &str, rooms: &[&str]) -> Client {
    let mut client = connect(gateway.upgrade(WEBSOCKET).open(), &auth(user, rooms));
    assert!(client.text().starts_with("40{"));
    client
}
