//! Logging one device out, keeping it out, and taking a shared mailbox away.

use crate::engine::{cluster, engine_at, store};
use crate::support::*;

crate::on_both_brokers!(
    logout_reaches_every_node_of_a_bus,
    logout_reaches_every_node_of_an_engine,
    revocations_outlive_every_node,
    node_that_was_cut_off_catches_up,
    shared_mailbox_is_granted_and_revoked_on_open_connections,
);

#[test]
fn disconnect_alone_lets_the_session_back() {
    let gateway = Gateway::start();
    let mut laptop = gateway.open(&device("laptop")).connected();
    let mut unnamed = gateway.connect("ann");
    disconnect(&gateway, json!({"user": "ann", "sid": "laptop"}));
    assert_eq!(laptop.disconnect_code(), 3503);
    gateway.assert_reaches("#ann", &mut unnamed);
    gateway.open(&device("laptop")).connected();
}

#[test]
fn revoking_a_user_bars_the_tokens_issued_earlier() {
    let gateway = Gateway::start();
    let issued = |at: u64| token::with(json!({"sub": "ann", "iat": at}));
    let earlier = issued(token::now());
    let mut client = gateway.open(&earlier).connected();
    // The moment is not the caller's to choose.
    disconnect(&gateway, json!({"user": "ann", "revoke_until": later(), "revoked_at": 1}));
    assert_eq!(client.disconnect_code(), 3503);
    let in_milliseconds = issued((token::now() - 60) * 1000);
    for token in [&earlier, &token::of("ann"), &in_milliseconds, &issued(later())] {
        assert_eq!(gateway.open(token).disconnect_code(), 3500);
    }
    gateway.process.wait_for_log("has been revoked");
    gateway.connect("bob");

    let mut client = gateway.open(&issued(token::now() + 1)).connected();
    client.send_token(&earlier);
    assert_eq!(client.disconnect_code(), 3500);
}

#[test]
fn renewal_cannot_bring_a_revoked_session_back_and_may_change_the_session() {
    let gateway = Gateway::start();
    let [mut first, mut second] = [(); 2].map(|()| gateway.open(&device("phone")).connected());
    log_out(&gateway, "laptop");
    first.send_token(&device("laptop"));
    assert_eq!(first.disconnect_code(), 3500);

    second.send_token(&device("tablet"));
    second.expect("refresh");
    log_out(&gateway, "tablet");
    assert_eq!(second.disconnect_code(), 3503);
}

#[test]
fn revocation_ends_at_its_time() {
    let gateway = Gateway::start();
    let until = token::now() + 2;
    disconnect(&gateway, json!({"user": "ann", "sid": "laptop", "revoke_until": until}));
    eventually("it is let in", || gateway.open(&device("laptop")).push()["connect"].is_object());
    assert!(token::now() >= until, "let in before its time");
}

#[test]
fn revocation_that_cannot_be_kept_is_an_error_but_still_disconnects() {
    let gateway = Gateway::with(json!({"limits.revocations": 1}));
    let nobody = gateway.api("disconnect", json!({"sid": "laptop", "revoke_until": later()}));
    assert_eq!(nobody["error"]["code"], 107);

    let mut phone = gateway.open(&device("phone")).connected();
    log_out(&gateway, "laptop");
    log_out(&gateway, "laptop");
    let request = json!({"user": "ann", "sid": "phone", "revoke_until": later()});
    assert_contains(&gateway.api("disconnect", request).to_string(), "limits.revocations");
    assert_eq!(phone.disconnect_code(), 3503);
}

fn logout_reaches_every_node_of_a_bus(kind: BrokerKind) {
    let broker = Broker::running(kind);
    assert_logout_reaches([broker.gateway(), broker.gateway()]);
}

fn logout_reaches_every_node_of_an_engine(kind: BrokerKind) {
    let broker = store(kind);
    assert_logout_reaches(cluster(&engine_at(kind, broker.address)));
}

