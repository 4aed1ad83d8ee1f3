//! Upgrades of a node that is on a bus, or shares an engine.

use super::failing::fail_at_each_step;
use super::*;
use crate::engine::{engine_at, store};

crate::on_both_brokers!(
    no_event_from_the_bus_is_lost_or_repeated,
    equal_events_are_never_lost_without_a_resync,
    killing_the_new_process_loses_nothing_from_the_bus,
    no_event_from_a_shared_engine_is_lost_or_repeated,
    upgrade_during_an_outage_ends_in_a_resync,
    another_broker_means_a_resync_and_must_be_reachable,
);

fn no_event_from_the_bus_is_lost_or_repeated(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let node = Node::with(json!({"bus.url": broker.url(), "channel.without_namespace": history()}));
    let mut ann = node.connect("ann");
    let (by_bus, by_api) = (|data| broker.publish("#ann", data), |data| node.publish("#ann", data));
    assert_unbroken(
        &[&by_bus, &by_bus, &by_api],
        || ann.data(),
        || (0..5).for_each(|_| node.replace()),
    );
    assert_eq!(
        [node.metric("doorbell_bus_up"), node.metric("doorbell_bus_gaps_total")],
        [1.0, 0.0]
    );
}

fn equal_events_are_never_lost_without_a_resync(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let node = Node::with(json!({"bus.url": broker.url()}));
    let (mut ann, mut bob) = (node.connect("ann"), node.connect("bob"));
    let upgraded = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            let rings = (0..100_000).take_while(|_| !upgraded.load(Relaxed));
            let rings = rings.inspect(|_| broker.publish("#ann", "ring")).count();
            broker.publish("#ann", "last");
            rings
        });
        node.replace();
        upgraded.store(true, Relaxed);
        let pushes =
            std::iter::repeat_with(|| ann.push()).take_while(|push| push["pub"]["data"] != "last");
        let (events, resyncs): (Vec<_>, Vec<_>) = pushes.partition(|push| push["pub"].is_object());
        let rings = publisher.join().unwrap();
        assert!(events.len() == rings || (events.len() > rings && !resyncs.is_empty()));
        assert!(resyncs.iter().all(|push| push["resync"].is_object()), "{resyncs:?}");
    });
    node.assert_reaches("#bob", &mut bob);
}

fn killing_the_new_process_loses_nothing_from_the_bus(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let node = Node::with(json!({"bus.url": broker.url()}));
    let mut ann = node.connect("ann");
    assert_unbroken(
        &[&|data| broker.publish("#ann", data)],
        || ann.data(),
        || fail_at_each_step(&node),
    );
}

fn no_event_from_a_shared_engine_is_lost_or_repeated(kind: BrokerKind) {
    let broker = store(kind);
    let mut settings = engine_at(kind, broker.address);
    settings["channel.without_namespace"] = history();
    settings["channel.namespaces"] = json!([{"name": "plain"}]);
    let (node, other) = (Node::with(settings.clone()), Node::with(settings));
    let mut ann =
        node.open(&token::with(json!({"sub": "ann", "channels": ["plain:a", "b"]}))).connected();
    let (stored, plain) =
        (|data| other.publish("#ann", data), |data| other.publish("plain:a", data));
    let here = |data| node.publish("b", data);
    assert_unbroken(
        &[&stored, &plain, &here],
        || ann.data(),
        || (0..3).for_each(|_| node.replace()),
    );
    assert_eq!(node.api("info", json!({}))["result"]["nodes"].as_array().unwrap().len(), 2);
    node.connect("bob");
}

fn upgrade_during_an_outage_ends_in_a_resync(kind: BrokerKind) {
    let mut broker = Broker::running(kind);
    let node = Node::with(json!({"bus.url": broker.url()}));
    let mut ann = node.connect("ann");
    broker.stop();
    node.wait_for_metric("doorbell_bus_up", 0);
    node.replace();
    assert_eq!(node.status("/ready"), 503);
    broker.start();
    assert_eq!(ann.expect("resync")["reason"], "bus");
    node.wait_until_ready();
    node.assert_reaches("#ann", &mut ann);
}

fn another_broker_means_a_resync_and_must_be_reachable(kind: BrokerKind) {
    let (first, mut second) = (Broker::running(kind), Broker::stopped(kind));
    let node = Node::with(json!({"bus.url": first.url()}));
    let mut ann = node.connect("ann");
    node.reconfigure(|config| config["bus"]["url"] = second.url().into());
    assert_contains(&node.fail_to_replace(), "cannot subscribe to doorbell.publish");
    second.start();
    node.replace();
    let mut push = ann.push();
    second.publish("#ann", 1);
    assert!(push["resync"].is_object(), "{push}");
    while push["resync"].is_object() {
        push = ann.push();
    }
    assert_eq!(push["pub"]["data"], 1);
}
