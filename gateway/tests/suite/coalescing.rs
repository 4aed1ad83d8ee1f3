//! Of a burst of events with one key, the first and the last go out.
//!
//! No test races a window. A burst comes in one call, or else its window lasts an hour.

use rustix::process::Signal;

use crate::engine::{call, cluster, engine_at, member, store};
use crate::reports::{Endpoint, acknowledge};
use crate::support::*;
use crate::upgrade::Node;

crate::on_both_brokers!(
    burst_straight_on_the_bus_is_coalesced_on_every_node,
    burst_through_two_nodes_of_a_bus_ends_in_its_last,
    burst_through_two_nodes_of_an_engine_ends_in_its_last,
    engine_stores_only_what_goes_out,
    dead_nodes_held_event_is_stored_by_another,
    upgrade_on_an_engine_lets_the_last_state_out,
    held_event_outlasts_an_outage_of_the_engine,
    retry_that_a_lagging_node_stores_is_followed_by_resync,
);

#[test]
fn first_goes_out_at_once_and_the_last_at_the_end_with_its_count() {
    let gateway = Gateway::with(settings("200ms"));
    let mut ann = gateway.connect("ann");
    let mut events: Vec<_> = (1..=500).map(|n| event("inbox", n)).collect();
    events.insert(1, json!({"channel": "#ann", "data": "keyless"}));
    events.push(event("sent", 0));
    let replies = batch(&gateway, events);
    assert_eq!(
        (&replies[0]["publish"]["offset"], &replies[2]),
        (&json!(1), &json!({"publish": {}}))
    );
    assert_eq!([ann.data(), ann.data(), ann.data()], [json!(1), json!("keyless"), json!(0)]);
    assert_eq!(ann.expect("pub"), json!({"data": 500, "offset": 4, "coalesced": 499}));

    gateway.wait_for_metric("doorbell_coalescing_bytes", 0);
    call(&gateway, "publish", event("inbox", 501));
    assert_eq!(ann.expect("pub"), json!({"data": 501, "offset": 5}));
}

#[test]
fn key_does_nothing_without_a_window() {
    let gateway = Gateway::start();
    let mut ann = gateway.connect("ann");
    batch(&gateway, (0..3).map(|n| event("inbox", n)));
    (0..3).for_each(|n| assert_eq!(ann.expect("pub"), json!({"data": n})));
}

#[test]
fn retry_or_older_version_takes_no_newer_events_place() {
    for (field, values) in [
        ("idempotency_key", json!(["a", "b", "c", "b", "a"])),
        ("coalesce_version", json!([2, 3, 5, 4, 1])),
        ("version", json!([2, 3, 5, 4, 1])),
    ] {
        let gateway = Gateway::with(settings("1h"));
        let mut ann = gateway.connect("ann");
        for n in 0..5 {
            let mut request = event("inbox", n);
            request[field] = values[n as usize].clone();
            call(&gateway, "publish", request);
        }
        gateway.process.signal(Signal::TERM);
        assert_eq!([ann.data(), ann.data()], [0, 2], "{field}");
        assert_eq!(ann.disconnect_code(), 3001);
    }
}

#[test]
fn event_that_finds_no_room_goes_out_at_once() {
    let mut settings = settings("1h");
    settings["limits.coalescing_bytes"] = 10_000.into();
    let gateway = Gateway::with(settings);
    let (mut ann, mut large) = (gateway.connect("ann"), event("inbox", 0));
    large["data"] = "a".repeat(10_000).into();
    batch(&gateway, [event("inbox", 1), event("inbox", 2), large]);
    assert_eq!(ann.data(), 1);
    assert_eq!(ann.expect("pub")["coalesced"], 2);
    batch(&gateway, (0..100).map(|n| event(&n.to_string(), n)));
    assert!(gateway.metric("doorbell_coalescing_bytes") < 11_000.0);
}

#[test]
#[ignore = "needs Python; run scripts/test"]
fn upgrade_lets_the_last_state_out_and_one_that_fails_goes_on_holding() {
    let node = Node::with(settings("1h"));
    assert_upgrade_lets_out(&node);
    let mut bob = node.connect("bob");
    crate::upgrade::failing::meddle(&node, "loaded");
    node.fail_to_replace();
    batch(&node, (0..2).map(|n| json!({"channel": "#bob", "data": n, "coalesce_key": "k"})));
    node.publish("#bob", "keyless");
    assert_eq!([bob.data(), bob.data()], [json!(0), json!("keyless")]);
}

