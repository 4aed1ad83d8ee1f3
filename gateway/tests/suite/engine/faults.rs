//! Three nodes under numbered publishes, while something breaks. Every client must end with every
//! event once and in order, or have been told of the gap.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use tungstenite::Message;

use super::*;

crate::on_both_brokers!(
    killed_node_costs_nothing,
    broker_restarts_with_its_data,
    broker_restarts_without_its_data,
    link_freezes,
);

fn killed_node_costs_nothing(kind: BrokerKind) {
    let broker = store(kind);
    let nodes = cluster(&roomy(engine_at(kind, broker.address)));
    let resyncs = under_load(&nodes, || nodes[0].process.signal(Signal::KILL));
    assert_eq!(resyncs, 0);
}

fn broker_restarts_with_its_data(kind: BrokerKind) {
    let mut broker = store(kind);
    let nodes = cluster(&roomy(engine_at(kind, broker.address)));
    under_load(&nodes, || {
        broker.stop();
        start_store(&mut broker, kind);
    });
    assert_eq!(kept(&nodes[0], CHANNEL)[0], 1);
}

fn broker_restarts_without_its_data(kind: BrokerKind) {
    let mut broker = store(kind);
    let nodes = cluster(&roomy(engine_at(kind, broker.address)));
    let before = publish(&nodes[0], "#bob", 1);
    under_load(&nodes, || {
        broker.stop();
        erase_store(&broker);
        start_store(&mut broker, kind);
    });
    // The same offset now stands for another event.
    assert_eq!(publish(&nodes[0], "#bob", 2)["offset"], before["offset"]);
    resume(&nodes[1], "bob", &before).expect("resync");
}

fn link_freezes(kind: BrokerKind) {
    let broker = store(kind);
    let link = Proxy::to(broker.address);
    let nodes =
        [link.address, broker.address, broker.address].map(|at| node(&roomy(engine_at(kind, at))));
    under_load(&nodes, || {
        link.freeze();
        nodes[0].wait_for_metric("doorbell_bus_up", 0);
        link.thaw();
    });
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_master_dies() {
    let mut redis = Watched::start();
    under_load(&cluster(&roomy(redis.settings())), || redis.master.stop());
    assert!(redis.replica.redis_cli("ROLE").starts_with("master"));
}

/// The old master goes on taking writes for a while, and they are lost.
#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_master_is_replaced_while_it_lives() {
    let redis = Watched::start();
    let nodes = cluster(&roomy(redis.settings()));
    under_load(&nodes, || {
        eventually("a failover starts", || {
            redis.sentinel.redis_cli("SENTINEL FAILOVER main") == "OK"
        });
        for node in &nodes {
            eventually("the node moves", || node.metric("doorbell_bus_gaps_total") > 0.0);
        }
    });
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn offsets_that_redis_gives_out_twice_are_not_trusted() {
    let mut broker = Broker::running(BrokerKind::Redis);
    let node = node(&engine_at(BrokerKind::Redis, broker.address));
    node.publish("#ann", "saved");
    broker.redis_cli("SAVE");
    let seen = publish(&node, "#ann", "forgotten");
    broker.stop();
    node.wait_for_metric("doorbell_bus_up", 0);
    broker.start();
    node.wait_until_ready();
    assert_eq!(publish(&node, "#ann", "missed")["offset"], seen["offset"]);
    resume(&node, "ann", &seen).expect("resync");
}

/// Lets a personal channel keep all of a run's events.
fn roomy(mut settings: Value) -> Value {
    settings["channel.without_namespace"] = json!({"history_size": 5000, "history_ttl": "1h"});
    settings
}

/// Runs `fault` amid publishes, with a client on each node. Returns how many resyncs they had.
fn under_load(nodes: &[Gateway; 3], fault: impl FnOnce()) -> usize {
    let (published, stopping) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let publish_more = || {
        let target = published.load(SeqCst) + 15;
        eventually("publishes go through", || published.load(SeqCst) >= target);
    };
    let listeners = [0, 1, 2].map(|home| Listener::new(nodes, home));
    thread::scope(|scope| {
        let listeners = listeners.map(|listener| scope.spawn(move || listener.follow(nodes)));
        scope.spawn(|| {
            while !stopping.load(SeqCst) {
                publish_surely(nodes, published.load(SeqCst) + 1, false);
                published.fetch_add(1, SeqCst);
            }
            publish_surely(nodes, published.load(SeqCst) + 1, true);
        });
        let stop = SetOnDrop(stopping);
        publish_more();
        fault();
        publish_more();
        for node in nodes {
            let is_cut_off =
                || http().get(node.url("/ready")).send().is_ok_and(|got| got.status() != 200);
            eventually("each live node is back", || !is_cut_off());
        }
        publish_more();
        drop(stop);
        listeners.into_iter().map(|listener| listener.join().unwrap()).sum()
    })
}

/// Tries the nodes in turn, under one key, until one has taken the event.
fn publish_surely(nodes: &[Gateway; 3], number: u64, is_last: bool) {
    let tags = json!({"last": is_last.to_string()});
    let request = json!({"channel": CHANNEL, "data": number, "tags": tags, "idempotency_key": number.to_string()});
    let mut nodes = nodes.iter().cycle().skip(number as usize % 3);
    eventually("a node takes the event", || {
        let call = http().post(nodes.next().unwrap().url("/api/publish")).json(&request);
        let reply = call.header("X-API-Key", API_KEY).send().and_then(|got| got.json::<Value>());
        reply.is_ok_and(|reply| reply["result"].is_object())
    });
    thread::sleep(Duration::from_millis(20)); // The pace of the load.
}

/// A client that moves to the next node when it loses its own.
struct Listener {
    home: usize,
    client: Client,
    position: Value,
}

impl Listener {
    fn new(nodes: &[Gateway; 3], home: usize) -> Self {
        let client = nodes[home].connect("ann");
        Self { home, position: client.connect["subs"][CHANNEL].clone(), client }
    }

    /// Checks all that it hears, up to the last event, and returns how many resyncs it had.
    fn follow(mut self, nodes: &[Gateway; 3]) -> usize {
        let (mut last, mut was_told, mut resyncs) = (0, false, 0);
        loop {
            let push: Value = match self.client.socket.read() {
                Ok(Message::Text(text)) => serde_json::from_str(&text).unwrap(),
                Ok(_) => continue,
                Err(tungstenite::Error::Io(error))
                    if error.kind() == std::io::ErrorKind::WouldBlock =>
                {
                    panic!("node {} sent nothing after event {last}", self.home)
                }
                Err(_) => {
                    self.home += 1;
                    self.client = resume(&nodes[self.home], "ann", &self.position);
                    continue;
                }
            };
            if push["resync"].is_object() {
                (was_told, resyncs) = (true, resyncs + 1);
            } else if let Some(number) = push["pub"]["data"].as_u64() {
                // A broker that has lost its data has lost the key of an event being tried again.
                let expected = if was_told { last..=u64::MAX } else { last + 1..=last + 1 };
                assert!(expected.contains(&number), "node {}: {number} after {last}", self.home);
                (last, was_told) = (number, false);
                self.position["offset"] = push["pub"]["offset"].clone();
                if push["pub"]["tags"]["last"] == "true" {
                    return resyncs;
                }
            }
        }
    }
}

/// Stops the publisher even when the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

const CHANNEL: &str = "#ann";
