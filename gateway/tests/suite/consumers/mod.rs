//! What every durable source promises, on its real broker.

mod jetstream;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mongodb")]
pub mod mongo;
#[cfg(feature = "postgresql")]
mod postgres;
mod redis_stream;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use crate::support::*;
use crate::upgrade::Node;

/// A broker with one queue.
trait Source {
    fn start() -> Self;

    fn address(&self) -> SocketAddr;

    /// A way to the broker that can be cut.
    fn proxy(&self) -> Arc<Proxy> {
        Proxy::to(self.address()).into()
    }

    /// Kills the broker, calls `meanwhile`, and starts the broker again on its data.
    fn restart(&mut self, meanwhile: impl FnOnce());

    /// The item of `consumers` that reads the queue, by way of `address`.
    fn consumer(&self, address: SocketAddr) -> Value;

    /// Queues an event for `#ann` whose data has `n`. All have the same `coalesce_key`.
    fn send(&self, n: u32);

    /// Queues a message of another system's.
    fn send_document(&self, document: Value);

    /// Queues three messages that can never be published.
    fn send_poison(&self);

    /// Waits until all that was sent is acknowledged.
    fn wait_until_acknowledged(&self);

    /// Makes the broker deliver again what `send` has it deliver once.
    fn redeliver(&self, send: impl FnOnce());
}

/// Makes a test of each promise, for one source.
macro_rules! promises {
    ($source:ty, $needs:literal) => {
        super::promises!(@ $source, $needs,
            events_wait_while_no_gateway_runs,
            a_redelivery_makes_no_repeat,
            order_holds_on_three_nodes_as_they_die,
            an_event_is_kept_until_the_engine_has_it,
            poison_is_logged_counted_and_passed,
            a_cut_link_is_made_again,
            reading_goes_on_after_the_broker_is_killed_and_restarted,
            a_mapping_makes_events_of_documents,
            an_upgrade_loses_and_repeats_nothing,
            what_is_only_held_is_not_acknowledged,
            what_an_engine_has_stored_for_a_burst_is_acknowledged
        );
    };
    (@ $source:ty, $needs:literal, $($test:ident),+) => {$(
        #[test]
        #[ignore = $needs]
        fn $test() {
            super::$test(<$source as super::Source>::start());
        }
    )+};
}
use promises;

fn coalescing(source: &impl Source, window: &str) -> Value {
    let mut consumer = source.consumer(source.address());
    match consumer["type"].as_str().unwrap() {
        "nats_jetstream" => consumer["nats_jetstream"]["max_ack_pending"] = 100.into(),
        "mongodb" => consumer["mongodb"]["coalesce_key"] = "{to}".into(),
        _ => {}
    }
    let options = json!({"coalesce_window": window, "history_size": 99, "history_ttl": "1h"});
    json!({"consumers": [consumer], "channel.without_namespace": options})
}

fn last_stored(gateway: &Gateway) -> Value {
    let request = json!({"channel": "#ann", "limit": 1, "reverse": true});
    gateway.api("history", request)["result"]["publications"][0]["data"]["n"].clone()
}

fn what_an_engine_has_stored_for_a_burst_is_acknowledged(source: impl Source) {
    let (engine, mut settings) =
        (crate::engine::store(BrokerKind::Redis), coalescing(&source, "1s"));
    (settings["engine.type"], settings["engine.redis.address"]) =
        ("redis".into(), json!([engine.address]));
    let gateway = node(&source, settings);
    gateway.wait_until_ready();
    (0..20).for_each(|n| source.send(n));
    eventually("the last state is stored", || last_stored(&gateway) == 19);
    source.wait_until_acknowledged();
}

fn what_is_only_held_is_not_acknowledged(source: impl Source) {
    let first = node(&source, coalescing(&source, "1h"));
    (0..20).for_each(|n| source.send(n));
    first.wait_for_metric("doorbell_events_held_total", 19);
    // A message that came later is acknowledged, if the broker can take that out of turn.
    source.send_poison();
    first.wait_for_metric("doorbell_consumer_invalid_total", 3);
    drop(first);

    let second = launch(&source, coalescing(&source, "200ms"));
    eventually("the last state is out", || last_stored(&second) == 19);
    source.wait_until_acknowledged();
}

fn events_wait_while_no_gateway_runs(source: impl Source) {
    let first = node(&source, json!({}));
    source.send(0);
    first.wait_for_metric(CONSUMED, 1);
    source.wait_until_acknowledged();
    drop(first);
    (1..4).for_each(|n| source.send(n));

    let history = json!({"channel.without_namespace": {"history_size": 9, "history_ttl": "1h"}});
    let second = node(&source, history);
    second.wait_for_metric(CONSUMED, 3);
    let reply = second.api("history", json!({"channel": "#ann", "limit": 9}));
    let stored = reply["result"]["publications"].as_array().unwrap();
    assert_eq!(
        stored.iter().map(|event| event["data"]["n"].clone()).collect::<Value>(),
        json!([1, 2, 3])
    );
}

