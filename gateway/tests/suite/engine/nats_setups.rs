//! NATS as a cluster, and without what the engine needs of it.

use super::*;

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn cluster_conforms_with_the_replicas_that_its_version_allows() {
    let routes = [(); 3].map(|()| Broker::stopped(BrokerKind::Nats));
    let all = routes.each_ref().map(Broker::url).join(",");
    let servers = routes.each_ref().map(|route| {
        let (name, url) = (route.address.port(), route.url());
        let flags = format!(
            "--jetstream --store_dir data --name n{name} --cluster_name test --cluster {url} --routes {all}"
        );
        let mut server = Broker::stopped(BrokerKind::Nats);
        server.start_with(&flags.split(' ').collect::<Vec<_>>());
        server
    });
    let node_on = |server: &Broker, replicas: u32| {
        let mut settings = engine_at(BrokerKind::Nats, server.address);
        settings["engine.nats.replicas"] = replicas.into();
        node(&settings)
    };
    let version = servers[0].process().wait_for_log("Version:");
    let is_old = ["2.9.", "2.10."].iter().any(|old| version.trim().starts_with(old));
    if is_old {
        let refusing = node_on(&servers[0], 3);
        assert_eq!(refusing.api("history", json!({"channel": "a"}))["error"]["code"], 100);
        refusing.process.wait_for_log("needs NATS 2.11");
    }
    let [one, other] = [0, 1].map(|index| {
        let node = node_on(&servers[index], if is_old { 1 } else { 3 });
        wait_for_history(&node);
        node
    });
    wait_until_met(&one, 2);
    wait_until_met(&other, 2);
    conformance::run_all(&one, &other);
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn deleted_stream_is_made_again_with_new_epochs() {
    let broker = store(BrokerKind::Nats);
    let node = node(&engine_at(BrokerKind::Nats, broker.address));
    let mut client = node.connect("ann");
    node.publish("#ann", 1);
    assert_eq!(client.data(), 1);

    let mut link = Raw::connect(broker.address);
    link.send("CONNECT {}\r\nSUB reply 1\r\nPUB $JS.API.STREAM.DELETE.DOORBELL_V1 reply 0\r\n\r\n");
    while !link.line().contains(r#""success":true"#) {}
    wait_for_history(&node);
    node.publish("#ann", 2);
    client.expect("resync");
    assert_eq!(client.expect("pub"), json!({"data": 2, "offset": 1}));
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