#[test]
fn only_what_goes_out_is_reported() {
    let endpoint = Endpoint::start();
    let options = json!({"ack_timeout": "1h", "coalesce_window": "200ms"});
    let gateway = Gateway::with(endpoint.settings(json!({"channel.without_namespace": options})));
    let mut ann = gateway.connect("ann");
    let replies = batch(&gateway, (1..=9).map(|n| event("inbox", n)));
    let ids = [acknowledge(&mut ann), acknowledge(&mut ann)];
    assert_eq!(
        [&replies[0]["publish"]["id"], &replies[8]["publish"]["id"]],
        [&ids[0], &Value::Null]
    );
    endpoint.assert_reports(&gateway, &[(&ids[0], "delivered"), (&ids[1], "delivered")]);
}

fn burst_straight_on_the_bus_is_coalesced_on_every_node(kind: BrokerKind) {
    let (broker, mut settings) = (Broker::running(kind), settings("1h"));
    settings["bus.url"] = broker.url().into();
    settings["channel.without_namespace"]["ack_timeout"] = "1h".into();
    let nodes = cluster::<2>(&settings);
    let tabs = nodes.each_ref().map(|node| node.connect("ann"));
    (1..=20).for_each(|n| broker.send("doorbell.publish", event("inbox", n).to_string()));
    nodes.iter().for_each(|node| node.wait_for_metric("doorbell_events_held_total", 19));
    nodes.iter().for_each(|node| node.process.signal(Signal::TERM));
    let [one, other] = tabs.map(|mut ann| [ann.expect("pub"), ann.expect("pub")]);
    assert_eq!([&one[0]["data"], &one[1]["data"], &one[1]["coalesced"]], [1, 20, 19]);
    assert_eq!(one, other, "the ids are the same too");
}

fn burst_through_two_nodes_of_a_bus_ends_in_its_last(kind: BrokerKind) {
    let broker = Broker::running(kind);
    assert_shared_burst_ends_in_its_last(json!({"bus.url": broker.url()}));
}

fn burst_through_two_nodes_of_an_engine_ends_in_its_last(kind: BrokerKind) {
    let broker = store(kind);
    assert_shared_burst_ends_in_its_last(engine_at(kind, broker.address));
}

/// The first node takes the first held event, and the second the last.
fn assert_shared_burst_ends_in_its_last(mut broker: Value) {
    broker["channel.without_namespace"] = settings("1h")["channel.without_namespace"].take();
    let nodes = cluster::<2>(&broker);
    let mut ann = nodes[0].connect("ann");
    call(&nodes[1], "publish", event("inbox", 1));
    assert_eq!(ann.data(), 1);
    eventually("the window is known", || nodes[0].metric("doorbell_coalescing_bytes") > 0.0);
    (2..=21).for_each(|n| _ = call(&nodes[n as usize % 2], "publish", event("inbox", n)));
    nodes[0].wait_for_metric("doorbell_events_held_total", 20);
    nodes[0].process.signal(Signal::TERM);
    assert_eq!(ann.expect("pub"), json!({"data": 21, "offset": 2, "coalesced": 20}));
}

fn engine_stores_only_what_goes_out(kind: BrokerKind) {
    let (_broker, nodes) = engine_nodes(kind, "500ms");
    let mut ann = member(&nodes[1], "bob", "#ann");
    let with_key = |n| {
        let mut request = event("inbox", n);
        request["idempotency_key"] = n.to_string().into();
        request
    };
    batch(&nodes[0], (1..=100).map(with_key));
    assert_eq!(ann.data(), 1);
    while ann.event_after_resyncs()["data"] != 100 {}
    // A retry is known for one on the other node too, although it was never stored.
    nodes.iter().for_each(|node| node.wait_for_metric("doorbell_coalescing_bytes", 0));
    call(&nodes[1], "publish", with_key(50));
    let history = call(&nodes[1], "history", json!({"channel": "#ann", "limit": -1}));
    let stored = history["publications"].as_array().unwrap();
    assert!(stored.len() < 5 && stored.last().unwrap()["data"] == 100, "{history}");
    assert_eq!(stored.iter().map(|it| it["coalesced"].as_u64().unwrap_or(1)).sum::<u64>(), 100);
}