fn a_redelivery_makes_no_repeat(source: impl Source) {
    let gateway = node(&source, json!({}));
    let mut ann = gateway.connect("ann");
    source.redeliver(|| {
        (0..3).for_each(|n| source.send(n));
        assert_hears(&mut ann, 0..3);
        source.wait_until_acknowledged();
    });
    gateway.wait_for_metric(CONSUMED, 6);
    source.send(3);
    // JetStream is made to redeliver by deleting the consumer, which clients are told of.
    assert_eq!(ann.event_after_resyncs()["data"]["n"], 3);
}

fn order_holds_on_three_nodes_as_they_die(source: impl Source) {
    let redis = Broker::running(BrokerKind::Redis);
    let shared = json!({
        "engine.type": "redis",
        "engine.redis.address": [redis.url()],
        "channel.without_namespace": {"history_size": 9, "history_ttl": "1h"},
    });
    let edge = Gateway::with(shared.clone());
    edge.wait_until_ready();
    let mut ann = edge.connect("ann");
    let first = node(&source, shared.clone());
    let mut nodes = vec![first, launch(&source, shared.clone()), launch(&source, shared)];
    for round in [0..200, 200..400] {
        round.clone().for_each(|n| source.send(n));
        let busiest = (0..nodes.len()).max_by_key(|&index| nodes[index].metric(CONSUMED) as u32);
        nodes.remove(busiest.unwrap());
        assert_hears(&mut ann, round);
    }
    source.send(400);
    assert_hears(&mut ann, 400..401);
}

fn an_event_is_kept_until_the_engine_has_it(source: impl Source) {
    let bus = Broker::running(BrokerKind::Redis);
    let edge = bus.gateway();
    let mut ann = edge.connect("ann");
    // A password that the bus does not have yet keeps this node off it.
    let url = bus.url_at(format!("late:secret@{}", bus.address));
    let gateway = node(&source, json!({"bus.url": url}));
    (0..3).for_each(|n| source.send(n));
    eventually("two retries", || gateway.metric("doorbell_consumer_retries_total") >= 2.0);
    assert_eq!(gateway.metric(CONSUMED), 0.0);

    let mut link = redis::Client::open(bus.url()).unwrap();
    let user = ["SETUSER", "late", "on", ">secret", "allchannels", "+@all"];
    redis::cmd("ACL").arg(&user).exec(&mut link).unwrap();
    assert_hears(&mut ann, 0..3);
}

fn poison_is_logged_counted_and_passed(source: impl Source) {
    let gateway = node(&source, json!({}));
    let mut ann = gateway.connect("ann");
    source.send(0);
    source.send_poison();
    source.send(1);
    assert_hears(&mut ann, 0..2);
    gateway.wait_for_metric("doorbell_consumer_invalid_total", 3);
    assert_contains(&gateway.process.wait_for_log("passed over a bad message"), "cause=");
    source.wait_until_acknowledged();
}

fn a_cut_link_is_made_again(source: impl Source) {
    let proxy = source.proxy();
    let gateway = node(&source, json!({"consumers": [source.consumer(proxy.address)]}));
    let mut ann = gateway.connect("ann");
    proxy.freeze();
    (0..3).for_each(|n| source.send(n));
    proxy.cut();
    proxy.thaw();
    assert_hears(&mut ann, 0..3);
}

fn reading_goes_on_after_the_broker_is_killed_and_restarted(mut source: impl Source) {
    let gateway = node(&source, json!({}));
    let mut ann = gateway.connect("ann");
    // Some of these are read or acknowledged when the broker dies, and some may not be.
    (0..50).for_each(|n| source.send(n));
    source.restart(|| {
        eventually("the loss is noticed", || {
            gateway.metric("doorbell_consumer_failures_total") > 0.0
        })
    });
    (50..55).for_each(|n| source.send(n));
    assert_hears(&mut ann, 0..55);
    source.wait_until_acknowledged();
    gateway.assert_reaches("#ann", &mut ann);
}

fn a_mapping_makes_events_of_documents(source: impl Source) {
    let mut consumer = source.consumer(source.address());
    let kind = consumer["type"].as_str().unwrap().to_owned();
    let keys = &mut consumer[kind];
    (keys["each"], keys["channel"]) = ("changes".into(), "#{mail.to}".into());
    (keys["filter"], keys["fields"]) = (json!({"type": "mail.*"}), json!(["mail.n"]));
    let gateway = node(&source, json!({"consumers": [consumer]}));
    let mut ann = gateway.connect("ann");
    let change = |kind, n| json!({"type": kind, "mail": {"to": "ann", "n": n, "body": "private"}});
    source.send_document(json!({"changes": [change("login", 7)]}));
    source.send_document(json!({"other": 1}));
    let nameless = json!({"type": "mail.new"});
    source.send_document(
        json!({"changes": [change("mail.new", 0), nameless, change("mail.read", 1)]}),
    );
    assert_eq!([ann.data(), ann.data()], [json!({"n": 0}), json!({"n": 1})]);
    gateway.wait_for_metric("doorbell_consumer_invalid_total", 2);
    gateway.wait_for_metric("doorbell_consumer_filtered_total", 1);
    gateway.process.wait_for_log("mail.to");
    source.wait_until_acknowledged();
}

