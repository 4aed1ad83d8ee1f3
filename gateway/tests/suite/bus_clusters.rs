//! A bus of several servers, which can lose or delay messages while every node's own link holds.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::engine::{call, member, node, wait_until_met};
use crate::support::*;

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn event_lost_between_two_nodes_is_told_while_the_route_is_still_broken() {
    let (nats, [near, far]) = on_two_servers();
    let mut ann = far.connect("ann");
    nats.routes[2].freeze();
    near.publish("#ann", "lost");
    assert_eq!(ann.expect("resync")["reason"], "bus");
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn event_from_a_third_server_that_only_one_node_hears_is_told_on_the_other() {
    let (nats, [near, far]) = on_two_servers();
    let [mut hearing, mut deaf] = [&near, &far].map(|node| node.connect("ann"));
    nats.routes[0].freeze();
    // A node does not compare what was published just after it connected.
    eventually("the loss is noticed", || {
        nats.servers[2].publish("#ann", "lost");
        assert_eq!(hearing.event_after_resyncs()["data"], "lost");
        far.metric("doorbell_bus_gaps_total") > 0.0
    });
    assert_eq!(deaf.expect("resync")["reason"], "bus");
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn commands_lost_with_a_route_fail_and_are_carried_out_once_it_is_back() {
    let (nats, [near, far]) = on_two_servers();
    let (mut ann, mut bob) = (member(&far, "ann", "plain:a"), far.connect("bob"));
    nats.routes[2].freeze();
    let unsubscribe = near.api("unsubscribe", json!({"user": "ann", "channel": "plain:a"}));
    let logout = near.api("disconnect", json!({"user": "bob"}));
    assert_eq!([&unsubscribe["error"]["code"], &logout["error"]["code"]], [100, 100]);
    nats.routes[2].cut();
    nats.routes[2].thaw();
    for (client, kind) in [(&mut ann, "unsubscribe"), (&mut bob, "disconnect")] {
        let push = std::iter::repeat_with(|| client.push()).find(|push| push["resync"].is_null());
        assert!(push.unwrap()[kind].is_object());
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn caller_that_turns_to_another_node_does_not_overtake_itself_on_a_slow_route() {
    let nats = NatsCluster::start();
    let nodes = [0, 1, 2].map(|index| node(&json!({"bus.url": nats.servers[index].url()})));
    nodes.iter().for_each(|node| wait_until_met(node, 3));
    let mut ann = member(&nodes[2], "ann", "plain:a");
    nats.routes[1].freeze();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(100)); // The route's delay.
            nats.routes[1].thaw();
        });
        (0..200).for_each(|n| nodes[n % 2].publish("plain:a", n));
    });
    (0..200).for_each(|n| assert_eq!(ann.event_after_resyncs()["data"], n));
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn caller_that_turns_to_another_node_does_not_overtake_itself_on_redis_cluster() {
    let redis = RedisCluster::start();
    // The client answers no ping while the test publishes.
    let on = |server: &Broker| {
        node(&json!({"bus.redis.cluster_address": [server.address], "client.ping_interval": "10m"}))
    };
    let nodes = redis.servers.each_ref().map(on);
    nodes.iter().for_each(|node| wait_until_met(node, 3));
    let mut ann = member(&nodes[2], "ann", "plain:a");
    (0..500).for_each(|n| nodes[n % 2].publish("plain:a", n));
    (0..500).for_each(|n| assert_eq!(ann.event_after_resyncs()["data"], n));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn node_moves_to_an_announced_server_when_its_own_dies_or_retires() {
    for signal in [Signal::KILL, Signal::USR2] {
        let (nats, [near, far]) = on_two_servers();
        let mut ann = far.connect("ann");
        nats.servers[1].process().signal(signal);
        far.process.wait_for_log(if signal == Signal::KILL { "hung up" } else { "about to stop" });
        ann.expect("resync");
        far.wait_until_ready();
        eventually("they have met again", || call(&near, "info", json!({}))["partial"].is_null());
        near.publish("#ann", 1);
        assert_eq!(ann.event_after_resyncs()["data"], 1);
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn node_can_be_upgraded_when_only_announced_servers_are_left() {
    let mut nats = NatsCluster::start();
    let node = crate::upgrade::Node::with(json!({"bus.url": nats.servers[0].url()}));
    node.wait_until_ready();
    nats.servers[0].stop();
    node.wait_for_metric("doorbell_bus_gaps_total", 1);
    node.replace();
    let mut ann = node.connect("ann");
    node.publish("#ann", 1);
    assert_eq!(ann.event_after_resyncs()["data"], 1);
}

/// A node on each of the first two servers.
fn on_two_servers() -> (NatsCluster, [Gateway; 2]) {
    let nats = NatsCluster::start();
    let nodes = [0, 1].map(|index| node(&json!({"bus.url": nats.servers[index].url()})));
    nodes.iter().for_each(|node| wait_until_met(node, 2));
    (nats, nodes)
}
