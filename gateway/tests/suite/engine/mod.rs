//! The engines: what all three promise, what nodes that share one promise, and what survives a fault.

mod conformance;
mod faults;
mod format;
mod gaps;
mod jetstream;
mod nats_setups;
mod nodes;
mod redis_setups;

use std::fs;
use std::net::SocketAddr;

use crate::support::*;

/// A running broker that can be an engine.
pub fn store(kind: BrokerKind) -> Broker {
    let mut broker = Broker::stopped(kind);
    start_store(&mut broker, kind);
    broker
}

/// Starts it with whatever data it has.
fn start_store(broker: &mut Broker, kind: BrokerKind) {
    broker.start_with(match kind {
        BrokerKind::Nats => &["--jetstream", "--store_dir", "data"],
        BrokerKind::Redis => &["--appendonly", "yes", "--appenddirname", "data"],
    });
}

fn erase_store(broker: &Broker) {
    fs::remove_dir_all(broker.folder().join("data")).unwrap();
}

pub fn engine_at(kind: BrokerKind, address: SocketAddr) -> Value {
    match kind {
        BrokerKind::Nats => {
            json!({"engine.type": "nats", "engine.nats.url": format!("nats://{address}")})
        }
        BrokerKind::Redis => {
            json!({"engine.type": "redis", "engine.redis.address": [address.to_string()]})
        }
    }
}

/// A ready gateway with the namespaces that these tests use, and `settings` on top.
pub fn node(settings: &Value) -> Gateway {
    let mut all = json!({
        "channel.without_namespace": {"history_size": 5, "history_ttl": "1h"},
        "channel.namespaces": [
            {"name": "long", "history_size": 1000, "history_ttl": "1h"},
            {"name": "brief", "history_size": 5, "history_ttl": "1s"},
            {"name": "plain", "allow_subscribe_for_client": true},
            {"name": "room", "presence": true, "join_leave": true, "force_push_join_leave": true},
        ],
        "http_stream.enabled": true,
        "runtime.reactors": 1,
    });
    all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let gateway = Gateway::with(all);
    gateway.wait_until_ready();
    gateway
}

/// Nodes that have all heard of one another.
pub fn cluster<const N: usize>(settings: &Value) -> [Gateway; N] {
    let nodes = [(); N].map(|()| node(settings));
    nodes.iter().for_each(|node| wait_until_met(node, N));
    nodes
}

pub fn wait_until_met(node: &Gateway, nodes: usize) {
    let known = || call(node, "info", json!({}))["nodes"].as_array().unwrap().len();
    eventually("the nodes have met", || known() == nodes);
}

/// The result of an API call that must succeed.
#[track_caller]
pub fn call(node: &Gateway, method: &str, request: Value) -> Value {
    let mut reply = node.api(method, request);
    assert!(reply["result"].is_object(), "{reply}");
    reply["result"].take()
}

/// Publishes, and returns the position.
#[track_caller]
fn publish(node: &Gateway, channel: &str, data: impl Into<Value>) -> Value {
    call(node, "publish", json!({"channel": channel, "data": data.into()}))
}

/// The data of all that a channel's history holds.
#[track_caller]
fn kept(node: &Gateway, channel: &str) -> Value {
    data_of(&call(node, "history", json!({"channel": channel, "limit": -1})))
}

fn data_of(history: &Value) -> Value {
    history["publications"].as_array().unwrap().iter().map(|event| event["data"].clone()).collect()
}

#[track_caller]
pub fn member(node: &Gateway, user: &str, channel: &str) -> Client {
    node.open(&token::with(json!({"sub": user, "channels": [channel]}))).connected()
}

/// Signs `user` in, asking for what came after `position`.
#[track_caller]
pub fn resume(node: &Gateway, user: &str, position: &Value) -> Client {
    let (epoch, offset) = (position["epoch"].as_str().unwrap(), position["offset"].as_u64());
    let since = format!("{epoch}:{}", offset.unwrap_or(0));
    node.upgrade(&format!("/notify?token={}&since={since}", token::of(user))).open().connected()
}

#[test]
fn bus_and_engine_together_are_refused() {
    let complaint = Doorbell::new()
        .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
        .env("DOORBELL_BUS_URL", "nats://127.0.0.1:4222")
        .env("DOORBELL_ENGINE_TYPE", "redis")
        .fail("check");
    assert_contains(&complaint, "set bus.url or engine.type, not both");
}
