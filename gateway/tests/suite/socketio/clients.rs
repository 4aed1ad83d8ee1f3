//! Socket.IO's own clients and emitter, on two nodes. The steps are in `tests/js` and `tests/python`.

use std::process::Command;

use super::settings;
use crate::engine::{engine_at, store, wait_until_met};
use crate::sdk::printed_url;
use crate::support::script::{node, python};
use crate::support::*;
use crate::upgrade::Node;

#[test]
#[ignore = "needs Node.js, Chromium and redis-server; run scripts/test"]
fn socket_io_client_and_the_redis_emitter() {
    run_on_two_nodes(&mut node("socketio.test.js"));
}

#[test]
#[ignore = "needs Node.js, Python and redis-server; run scripts/test"]
fn python_socketio() {
    run_on_two_nodes(python("test_socketio").env("ENCODING", "json"));
}

/// When the script prints `upgrade`, both nodes are upgraded, and then the room `upgrades` is told.
fn run_on_two_nodes(script: &mut Command) {
    let (redis, backend) = (store(BrokerKind::Redis), Process::spawn(&mut node("rpc-backend.js")));
    let mut keys = settings(json!({
        "socketio.redis.address": [redis.address],
        "client.allowed_origins": ["http://127.0.0.1:*"],
        "channel.without_namespace": {"history_size": 300, "history_ttl": "1h"},
        "channel.namespaces": [{"name": "plain"}],
        "rpc.proxy": {"endpoint": printed_url(&backend), "timeout": "30s"},
        "rpc.without_namespace.proxy_enabled": true,
    }));
    keys.as_object_mut()
        .unwrap()
        .extend(engine_at(BrokerKind::Redis, redis.address).as_object().unwrap().clone());
    let nodes = [(); 2].map(|()| Node::with(keys.clone()));
    for node in &nodes {
        wait_until_met(node, 2);
        node.process.wait_for_log("consuming");
    }
    let [first, second] = nodes.each_ref().map(|node| node.address.port().to_string());
    let script =
        script.env("GATEWAY_PORT", first).env("OTHER_PORT", second).env("REDIS_URL", redis.url());
    let mut script = Process::spawn(script.env("SECRET", token::SECRET).env("API_KEY", API_KEY));
    eventually("the script asks for an upgrade", || script.stdout().contains("upgrade\n"));
    nodes.iter().for_each(Node::replace);
    nodes[0]
        .api("publish", json!({"channel": "upgrades", "data": 0, "tags": {"event": "upgraded"}}));
    // Its other steps follow, and take long on a busy machine.
    eventually("the script is halfway", || script.stdout().contains("halfway\n"));
    assert!(script.wait().success());
}
