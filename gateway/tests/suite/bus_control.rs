//! Commands and history on a plain bus.

use crate::support::*;

crate::on_both_brokers!(
    commands_count_only_on_the_control_subject,
    commands_and_clients_publications_reach_every_node,
    break_in_the_bus_changes_every_epoch,
);

fn commands_count_only_on_the_control_subject(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let gateway = broker.gateway();
    let mut ann = gateway.connect("ann");
    let kick = r#"{"method":"disconnect","payload":{"user":"ann"}}"#;
    broker.send("doorbell.publish", kick);
    broker.send("doorbell.publish.control", r#"{"method":"info","payload":{}}"#);
    broker.send("doorbell.publish.control", "junk");
    gateway.wait_for_metric("doorbell_bus_invalid_total", 3);

    let payload = json!({"user": "ann", "channel": "news"}).to_string();
    broker.send(
        "doorbell.publish.control",
        json!({"method": "subscribe", "payload": payload}).to_string(),
    );
    assert_eq!(ann.push(), json!({"channel": "news", "subscribe": {}}));
    broker.send("doorbell.publish.control", kick);
    assert_eq!(ann.disconnect_code(), 3503);
}

fn commands_and_clients_publications_reach_every_node(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let (near, far) = (node(&broker), node(&broker));
    let (mut ann, mut bob) = (Sdk::sign_in(&near, "ann"), Sdk::sign_in(&far, "bob"));
    near.api("subscribe", json!({"user": "bob", "channel": "news", "data": {"a": 1}}));
    assert_eq!(bob.push()["subscribe"]["data"], json!({"a": 1}));
    ann.call("publish", json!({"channel": "news", "data": 1}));
    let info = json!({"user": "ann", "client": ann.id()});
    let epoch = far.api("history", json!({"channel": "news"}))["result"]["epoch"].take();
    assert_eq!(bob.push()["pub"], json!({"data": 1, "offset": 1, "epoch": epoch, "info": info}));

    near.api("history_remove", json!({"channel": "news"}));
    near.api("disconnect", json!({"user": "bob"}));
    assert_eq!(bob.close_code(), 3503);
    let history = far.api("history", json!({"channel": "news", "limit": -1}))["result"].take();
    assert!(history["offset"] == 1 && history["publications"] == json!([]), "{history}");
}

fn break_in_the_bus_changes_every_epoch(kind: BrokerKind) {
    let mut broker = Broker::running(kind);
    let gateway = node(&broker);
    let mut own = Sdk::sign_in(&gateway, "ann");
    let mut servers = Sdk::with_claims(&gateway, json!({"sub": "bob", "channels": ["quiet"]}));
    let mut tab = gateway.connect("ann");
    let epoch = own.subscribe("news")["epoch"].take();
    own.assert_hears(&gateway, "news");

    broker.stop();
    broker.start();
    assert_eq!(own.push()["unsubscribe"]["code"], 2500);
    assert_eq!(servers.close_code(), 3010);
    assert_eq!(tab.expect("resync")["reason"], "bus");
    let result = own.call(
        "subscribe",
        json!({"channel": "news", "recover": true, "epoch": epoch, "offset": 1}),
    );
    assert!(result["epoch"] != epoch && result.get("recovered").is_none(), "{result}");
    gateway.wait_until_ready();
    own.assert_hears(&gateway, "news");
}

fn node(broker: &Broker) -> Gateway {
    let gateway = Gateway::with(json!({"bus.url": broker.url(), "channel.without_namespace": {
        "history_size": 5,
        "history_ttl": "1h",
        "force_recovery": true,
        "allow_subscribe_for_client": true,
        "allow_publish_for_client": true,
    }}));
    gateway.wait_until_ready();
    gateway
}
