//! What emitters publish on Redis, as nodes and links fail.

use rustix::process::Signal;

use super::{settings, sign_in};
use crate::engine::{cluster, engine_at, store};
use crate::support::*;
use crate::upgrade::Node;

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn another_node_goes_on_where_the_leader_died() {
    let redis = store(BrokerKind::Redis);
    let mut keys = settings(engine_at(BrokerKind::Redis, redis.address));
    keys["socketio.redis.address"] = json!([redis.address]);
    let mut nodes = cluster::<2>(&keys);
    nodes.iter().for_each(|node| _ = node.process.wait_for_log("consuming"));
    emit(&redis, "first", 0..1);
    let leads = |node: &Gateway| node.metric("doorbell_consumed_total") > 0.0;
    let index = wait_for("a node leads", || nodes.iter().position(leads));
    nodes.swap(0, index);
    let [leader, other] = &nodes;
    let mut ann = sign_in(other, "ann", &["long:a"]);
    emit(&redis, "long:a", 0..100);
    leader.process.signal(Signal::KILL);
    emit(&redis, "long:a", 100..200);
    // Commands may have been lost with the node, so the client may be told to resync.
    let events = std::iter::repeat_with(|| ann.text()).filter(|it| !it.contains("resync"));
    (0..200).zip(events).for_each(|(n, event)| assert_contains(&event, &format!(r#"["n",{n},"#)));
    assert_eq!(other.metric("doorbell_consumer_gaps_total"), 0.0);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn an_upgrade_loses_nothing_a_bad_message_is_passed_and_a_cut_link_is_a_gap() {
    let redis = Broker::running(BrokerKind::Redis);
    let link = Proxy::to(redis.address);
    let node = Node::with(settings(json!({"socketio.redis.address": [link.address]})));
    node.process.wait_for_log("consuming");
    let mut ann = sign_in(&node, "ann", &[]);
    let mut sent = 0;
    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| node.replace());
        while !upgrade.is_finished() {
            emit(&redis, "#ann", sent..sent + 1);
            sent += 1;
        }
    });
    (0..sent).for_each(|n| assert_eq!(ann.text(), format!(r#"42["n",{n}]"#)));

    let deep = [vec![0x91; 100_000], vec![0]].concat();
    for body in [&b"\xc1"[..], b"\xdd\xff\xff\xff\xff", b"{}", &deep] {
        redis.send("socket.io#/#", body);
    }
    emit(&redis, "#ann", 0..1);
    assert_eq!(ann.text(), r#"42["n",0]"#);
    node.wait_for_metric("doorbell_consumer_invalid_total", 4);

    link.cut();
    assert_contains(&ann.text(), "resync");
    node.wait_for_metric("doorbell_consumer_gaps_total", 1);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn one_node_without_redis_is_no_gap() {
    let redis = store(BrokerKind::Redis);
    let start = |address| {
        let mut keys = settings(engine_at(BrokerKind::Redis, redis.address));
        keys["socketio.redis.address"] = json!([address]);
        let node = crate::engine::node(&keys);
        node.process.wait_for_log("consuming");
        node
    };
    let link = Proxy::to(redis.address);
    let (_leader, other) = (start(redis.address), start(link.address));
    let mut ann = sign_in(&other, "ann", &["plain:a"]);
    link.freeze();
    emit(&redis, "plain:a", 0..1);
    other.wait_for_metric("doorbell_consumer_failures_total", 1);
    link.cut();
    link.thaw();
    let subscriptions = || redis.redis_cli("CLIENT LIST").matches("psub=3").count();
    eventually("the node has subscribed again", || subscriptions() == 2);
    emit(&redis, "plain:a", 1..50);
    (0..50).for_each(|n| assert_contains(&ann.text(), &format!(r#"["n",{n}"#)));
    assert_eq!(other.metric("doorbell_consumer_gaps_total"), 0.0);
}

fn emit(redis: &Broker, room: &str, numbers: std::ops::Range<u32>) {
    let list = |items: Vec<rmpv::Value>| rmpv::Value::Array(items);
    let map = |key: &str, items| rmpv::Value::Map(vec![(key.into(), list(items))]);
    let mut link = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    for n in numbers {
        let (packet, targets) =
            (map("data", vec!["n".into(), n.into()]), map("rooms", vec![room.into()]));
        let mut body = Vec::new();
        rmpv::encode::write_value(&mut body, &list(vec!["emitter".into(), packet, targets]))
            .unwrap();
        redis::cmd("PUBLISH")
            .arg(format!("socket.io#/#{room}#"))
            .arg(body)
            .exec(&mut link)
            .unwrap();
    }
}