fn assert_logout_reaches(nodes: [Gateway; 2]) {
    let open = |token: String| nodes.each_ref().map(|node| node.open(&token).connected());
    let (laptops, phones) = (open(device("laptop")), open(device("phone")));
    let bobs = token::with(json!({"sub": "bob", "sid": "laptop"}));
    log_out(&nodes[0], "laptop");
    for (node, mut laptop) in nodes.iter().zip(laptops) {
        assert_eq!(laptop.disconnect_code(), 3503);
        assert_eq!(node.open(&device("laptop")).disconnect_code(), 3500);
        node.open(&bobs).connected();
    }
    nodes[0].publish("#ann", 1);
    assert_eq!(phones.map(|mut phone| phone.data()), [1, 1]);
}

fn revocations_outlive_every_node(kind: BrokerKind) {
    let broker = store(kind);
    let [node] = cluster(&engine_at(kind, broker.address));
    // On NATS, a day that is past must be dropped without being read.
    broker.send("doorbell.v1.revocations.1", "unreadable");
    log_out(&node, "laptop");
    disconnect(&node, json!({"user": "bob", "revoke_until": i64::MAX}));
    drop(node);

    // Twice, since a node that reads them also clears out the old ones.
    for _restart in 0..2 {
        let [node] = cluster(&engine_at(kind, broker.address));
        assert_eq!(node.open(&device("laptop")).disconnect_code(), 3500);
        assert_eq!(node.open(&token::of("bob")).disconnect_code(), 3500);
        node.open(&device("phone")).connected();
        node.open(&token::with(json!({"sub": "bob", "iat": token::now() + 1}))).connected();
    }
}

fn node_that_was_cut_off_catches_up(kind: BrokerKind) {
    let broker = store(kind);
    let proxy = Proxy::to(broker.address);
    let cut_off = Gateway::with(engine_at(kind, proxy.address));
    cut_off.wait_until_ready();
    let mut laptop = cut_off.open(&device("laptop")).connected();

    proxy.freeze();
    proxy.cut();
    cut_off.wait_for_metric("doorbell_bus_up", 0);
    let other = Gateway::with(engine_at(kind, broker.address));
    other.wait_until_ready();
    log_out(&other, "laptop");
    proxy.thaw();
    let farewell = wait_for("a disconnect", || laptop.push().get("disconnect").cloned());
    assert_eq!(farewell["code"], 3011);
    cut_off.wait_until_ready();
    assert_eq!(cut_off.open(&device("laptop")).disconnect_code(), 3500);
}

fn shared_mailbox_is_granted_and_revoked_on_open_connections(kind: BrokerKind) {
    let broker = store(kind);
    let mut settings = engine_at(kind, broker.address);
    settings["channel.without_namespace"] = json!({});
    let [api, node] = cluster(&settings);
    let grant = json!({"user": "ann", "channel": "#support"});
    let granting = token::with(json!({"sub": "ann", "channels": ["#support"]}));
    let (mut by_api, mut by_token) = (node.connect("ann"), node.open(&granting).connected());

    api.api("subscribe", grant.clone());
    assert_eq!(by_api.push(), json!({"channel": "#support", "subscribe": {}}));
    api.assert_reaches("#support", &mut by_api);
    assert_eq!(by_token.data(), "marker");
    assert_eq!(node.connect("ann").channels(), ["#ann"], "the grant is for open connections");

    api.api("unsubscribe", grant);
    for client in [&mut by_api, &mut by_token] {
        assert_eq!(client.expect("unsubscribe")["code"], 2000);
    }
    api.publish("#support", "unheard");
    api.assert_reaches("#ann", &mut by_api);
    assert_eq!(by_token.data(), "marker");
    assert_eq!(node.open(&granting).connected().channels(), ["#ann", "#support"]);
}

/// A token for one of a user's sessions.
fn device(sid: &str) -> String {
    token::with(json!({"sub": "ann", "sid": sid}))
}

#[track_caller]
fn log_out(gateway: &Gateway, sid: &str) {
    disconnect(gateway, json!({"user": "ann", "sid": sid, "revoke_until": later()}));
}

#[track_caller]
fn disconnect(gateway: &Gateway, request: Value) {
    assert_eq!(gateway.api("disconnect", request), json!({"result": {}}));
}

fn later() -> u64 {
    token::now() + 600
}
