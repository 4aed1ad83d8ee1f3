//! When a payload goes as a patch. The SDKs' tests show that patches restore their payloads.

use crate::engine::{cluster, engine_at, store};
use crate::support::*;
use crate::upgrade::Node;

crate::on_both_brokers!(the_publishers_choice_reaches_another_node);

#[test]
fn a_patch_is_sent_only_against_what_the_client_has() {
    let gateway = Gateway::with(settings());
    let (mut ann, mut plain) = (subscriber(&gateway), Sdk::sign_in(&gateway, "bob"));
    plain.subscribe("a");
    for (n, more, is_patch) in [
        (0, json!({"delta": true}), false),
        (1, json!({"delta": true}), true),
        (2, json!({}), false),
        (3, json!({"delta": true}), true),
        (4, json!({"delta": true, "skip_history": true}), false),
        (5, json!({"delta": true}), false),
        (6, json!({"delta": true}), true),
    ] {
        let mut request = more;
        (request["channel"], request["data"]) = ("a".into(), payload(n));
        gateway.api("publish", request);
        assert_form(&mut ann, n, is_patch);
        let whole = plain.push()["pub"].take();
        assert_eq!((&whole["data"], &whole["delta"]), (&payload(n), &Value::Null));
    }
    let mut late = subscriber(&gateway);
    publish(&gateway, 7);
    assert_form(&mut ann, 7, true);
    assert_form(&mut late, 7, false);
    let history = gateway.api("history", json!({"channel": "a", "limit": 1, "reverse": true}));
    assert_eq!(history["result"]["publications"], json!([{"data": payload(7), "offset": 7}]));
}

#[test]
fn deltas_are_offered_on_connect_but_not_beside_a_filter_or_to_notify() {
    let gateway = Gateway::with(settings());
    let token = token::with(json!({"sub": "ann", "channels": ["a"]}));
    let request = json!({"token": token, "subs": {"a": {"delta": "fossil"}}});
    assert_eq!(Sdk::open(&gateway).call("connect", request.clone())["subs"]["a"]["delta"], true);
    let mut page = gateway
        .upgrade(&(with_connect_request("/notify", request) + "&token=" + &token))
        .open()
        .connected();
    let filtered = json!({"channel": "a", "delta": "fossil", "tf": {"key": "k", "cmp": "ex"}});
    assert!(Sdk::sign_in(&gateway, "ann").call("subscribe", filtered)["delta"].is_null());
    publish(&gateway, 0);
    assert_eq!(page.data(), payload(0));
}

#[test]
fn payloads_go_whole_when_there_is_no_room_for_their_base() {
    let mut settings = settings();
    settings["limits.delta_bytes"] = 100.into();
    let gateway = Gateway::with(settings);
    let mut ann = subscriber(&gateway);
    for n in 0..2 {
        publish(&gateway, n);
        assert_form(&mut ann, n, false);
    }
}

#[test]
fn deltas_go_on_after_an_upgrade() {
    let node = Node::with(settings());
    let mut ann = subscriber(&node);
    publish(&node, 0);
    assert_form(&mut ann, 0, false);
    node.replace();
    for (n, is_patch) in [(1, false), (2, true)] {
        publish(&node, n);
        assert_form(&mut ann, n, is_patch);
    }
}

fn the_publishers_choice_reaches_another_node(kind: BrokerKind) {
    let broker = store(kind);
    for mut shared in [engine_at(kind, broker.address), json!({"bus.url": broker.url()})] {
        shared["channel.without_namespace"] = settings()["channel.without_namespace"].take();
        let [one, other] = cluster(&shared);
        let mut ann = subscriber(&other);
        for n in 0..2 {
            publish(&one, n);
            assert_form(&mut ann, n, n > 0);
        }
    }
}

fn subscriber(gateway: &Gateway) -> Sdk {
    let mut ann = Sdk::sign_in(gateway, "ann");
    assert_eq!(ann.call("subscribe", json!({"channel": "a", "delta": "fossil"}))["delta"], true);
    ann
}

fn publish(gateway: &Gateway, n: u32) {
    gateway.api("publish", json!({"channel": "a", "data": payload(n), "delta": true}));
}

fn payload(n: u32) -> Value {
    json!(["the same long text in each payload, so that a patch is shorter", n])
}

#[track_caller]
fn assert_form(client: &mut Sdk, n: u32, is_patch: bool) {
    let (publication, whole) = (client.push()["pub"].take(), payload(n).to_string());
    let data = publication["data"].as_str().unwrap();
    assert_eq!(publication["delta"] == true, is_patch, "{n}: {publication}");
    assert!(if is_patch { data.len() < whole.len() / 2 } else { data == whole }, "{publication}");
}

fn settings() -> Value {
    json!({"channel.without_namespace": {
        "allow_subscribe_for_client": true,
        "allow_tags_filter": true,
        "allowed_delta_types": ["fossil"],
        "history_size": 9,
        "history_ttl": "1h",
        "force_recovery": true,
    }})
}
