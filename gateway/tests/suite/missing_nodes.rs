//! Calls cover every node, say so when they do not, and reach a node that was away once it is back.

use rustix::process::Signal;

use crate::engine::{call, cluster, engine_at, member, node, store, wait_until_met};
use crate::support::*;

crate::on_both_brokers!(
    readings_and_joins_cover_every_node_of_a_bus,
    stopped_node_is_named_by_commands_and_makes_readings_partial,
    batch_keeps_its_order_on_another_node,
    batch_keeps_its_order_on_a_node_that_reads_it_late,
    publish_over_a_dead_link_is_an_error,
    node_that_was_cut_off_carries_out_what_it_missed_before_any_event,
    new_node_on_a_bus_has_the_revocations_when_it_is_ready,
);

fn readings_and_joins_cover_every_node_of_a_bus(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let [one, other] = cluster(&json!({"bus.url": broker.url()}));
    let mut ann = member(&one, "ann", "room:a");
    assert_eq!(ann.expect("join")["info"]["user"], "ann");
    let _bob = member(&other, "bob", "room:a");
    assert_eq!(ann.expect("join")["info"]["user"], "bob");
    let stats = call(&one, "presence_stats", json!({"channel": "room:a"}));
    assert_eq!(stats, json!({"num_clients": 2, "num_users": 2}));
    let channels = call(&one, "channels", json!({"pattern": "room:*"}));
    assert_eq!(channels, json!({"channels": {"room:a": {"num_clients": 2}}}));
}

fn stopped_node_is_named_by_commands_and_makes_readings_partial(kind: BrokerKind) {
    let broker = store(kind);
    let mut settings = engine_at(kind, broker.address);
    let asked = node(&settings);
    settings["node.name"] = "sleeper".into();
    let stopped = node(&settings);
    wait_until_met(&asked, 2);
    let mut ann = stopped.connect("ann");
    stopped.process.signal(Signal::STOP);

    let error = asked.api("disconnect", json!({"user": "ann"}))["error"].take();
    assert_eq!(error["code"], 100);
    assert_contains(error["cause"].as_str().unwrap(), "not confirmed by sleeper (");
    let room = || json!({"channel": "room:a"});
    for (method, request) in [
        ("presence", room()),
        ("presence_stats", room()),
        ("channels", json!({})),
        ("info", json!({})),
    ] {
        assert_eq!(call(&asked, method, request)["partial"], true, "{method}");
    }
    eventually("it counts as dead", || call(&asked, "info", json!({}))["partial"].is_null());
    stopped.process.signal(Signal::CONT);
    while ann.push()["disconnect"].is_null() {}
}

fn batch_keeps_its_order_on_another_node(kind: BrokerKind) {
    let broker = Broker::running(kind);
    assert_batch_keeps_its_order(json!({"bus.url": broker.url()}), false);
}

fn batch_keeps_its_order_on_a_node_that_reads_it_late(kind: BrokerKind) {
    let broker = store(kind);
    assert_batch_keeps_its_order(engine_at(kind, broker.address), true);
}

fn assert_batch_keeps_its_order(settings: Value, is_stopped: bool) {
    let [one, other] = cluster(&settings);
    let mut ann = other.connect("ann");
    is_stopped.then(|| other.process.signal(Signal::STOP));
    let grant = json!({"user": "ann", "channel": "plain:a"});
    let publish = |data| json!({"publish": {"channel": "plain:a", "data": data}});
    let round = [
        json!({"subscribe": grant}),
        publish("heard"),
        json!({"unsubscribe": grant}),
        publish("unheard"),
    ];
    one.api("batch", json!({"commands": round.iter().cycle().take(200).collect::<Vec<_>>()}));
    other.process.signal(Signal::CONT);
    for _ in 0..50 {
        ann.expect("subscribe");
        assert_eq!(ann.data(), "heard");
        ann.expect("unsubscribe");
    }
    one.assert_reaches("plain:end", &mut member(&other, "bob", "plain:end"));
}

fn publish_over_a_dead_link_is_an_error(kind: BrokerKind) {
    let broker = store(kind);
    for is_bus in [true, false] {
        let link = Proxy::to(broker.address);
        let bus = json!({"bus.url": broker.url_at(link.address)});
        let node = node(&if is_bus { bus } else { engine_at(kind, link.address) });
        link.freeze();
        assert_eq!(
            node.api("publish", json!({"channel": "plain:a", "data": 1}))["error"]["code"],
            100
        );
    }
}

