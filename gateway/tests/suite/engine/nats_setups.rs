//! NATS as a cluster, and without what the engine needs of it.

use super::*;

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn cluster_conforms() {
    let nats = NatsCluster::start();
    let [one, other] = [0, 1].map(|server| replicated(&nats, server));
    wait_until_met(&one, 2);
    wait_until_met(&other, 2);
    conformance::run_all(&one, &other);
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn nodes_that_race_with_keys_on_three_replicas_all_succeed() {
    let nats = NatsCluster::start();
    let nodes = [0, 1].map(|server| replicated(&nats, server));
    std::thread::scope(|scope| {
        for node in &nodes {
            // Both send each event, as a caller does that gives one node up.
            let request =
                |n: u32| json!({"channel": "long:a", "data": n, "idempotency_key": n.to_string()});
            scope.spawn(move || {
                (0..60).for_each(|n| assert_eq!(call(node, "publish", request(n))["offset"], n + 1))
            });
        }
    });
    assert_eq!(kept(&nodes[0], "long:a"), (0..60).collect::<Value>());
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn every_stream_follows_the_number_of_replicas() {
    let nats = NatsCluster::start();
    drop(node(&engine_at(BrokerKind::Nats, nats.servers[0].address)));
    let _node = replicated(&nats, 0);
    for stream in ["DOORBELL_V1", "DOORBELL_V1_KEYS", "DOORBELL_V1_REVOCATIONS"] {
        let info = nats.servers[0].jetstream(&format!("STREAM.INFO.{stream}"), "");
        assert_eq!(info["config"]["num_replicas"], 3, "{stream}");
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn old_server_is_refused_as_an_engine_and_serves_as_a_bus() {
    let mut broker = Broker::stopped(BrokerKind::Nats);
    broker.run("nats-server", &["--jetstream", "--store_dir", "data"]);
    let bus = broker.gateway();
    bus.assert_reaches("#ann", &mut bus.connect("ann"));
    let version = broker.process().wait_for_log("Version:");
    if ["2.9.", "2.10."].iter().any(|old| version.trim().starts_with(old)) {
        let engine = Gateway::with(engine_at(BrokerKind::Nats, broker.address));
        engine.wait_for_objection("the NATS engine needs NATS 2.11 or later");
    }
}

fn replicated(nats: &NatsCluster, server: usize) -> Gateway {
    let mut settings = engine_at(BrokerKind::Nats, nats.servers[server].address);
    settings["engine.nats.replicas"] = 3.into();
    node(&settings)
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn deleted_stream_is_made_again_with_new_epochs() {
    let broker = store(BrokerKind::Nats);
    let node = node(&engine_at(BrokerKind::Nats, broker.address));
    let mut client = node.connect("ann");
    node.publish("#ann", 1);
    assert_eq!(client.data(), 1);

    broker.jetstream("STREAM.DELETE.DOORBELL_V1", "");
    wait_for_history(&node);
    node.publish("#ann", 2);
    client.expect("resync");
    assert_eq!(client.event_after_resyncs(), json!({"data": 2, "offset": 1}));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn server_without_jetstream_is_named_as_the_cause() {
    let broker = Broker::running(BrokerKind::Nats);
    let mut settings = engine_at(BrokerKind::Nats, broker.address);
    settings["channel.without_namespace"] = json!({"history_size": 5, "history_ttl": "1h"});
    let node = Gateway::with(settings);
    node.process.wait_for_log("cannot set up the JetStream stream");
    let reply = node.api("publish", json!({"channel": "a", "data": 1}));
    assert_eq!(reply["error"]["code"], 100);
    // It cannot know who has been revoked.
    assert_eq!(node.status("/ready"), 503);
    assert_eq!(node.open(&token::of("ann")).disconnect_code(), 3004);
}

fn wait_for_history(node: &Gateway) {
    let read = || node.api("history", json!({"channel": "a"}));
    eventually("the stream is there", || read()["result"].is_object());
}
