//! `client.concurrency`: one connection's calls to the backend overlap, up to a limit.

use crate::support::*;
use crate::upgrade::Node;

#[test]
fn a_slow_call_holds_up_no_other_until_the_limit() {
    let backend = Backend::start();
    let gateway = Gateway::with(settings(&backend));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let mut start = |n: u32| _ = ann.send("rpc", json!({"method": "m", "data": n}));
    let [slow, quick, _unanswered] = [2, 3, 4].map(|n| {
        start(n);
        backend.expect("/hook")
    });
    start(5);
    gateway.api("info", json!({}));
    assert!(backend.is_idle(), "three calls are under way already");

    let mut finish = |call: Call, id: u32| {
        assert_eq!(call.body["data"], id);
        call.answer(json!({"result": {"data": id}}));
        assert_eq!(ann.message(), json!({"id": id, "rpc": {"data": id}}));
    };
    finish(quick, 3);
    finish(backend.expect("/hook"), 5);
    finish(slow, 2);
}

#[test]
fn what_concerns_a_channel_waits_for_its_subscribe() {
    let backend = Backend::start();
    let gateway = Gateway::with(settings(&backend));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let first = expect_subscribe(&mut ann, &backend, "a");
    let second = expect_subscribe(&mut ann, &backend, "b");
    ann.send("subscribe", json!({"channel": "a"})).send("unsubscribe", json!({"channel": "a"}));
    second.answer(json!({}));
    assert_eq!(ann.message(), json!({"id": 3, "subscribe": {}}));
    first.answer(json!({}));
    assert_eq!(ann.message(), json!({"id": 2, "subscribe": {}}));
    assert_eq!(ann.message()["error"]["code"], 105);
    assert_eq!(ann.message(), json!({"id": 5, "unsubscribe": {}}));
    gateway.publish("a", 1);
    ann.assert_hears(&gateway, "b");

    // The API's call may give up waiting, but it is carried out after the subscribe all the same.
    let third = expect_subscribe(&mut ann, &backend, "c");
    gateway.api("unsubscribe", json!({"user": "ann", "channel": "c"}));
    third.answer(json!({}));
    assert_eq!(ann.message(), json!({"id": 6, "subscribe": {}}));
    assert_eq!(ann.push()["unsubscribe"]["code"], 2000);
}

#[test]
fn subscribes_that_overlap_do_not_pass_the_limit_on_channels() {
    let backend = Backend::start();
    let mut settings = settings(&backend);
    settings["client.channel_limit"] = 1.into();
    let gateway = Gateway::with(settings);
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let calls = ["a", "b"].map(|channel| expect_subscribe(&mut ann, &backend, channel));
    let codes = calls.map(|call| {
        call.answer(json!({}));
        ann.message()["error"]["code"].as_u64()
    });
    assert_eq!(codes, [None, Some(106)]);
}

#[test]
fn an_upgrade_sends_away_a_client_whose_call_it_would_lose() {
    let backend = Backend::start();
    let node = Node::with(settings(&backend));
    let mut ann = Sdk::sign_in(&node, "ann");
    let _unanswered = expect_subscribe(&mut ann, &backend, "a");
    node.replace();
    assert_eq!(ann.close_code(), 3001);
}

#[track_caller]
fn expect_subscribe(client: &mut Sdk, backend: &Backend, channel: &str) -> Call {
    client.send("subscribe", json!({"channel": channel}));
    backend.expect("/hook")
}

fn settings(backend: &Backend) -> Value {
    let hook = json!({"endpoint": backend.url("/hook"), "timeout": "60s"});
    json!({
        "client.concurrency": 3,
        "rpc": {"proxy": hook, "without_namespace": {"proxy_enabled": true}},
        "channel": {"proxy": {"subscribe": hook}, "without_namespace": {"subscribe_proxy_enabled": true}},
    })
}