fn node_that_was_cut_off_carries_out_what_it_missed_before_any_event(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let link = Proxy::to(broker.address);
    let [near, far] =
        [broker.address, link.address].map(|at| node(&json!({"bus.url": broker.url_at(at)})));
    wait_until_met(&far, 2);
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| member(&far, user, "plain:a"));
    link.freeze();
    far.wait_for_metric("doorbell_bus_up", 0);
    link.cut();
    // One is given to a node, and one straight to the bus.
    near.api("unsubscribe", json!({"user": "ann", "channel": "plain:a"}));
    broker.send(
        "doorbell.publish.control",
        json!({"method": "disconnect", "payload": {"user": "bob"}}).to_string(),
    );
    near.api("subscribe", json!({"user": "ann", "channel": "plain:b"}));

    link.thaw();
    eventually("it is back", || {
        broker.publish("plain:a", "unheard");
        far.status("/ready") == 200
    });
    assert_eq!(bob.disconnect_code(), 3503);
    assert_eq!(ann.push()["unsubscribe"]["code"], 2000);
    let mut rest = [ann.push(), ann.push()].map(|push| push.to_string());
    rest.sort();
    assert_eq!(rest, [r#"{"channel":"plain:b","subscribe":{}}"#, r#"{"resync":{"reason":"bus"}}"#]);
    assert_eq!(far.metric("doorbell_bus_late_commands_total"), 3.0);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn clients_sign_in_again_if_no_node_remembers_what_theirs_missed() {
    let broker = Broker::running(BrokerKind::Redis);
    let link = Proxy::to(broker.address);
    let [near, far] =
        [broker.address, link.address].map(|at| node(&json!({"bus.url": broker.url_at(at)})));
    wait_until_met(&near, 2);
    let mut ann = member(&far, "ann", "plain:a");
    link.freeze();
    let unsubscribe = json!({"user": "ann", "channel": "plain:a"});
    far.wait_for_metric("doorbell_bus_up", 0);
    link.cut();
    eventually("it counts as dead", || {
        near.api("unsubscribe", unsubscribe.clone())["error"].is_null()
    });
    drop(near);
    let _successor = broker.gateway();
    link.thaw();
    let push = std::iter::repeat_with(|| ann.push()).find(|push| push["resync"].is_null());
    assert_eq!(push.unwrap()["disconnect"]["code"], 3011);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn node_that_reads_the_bus_late_does_not_hand_its_commands_back() {
    let broker = Broker::running(BrokerKind::Redis);
    let [awake, stopped] = cluster(&json!({"bus.url": broker.url()}));
    let mut ann = awake.connect("ann");
    stopped.process.signal(Signal::STOP);
    broker.send(
        "doorbell.publish.control",
        r#"{"method": "disconnect", "payload": {"user": "ann"}}"#,
    );
    assert_eq!(ann.disconnect_code(), 3503);
    let mut ann = awake.connect("ann");
    eventually("it counts as dead", || call(&awake, "info", json!({}))["partial"].is_null());
    stopped.process.signal(Signal::CONT);
    wait_until_met(&awake, 2);
    wait_until_met(&stopped, 2);
    awake.publish("#ann", 1);
    assert_eq!(ann.data(), 1);
    assert_eq!(awake.metric("doorbell_bus_late_commands_total"), 0.0);
}

fn new_node_on_a_bus_has_the_revocations_when_it_is_ready(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let first = broker.gateway();
    // More than one page of them.
    let logout =
        |n| json!({"disconnect": {"user": format!("u{n}"), "revoke_until": token::now() + 600}});
    first.api("batch", json!({"commands": (0..1100).map(logout).collect::<Vec<_>>()}));
    let second = broker.gateway();
    assert_eq!(second.metric("doorbell_revocations"), 1100.0);
    assert_eq!(second.open(&token::of("u999")).disconnect_code(), 3500);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn revocations_that_redis_loses_come_back_from_the_nodes_and_from_their_disks() {
    let broker = store(BrokerKind::Redis);
    let settings = engine_at(BrokerKind::Redis, broker.address);
    let first = node(&settings);
    call(&first, "disconnect", json!({"user": "ann", "revoke_until": token::now() + 600}));
    let assert_restores = |node: &Gateway| {
        node.wait_until_ready();
        assert_eq!(node.open(&token::of("ann")).disconnect_code(), 3500);
        eventually("Redis has it again", || {
            broker.redis_cli("ZCARD doorbell.v1.revocations") == "1"
        });
    };
    broker.redis_cli("FLUSHALL");
    assert_restores(&node(&settings));

    let Gateway { process, doorbell, .. } = first;
    eventually("it is on disk", || doorbell.path("doorbell-state/revocations.jsonl").exists());
    drop(process);
    broker.redis_cli("FLUSHALL");
    assert_restores(&Gateway::launch(doorbell, "serve --config config.json"));
}

#[test]
fn command_that_a_busy_connection_has_not_carried_out_is_no_success() {
    let backend = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", backend.local_addr().unwrap());
    let gateway = Gateway::with(json!({
        "rpc.without_namespace.proxy_enabled": true,
        "rpc.proxy": {"endpoint": endpoint, "timeout": "1m"},
    }));
    let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "channels": ["a"]}));
    ann.send("rpc", json!({"method": "stall", "data": 1}));
    let _stalled = backend.accept().unwrap();
    let error = gateway.api("unsubscribe", json!({"user": "ann", "channel": "a"}))["error"].take();
    assert_eq!(error["cause"], "one of the user's connections is busy");
}
