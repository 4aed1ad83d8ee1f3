//! Redis Streams.

use std::net::SocketAddr;

use redis::{FromRedisValue, ToRedisArgs};

use super::{POISON, Source, assert_hears, consumer, node, request};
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
    stream.0.start();
    eventually("the stream is made again", || stream.run("EXISTS", "events"));

    stream.add(&["payload", &json!({"method": "publish", "payload": request(0)}).to_string()]);
    stream.add(&["payload", r#"{"method": "disconnect", "payload": {"user": "ann"}}"#]);
    assert_hears(&mut ann, 0..1);
    assert_eq!(ann.disconnect_code(), 3503);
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
        Self(Broker::running(BrokerKind::Redis))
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
