//! Redis Streams.

use std::net::SocketAddr;

use redis::{FromRedisValue, ToRedisArgs};
use rustix::process::Signal;

use super::{POISON, Source, assert_hears, consumer, node, request, wait_for_gap};
use crate::support::*;

super::promises!(Stream, "needs redis-server; run scripts/test");

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn envelopes_are_read_after_the_broker_lost_everything() {
    let mut stream = Stream::start();
    let gateway = node(&stream, json!({}));
    let mut ann = gateway.connect("ann");
    stream.0.stop();
    eventually("a retry", || gateway.metric("doorbell_consumer_failures_total") >= 2.0);
    // The entry is there before the gateway is back.
    gateway.process.signal(Signal::STOP);
    std::fs::remove_dir_all(stream.0.folder().join("data")).unwrap();
    stream.0.start();

    stream.add(&["payload", &json!({"method": "publish", "payload": request(0)}).to_string()]);
    gateway.process.signal(Signal::CONT);
    assert_eq!(wait_for_gap(&gateway), 1.0);
    assert_eq!(past_resyncs(&mut ann, 1)[0]["n"], 0);
    stream.add(&["payload", r#"{"method": "disconnect", "payload": {"user": "ann"}}"#]);
    assert_eq!(ann.disconnect_code(), 3503);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn entries_that_were_trimmed_unread_are_a_gap_on_every_node_and_in_every_history() {
    let (stream, broker) = (Stream::start(), crate::engine::store(BrokerKind::Redis));
    let mut settings = crate::engine::engine_at(BrokerKind::Redis, broker.address);
    settings["channel.without_namespace"] = json!({"history_size": 9, "history_ttl": "1h"});
    let edge = Gateway::with(settings.clone());
    let first = node(&stream, settings.clone());
    edge.wait_until_ready();
    let (mut ann, bob) = (edge.connect("ann"), edge.connect("bob"));
    stream.send(0);
    assert_hears(&mut ann, 0..1);
    stream.wait_until_acknowledged();
    // What has been read may be trimmed.
    stream.run::<()>("XTRIM", ("events", "MAXLEN", 0));
    stream.send(1);
    assert_hears(&mut ann, 1..2);
    stream.wait_until_acknowledged();
    drop(first);

    (2..6).for_each(|n| stream.send(n));
    stream.run::<()>("XTRIM", ("events", "MAXLEN", 2));
    let second = node(&stream, settings);
    let heard = past_resyncs(&mut ann, 2);
    assert_eq!([&heard[0]["n"], &heard[1]["n"]], [4, 5]);
    assert_eq!(wait_for_gap(&second), 1.0);
    crate::engine::resume(&edge, "bob", &bob.connect["subs"]["#bob"]).expect("resync");
}

/// The data of the next events. A client is told of a gap at a set pace, so perhaps between them.
fn past_resyncs(client: &mut Client, events: usize) -> Vec<Value> {
    let (mut heard, mut was_told) = (Vec::new(), false);
    while heard.len() < events || !was_told {
        let mut push = client.push();
        was_told |= push["resync"].is_object();
        heard.extend(push.get_mut("pub").map(|event| event["data"].take()));
    }
    heard
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn bare_data_takes_the_rest_from_fields() {
    let stream = Stream::start();
    let mut consumer = stream.consumer(stream.address());
    consumer["redis_stream"]["publication_data_mode"] = json!({"enabled": true});
    let gateway = node(&stream, json!({"consumers": [consumer]}));
    let mut ann = gateway.connect("ann");
    for (data, key) in [("{", "a"), ("1", "b"), ("2", "b"), ("3", "c")] {
        let fields = [
            ["payload", data],
            ["centrifugo-channels", "#bob,#ann"],
            ["centrifugo-idempotency-key", key],
            ["centrifugo-tag-k", "v"],
        ];
        stream.add(fields.as_flattened());
    }
    ann.expect("resync");
    assert_eq!(ann.expect("pub"), json!({"data": 1, "tags": {"k": "v"}}));
    assert_eq!(ann.data(), 3);
}

struct Stream(Broker);

impl Stream {
    fn run<T: FromRedisValue>(&self, command: &str, arguments: impl ToRedisArgs) -> T {
        let mut link = redis::Client::open(self.0.url()).unwrap();
        redis::cmd(command).arg(arguments).query(&mut link).unwrap()
    }

    fn add(&self, fields: &[&str]) {
        self.run("XADD", ("events", "*", fields))
    }
}

impl Source for Stream {
    fn start() -> Self {
        let mut broker = Broker::stopped(BrokerKind::Redis);
        broker.start_with(DURABLE);
        Self(broker)
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.0.stop();
        meanwhile();
        self.0.start_with(DURABLE);
        eventually("the data is loaded", || self.0.redis_cli("PING") == "PONG");
    }

    fn send_document(&self, document: Value) {
        self.add(&["payload", &document.to_string()]);
    }

    fn address(&self) -> SocketAddr {
        self.0.address
    }

    fn consumer(&self, address: SocketAddr) -> Value {
        let keys = json!({"address": address, "streams": ["events"], "consumer_group": "group"});
        consumer("redis_stream", keys)
    }

    fn send(&self, n: u32) {
        self.add(&["method", "publish", "payload", &request(n)]);
    }

    fn send_poison(&self) {
        POISON.iter().for_each(|(method, body)| self.add(&["method", method, "payload", body]));
    }

    fn wait_until_acknowledged(&self) {
        let pending =
            || self.run::<Vec<redis::Value>>("XPENDING", ("events", "group", "-", "+", 1));
        eventually("nothing is pending", || pending().is_empty());
    }

    fn redeliver(&self, send: impl FnOnce()) {
        send();
        self.run("XGROUP", ("SETID", "events", "group", 0))
    }
}

const DURABLE: &[&str] = &["--appendonly", "yes", "--appenddirname", "data", "--appendfsync", "no"];
