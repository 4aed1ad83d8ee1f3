//! NATS JetStream.

use std::net::SocketAddr;

use async_nats::{Client, HeaderMap};
use tokio::runtime::Runtime;

use super::{POISON, Source, consumer, node, request, runtime};
use crate::support::*;

super::promises!(Stream, "needs nats-server and redis-server; run scripts/test");

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn bare_data_takes_the_rest_from_headers_and_other_subjects_are_left() {
    let stream = Stream::start();
    let mut consumer = stream.consumer(stream.address());
    consumer["nats_jetstream"]["publication_data_mode"] = json!({"enabled": true});
    let gateway = node(&stream, json!({"consumers": [consumer]}));
    let mut ann = gateway.connect("ann");
    let headers = [("centrifugo-channels", "#bob,#ann"), ("centrifugo-tag-k", "v")];
    stream.request("events.other", &headers, "1");
    stream.request("events.ours", &headers, "2");
    assert_eq!(ann.expect("pub"), json!({"data": 2, "tags": {"k": "v"}}));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn consumer_feeds_a_nats_bus() {
    let stream = Stream::start();
    let edge = stream.broker.gateway();
    let _reader = node(&stream, json!({"bus.url": stream.broker.url()}));
    let mut ann = edge.connect("ann");
    (0..20).for_each(|n| stream.send(n));
    super::assert_hears(&mut ann, 0..20);
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn messages_that_the_stream_dropped_unread_are_a_gap() {
    let stream = Stream::start();
    let config = r#"{"name": "EVENTS", "subjects": ["events.ours"], "max_msgs": 2}"#;
    stream.request("$JS.API.STREAM.UPDATE.EVENTS", &[], config);
    for (unread, gaps) in [(0, 0.0), (2, 0.0), (3, 1.0)] {
        (0..unread).for_each(|n| stream.send(n));
        let gateway = node(&stream, json!({}));
        stream.wait_until_acknowledged();
        assert_eq!(gateway.metric("doorbell_consumer_gaps_total"), gaps, "{unread} unread");
        drop(gateway);
        eventually("its last request for messages has ended", || {
            stream.request("$JS.API.CONSUMER.INFO.EVENTS.doorbell", &[], "")["num_waiting"] == 0
        });
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn dropped_messages_of_other_subjects_are_no_gap() {
    let stream = Stream::start();
    let config = r#"{"name": "EVENTS", "subjects": ["events.*"], "max_msgs": 2}"#;
    stream.request("$JS.API.STREAM.UPDATE.EVENTS", &[], config);
    let _first = node(&stream, json!({}));
    (0..5).for_each(|_| _ = stream.request("events.other", &[], "1"));
    assert_eq!(node(&stream, json!({})).metric("doorbell_consumer_gaps_total"), 0.0);
}

struct Stream {
    client: Client,
    runtime: Runtime,
    broker: Broker,
}

impl Stream {
    fn request(&self, subject: &'static str, headers: &[(&str, &str)], body: &str) -> Value {
        let mut map = HeaderMap::new();
        headers.iter().for_each(|&(name, value)| map.insert(name, value));
        let request = self.client.request_with_headers(subject, map, body.to_owned().into());
        let reply: Value =
            serde_json::from_slice(&self.runtime.block_on(request).unwrap().payload).unwrap();
        assert!(reply["error"].is_null(), "{reply}");
        reply
    }
}

impl Source for Stream {
    fn start() -> Self {
        let (mut broker, runtime) = (Broker::stopped(BrokerKind::Nats), runtime());
        broker.start_with(FLAGS);
        let client = runtime.block_on(async_nats::connect(broker.url())).unwrap();
        let stream = Self { client, runtime, broker };
        let config = r#"{"name": "EVENTS", "subjects": ["events.*"]}"#;
        stream.request("$JS.API.STREAM.CREATE.EVENTS", &[], config);
        stream
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.broker.stop();
        meanwhile();
        self.broker.start_with(FLAGS);
        self.client = self.runtime.block_on(async_nats::connect(self.broker.url())).unwrap();
    }

    fn send_document(&self, document: Value) {
        self.request("events.ours", &[], &document.to_string());
    }

    fn address(&self) -> SocketAddr {
        self.broker.address
    }

    fn consumer(&self, address: SocketAddr) -> Value {
        let keys = json!({
            "url": self.broker.url_at(address),
            "stream_name": "EVENTS",
            "subjects": ["events.ours"],
            "durable_consumer_name": "doorbell",
            "deliver_policy": "all",
        });
        consumer("nats_jetstream", keys)
    }

    fn send(&self, n: u32) {
        self.request("events.ours", &[("centrifugo-method", "publish")], &request(n));
    }

    fn send_poison(&self) {
        for (method, body) in POISON {
            self.request("events.ours", &[("centrifugo-method", method)], body);
        }
    }

    fn wait_until_acknowledged(&self) {
        eventually("nothing is pending", || {
            let info = self.request("$JS.API.CONSUMER.INFO.EVENTS.doorbell", &[], "");
            info["num_pending"] == 0 && info["num_ack_pending"] == 0
        });
    }

    fn redeliver(&self, send: impl FnOnce()) {
        send();
        self.request("$JS.API.CONSUMER.DELETE.EVENTS.doorbell", &[], "");
    }
}

const FLAGS: &[&str] = &["--jetstream", "--store_dir", "."];
