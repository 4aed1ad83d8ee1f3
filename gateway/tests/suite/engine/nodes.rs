//! A call to any node reaches the clients of all.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::*;

crate::on_both_brokers!(
    commands_reach_a_user_on_another_node,
    census_covers_the_live_nodes,
    emulated_commands_find_their_stream,
    confirmed_subscription_hears_at_once_over_a_slow_link,
    last_of_several_subscribes_holds_across_a_restart,
    broker_holds_no_subscription_per_user,
);

fn commands_reach_a_user_on_another_node(kind: BrokerKind) {
    let broker = store(kind);
    let [one, other] = cluster(&engine_at(kind, broker.address));
    let mut client = other.connect("ann");
    let membership = json!({"user": "ann", "channel": "plain:a"});

    call(&one, "subscribe", membership.clone());
    client.expect("subscribe");
    one.assert_reaches("plain:a", &mut client);
    call(&one, "unsubscribe", membership);
    client.expect("unsubscribe");
    call(&one, "refresh", json!({"user": "ann", "expire_at": token::now() + 9000}));
    assert!(client.expect("refresh")["ttl"].as_u64() > Some(8000));

    one.publish("#ann", "last words");
    call(&one, "disconnect", json!({"user": "ann", "disconnect": {"code": 4000, "reason": "bye"}}));
    assert_eq!(client.data(), "last words");
    assert_eq!(client.disconnect_code(), 4000);
}

fn census_covers_the_live_nodes(kind: BrokerKind) {
    let broker = store(kind);
    let [one, mut other] = cluster(&engine_at(kind, broker.address));
    let mut clients = Vec::from(
        [(&one, "ann"), (&other, "ann"), (&other, "bob")]
            .map(|(node, user)| member(node, user, "room:a")),
    );
    let census = || {
        let info = call(&one, "info", json!({}));
        let nodes = info["nodes"].as_array().unwrap().iter();
        json!([
            nodes.map(|node| node["num_clients"].clone()).collect::<Value>(),
            call(&one, "channels", json!({"pattern": "room:*"}))["channels"],
            call(&one, "presence_stats", json!({"channel": "room:a"})),
        ])
    };
    let both = json!([[1, 2], {"room:a": {"num_clients": 3}}, {"num_clients": 3, "num_users": 2}]);
    assert_eq!(census(), both);
    other.process.signal(Signal::TERM);
    drop(clients.split_off(1));
    other.process.wait();
    let alone = json!([[1], {"room:a": {"num_clients": 1}}, {"num_clients": 1, "num_users": 1}]);
    assert_eq!(census(), alone);
}

fn emulated_commands_find_their_stream(kind: BrokerKind) {
    let broker = store(kind);
    let [one, other] = cluster(&engine_at(kind, broker.address));
    let connect = json!({"id": 1, "connect": {"token": token::of("ann")}});
    let stream = http().post(other.url("/connection/http_stream")).json(&connect).send().unwrap();
    let mut replies = BufReader::new(stream).lines().map(Result::unwrap);
    let mut reply = || serde_json::from_str::<Value>(&replies.next().unwrap()).unwrap();
    let connected = reply()["connect"].take();

    let emulate = |node: &Value| {
        let command = json!({"id": 2, "subscribe": {"channel": "plain:a"}}).to_string();
        let request = json!({"node": node, "session": connected["session"], "data": command});
        http().post(one.url("/emulation")).json(&request).send().unwrap().status()
    };
    assert_eq!(emulate(&json!("nobody")), 404);
    assert_eq!(emulate(&connected["node"]), 204);
    assert_eq!(reply(), json!({"id": 2, "subscribe": {}}));
}

fn confirmed_subscription_hears_at_once_over_a_slow_link(kind: BrokerKind) {
    let broker = store(kind);
    let link = Proxy::to(broker.address);
    let [near, far] = [broker.address, link.address].map(|address| node(&engine_at(kind, address)));
    link.freeze();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(200)); // The link's delay.
            link.thaw();
        });
        let mut client = member(&far, "ann", "plain:a");
        near.assert_reaches("plain:a", &mut client);
        near.publish("#ann", 1);
        assert_eq!(client.data(), 1);
    });

    // A channel without history is confirmed with no word from the broker at all.
    link.freeze();
    let mut client = sdk_client(&far);
    command(&mut client, "subscribe");
    near.publish("plain:a", 2);
    link.thaw();
    assert_eq!(client.expect("push")["pub"]["data"], 2);
}

fn last_of_several_subscribes_holds_across_a_restart(kind: BrokerKind) {
    let mut broker = store(kind);
    let node = node(&engine_at(kind, broker.address));
    let mut client = sdk_client(&node);
    command(&mut client, "subscribe");
    broker.stop();
    node.wait_for_metric("doorbell_bus_up", 0);
    command(&mut client, "unsubscribe");
    command(&mut client, "subscribe");
    start_store(&mut broker, kind);
    node.wait_until_ready();
    node.publish("plain:a", 1);
    assert_eq!(client.expect("push")["pub"]["data"], 1);
}

fn broker_holds_no_subscription_per_user(kind: BrokerKind) {
    let (mut broker, monitor) = (Broker::stopped(kind), Broker::stopped(kind));
    let port = monitor.address.port().to_string();
    let flags: &[&str] = match kind {
        BrokerKind::Nats => &["--jetstream", "--store_dir", "data", "--http_port", &port],
        BrokerKind::Redis => &[],
    };
    broker.start_with(flags);
    let subscriptions = |broker: &Broker| match kind {
        BrokerKind::Redis => broker.redis_cli("PUBSUB CHANNELS").lines().count(),
        BrokerKind::Nats => {
            let report = http().get(format!("http://{}/connz", monitor.address)).send().unwrap();
            let report: Value = report.json().unwrap();
            let connections = report["connections"].as_array().unwrap().iter();
            connections.map(|link| link["subscriptions"].as_u64().unwrap() as usize).sum()
        }
    };
    let mut settings = engine_at(kind, broker.address);
    settings["client.channel_limit"] = 1001.into();
    let node = node(&settings);

    // A hundred connections hold as many channels as 100,000 users would.
    let name = |number: usize| format!("plain:{number}");
    let mut clients: Vec<_> = (0..100)
        .map(|user| {
            let channels: Vec<_> = (user * 1000..(user + 1) * 1000).map(name).collect();
            node.open(&token::with(json!({"sub": user.to_string(), "channels": channels})))
                .connected()
        })
        .collect();
    assert!((2..=4).contains(&subscriptions(&broker)), "{}", subscriptions(&broker));

    broker.stop();
    node.wait_for_metric("doorbell_bus_up", 0);
    broker.start_with(flags);
    node.wait_until_ready();
    assert_eq!(clients[99].expect("resync"), json!({"reason": "bus"}));
    node.assert_reaches(&name(99_999), &mut clients[99]);
    assert!((2..=4).contains(&subscriptions(&broker)), "{}", subscriptions(&broker));
}

fn sdk_client(node: &Gateway) -> Client {
    let mut client = node.upgrade("/connection/websocket").open();
    client.send(json!({"id": 1, "connect": {"token": token::of("sam")}}).to_string());
    client.connected()
}

#[track_caller]
fn command(client: &mut Client, method: &str) {
    client.send(json!({"id": 2, method: {"channel": "plain:a"}}).to_string());
    client.expect(method);
}