fn dead_nodes_held_event_is_stored_by_another(kind: BrokerKind) {
    let (_broker, [dying, other]) = engine_nodes(kind, "2s");
    let mut ann = other.connect("ann");
    batch(&dying, (1..=3).map(|n| event("inbox", n)));
    drop(dying);
    assert_eq!([ann.data(), ann.data()], [1, 3]);
    other.wait_for_metric("doorbell_coalescing_bytes", 0);
}

fn held_event_outlasts_an_outage_of_the_engine(kind: BrokerKind) {
    let broker = store(kind);
    let proxy = Proxy::to(broker.address);
    let node = engine_node(kind, &proxy, "1h");
    let mut ann = node.connect("ann");
    batch(&node, (1..=3).map(|n| event("inbox", n)));
    node.wait_for_metric("doorbell_events_held_total", 2);
    proxy.cut();
    eventually("the link is back", || {
        node.metric("doorbell_bus_gaps_total") > 0.0 && node.status("/ready") == 200
    });
    node.process.signal(Signal::TERM);
    assert_eq!([ann.data(), ann.event_after_resyncs()["data"].take()], [1, 3]);
}

fn retry_that_a_lagging_node_stores_is_followed_by_resync(kind: BrokerKind) {
    let broker = store(kind);
    let proxies = [(); 2].map(|()| Proxy::to(broker.address));
    let [lagging, other] = proxies.each_ref().map(|proxy| engine_node(kind, proxy, "200ms"));
    let mut ann = other.connect("ann");
    let with_key = |n: u32| {
        let mut request = event("inbox", n);
        request["idempotency_key"] = n.to_string().into();
        request
    };
    proxies[0].freeze();
    batch(&other, (1..=3).map(with_key));
    while ann.event_after_resyncs()["data"] != 3 {}
    let mut caller = Raw::connect(lagging.address);
    let body = with_key(2).to_string();
    caller.send(format!("POST /api/publish HTTP/1.1\r\nHost: a\r\nX-API-Key: {API_KEY}\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    eventually("it has taken the retry", || lagging.metric("doorbell_published_total") > 0.0);
    proxies[0].thaw();
    // On a busy machine the link may have been given up first, and then nothing is stored.
    if String::from_utf8_lossy(caller.response().body.as_ref()).contains("offset")
        && lagging.metric("doorbell_bus_gaps_total") == 0.0
    {
        assert_eq!(ann.event_after_resyncs()["data"], 2);
        ann.expect("resync");
    }
}

fn engine_node(kind: BrokerKind, proxy: &Proxy, window: &str) -> Gateway {
    let mut all = engine_at(kind, proxy.address);
    all["channel.without_namespace"] = settings(window)["channel.without_namespace"].take();
    crate::engine::node(&all)
}

fn upgrade_on_an_engine_lets_the_last_state_out(kind: BrokerKind) {
    let broker = store(kind);
    let mut settings = engine_at(kind, broker.address);
    settings["channel.without_namespace"] = json!({"coalesce_window": "1h"});
    assert_upgrade_lets_out(&Node::with(settings));
}

fn assert_upgrade_lets_out(node: &Node) {
    let mut ann = node.connect("ann");
    batch(node, (1..=3).map(|n| event("inbox", n)));
    node.replace();
    node.publish("#ann", 4);
    assert_eq!([ann.data(), ann.data(), ann.data()], [1, 3, 4]);
}

fn engine_nodes(kind: BrokerKind, window: &str) -> (Broker, [Gateway; 2]) {
    let broker = store(kind);
    let mut all = engine_at(kind, broker.address);
    all["channel.without_namespace"] = settings(window)["channel.without_namespace"].take();
    (broker, cluster(&all))
}

fn settings(window: &str) -> Value {
    let options = json!({"coalesce_window": window, "history_size": 9, "history_ttl": "1h"});
    json!({"channel.without_namespace": options})
}

fn event(key: &str, n: u32) -> Value {
    json!({"channel": "#ann", "data": n, "coalesce_key": key})
}

fn batch(gateway: &Gateway, events: impl IntoIterator<Item = Value>) -> Value {
    let commands: Vec<_> = events.into_iter().map(|event| json!({"publish": event})).collect();
    let replies = gateway.api("batch", json!({"commands": commands}))["replies"].take();
    assert!(!replies.to_string().contains("error"), "{replies}");
    replies
}