fn an_upgrade_loses_and_repeats_nothing(source: impl Source) {
    let node = Node::with(json!({"consumers": [source.consumer(source.address())]}));
    node.process.wait_for_log("consuming");
    let mut ann = node.connect("ann");
    node.install("exit 3");
    node.fail_to_replace();
    source.send(0);
    assert_hears(&mut ann, 0..1);
    assert_eq!(node.process.stderr().matches(" consuming ").count(), 1, "it was left alone");

    node.install(&format!("exec '{BINARY}' \"$@\""));
    let last = 1 + std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| node.replace());
        (1..).take_while(|_| !upgrade.is_finished()).inspect(|&n| source.send(n)).count() as u32
    });
    source.send(last);
    assert_hears(&mut ann, 1..last + 1);
    source.wait_until_acknowledged();
    node.assert_reaches("#ann", &mut ann);
}

#[test]
fn what_cannot_work_is_refused_at_start() {
    let redis = "type = 'redis_stream', redis_stream = {streams = ['a'], consumer_group = 'g'}";
    let mongo = "type = 'mongodb', mongodb = {database = 'a', collection = 'b', channel = '#{to'}";
    let unmapped = "type = 'redis_stream', redis_stream = {streams = ['a'], consumer_group = 'g', fields = ['a']}";
    let kafka = "type = 'kafka', kafka = {brokers = ['a'], topics = ['b'], consumer_group = 'c', sasl_mechanism = 'aws-msk-iam'}";
    let postgres =
        "type = 'postgresql', postgresql = {dsn = 'sslmode=maybe', outbox_table_name = 'a'}";
    let if_built =
        |is_built, complaint| if is_built { complaint } else { "build with `--features" };
    let mut cases = vec![
        ("", "type = 'aws_sqs'", "\"aws_sqs\" is not supported"),
        ("", unmapped, "redis_stream.channel"),
        ("", kafka, if_built(cfg!(feature = "kafka"), "\"aws-msk-iam\" is not supported")),
        ("", postgres, if_built(cfg!(feature = "postgresql"), "postgresql.dsn: sslmode must be")),
        ("", "type = 'redis_stream'", "redis_stream.streams"),
        ("", "type = 'nats_jetstream'", "nats_jetstream.stream_name"),
        ("", mongo, if_built(cfg!(feature = "mongodb"), "mongodb.channel")),
    ];
    if !cfg!(feature = "grpc") {
        cases.push(("grpc_api.enabled = true", redis, "--features grpc"));
    }
    let doorbell = |text: String| {
        Doorbell::new().env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", "a").file("c.toml", &text)
    };
    for (line, keys, complaint) in cases {
        let doorbell =
            doorbell(format!("{line}\nconsumers = [{{name = 'a', enabled = true, {keys}}}]"));
        assert_contains(&doorbell.fail("check -c c.toml"), complaint);
        assert_contains(&doorbell.fail("serve -c c.toml -a 127.0.0.1 -p 0"), complaint);
    }
    doorbell("consumers = [{name = 'a', type = 'kafka'}]".into()).run("check -c c.toml");
}

fn wait_for_gap(gateway: &Gateway) -> f64 {
    wait_for("a gap", || {
        Some(gateway.metric("doorbell_consumer_gaps_total")).filter(|&it| it > 0.0)
    })
}

/// Starts a gateway on `source`, and waits until it consumes.
fn node(source: &impl Source, settings: Value) -> Gateway {
    let gateway = launch(source, settings);
    gateway.process.wait_for_log("consuming");
    gateway
}

fn launch(source: &impl Source, mut settings: Value) -> Gateway {
    if settings["consumers"].is_null() {
        settings["consumers"] = json!([source.consumer(source.address())]);
    }
    Gateway::with(settings)
}

fn consumer(kind: &str, keys: Value) -> Value {
    json!({"name": "events", "enabled": true, "type": kind, kind: keys})
}

/// The request to publish event `n`.
fn request(n: u32) -> String {
    json!({"channel": "#ann", "data": {"n": n}, "coalesce_key": "ann"}).to_string()
}

#[track_caller]
fn assert_hears(client: &mut Client, numbers: Range<u32>) {
    for n in numbers {
        assert_eq!(client.data()["n"], n);
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Methods and bodies: not JSON, no such method, no such namespace.
const POISON: [(&str, &str); 3] =
    [("publish", "{"), ("explode", "{}"), ("publish", r#"{"channel": "no:a", "data": 1}"#)];
const CONSUMED: &str = "doorbell_consumed_total";
