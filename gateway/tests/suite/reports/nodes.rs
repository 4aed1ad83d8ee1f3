//! Reports about events, where there are several nodes.

use rustix::process::Signal;

use super::*;
use crate::engine::{cluster, engine_at, member, node, resume, store};

crate::on_both_brokers!(
    each_event_has_one_id_and_one_report_however_it_came_in,
    receipt_counts_on_a_node_that_started_after_the_event,
    what_a_node_had_to_report_outlives_its_death
);

fn each_event_has_one_id_and_one_report_however_it_came_in(kind: BrokerKind) {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(kind));
    let namespaces =
        json!([{"name": "quick", "ack_timeout": "300ms"}, {"name": "slow", "ack_timeout": "5s"}]);
    let [a, b] = &cluster(
        &endpoint.settings(json!({"bus.url": broker.url(), "channel.namespaces": namespaces})),
    );
    let (mut on_a, mut on_b) = (a.connect("ann"), b.connect("ann"));
    let mut delivered = Vec::new();
    // Equal events that come straight by the bus must still be told apart.
    for way in 0..6 {
        let given = (way % 3 == 0).then(|| publish(a, "#ann"));
        given.is_none().then(|| broker.publish("#ann", "you have mail"));
        let id = acknowledge(&mut on_b);
        assert_eq!(acknowledge(&mut on_a), id);
        assert!(given.is_none_or(|given| given == id) && !delivered.contains(&id));
        delivered.push(id);
    }
    let mut bob = member(b, "bob", "slow:frozen");
    broker.publish("slow:frozen", 1);
    let frozen = bob.expect("pub")["id"].take();
    let absent: Vec<_> = (0..8).map(|number| publish(a, &format!("quick:{number}"))).collect();

    // Once no node holds anything, none can send a report too many.
    endpoint.report_of(&frozen);
    [a, b].iter().for_each(|node| node.wait_for_metric("doorbell_report_bytes", 0));
    let undelivered = absent.iter().chain([&frozen]).map(|id| (id, "undelivered"));
    endpoint.assert_reports(
        b,
        &delivered.iter().map(|id| (id, "delivered")).chain(undelivered).collect::<Vec<_>>(),
    );
    assert_eq!(endpoint.report_of(&frozen)["reason"], "unacknowledged");
}

fn receipt_counts_on_a_node_that_started_after_the_event(kind: BrokerKind) {
    let (endpoint, broker) = (Endpoint::start(), store(kind));
    let settings = endpoint.settings(engine_at(kind, broker.address));
    let old = node(&settings);
    let mut ann = old.connect("ann");
    call(&old, "subscribe", json!({"user": "ann", "channel": "granted"}));
    ann.expect("subscribe");
    let (replayed, granted) =
        (call(&old, "publish", json!({"channel": "#bob", "data": 1})), publish(&old, "granted"));

    let new = node(&settings);
    assert_eq!(post_receipts(&new, &token::of("eve"), json!([replayed["id"], granted])), 204);
    endpoint.assert_reports(&new, &[]);
    assert_eq!(
        acknowledge(&mut resume(&new, "bob", &json!({"epoch": replayed["epoch"]}))),
        replayed["id"]
    );
    assert_eq!(post_receipts(&new, &token::of("ann"), json!([granted])), 204);
    endpoint.assert_reports(&new, &[(&replayed["id"], "delivered"), (&granted, "delivered")]);
}

fn what_a_node_had_to_report_outlives_its_death(kind: BrokerKind) {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(kind));
    let [mut dying, staying] = cluster(&endpoint.settings(json!({"bus.url": broker.url()})));
    endpoint.set_down(true);
    let mut ids = Vec::new();
    eventually("the node has reports to send", || {
        ids.push(publish(&dying, &format!("quick:{}", ids.len())));
        dying.metric("doorbell_reports_waiting") > 0.0
    });
    ids.extend((0..8).map(|number| publish(&dying, &format!("quick:{number}"))));
    dying.process.signal(Signal::KILL);
    dying.process.wait();
    endpoint.set_down(false);
    staying.wait_for_metric("doorbell_reports_sent_total", ids.len() as u32);
    endpoint
        .assert_reports(&staying, &ids.iter().map(|id| (id, "undelivered")).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn node_that_stops_keeps_its_reports_if_the_other_does_not_answer() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    let (settings, folder) = (json!({"bus.url": broker.url()}), tempfile::tempdir().unwrap());
    let lasting = endpoint.settings(json!({"bus.url": broker.url(), "state_dir": folder.path()}));
    let mut old = node(&lasting);
    let waiting = publish(&old, "#ann");
    let dead = node(&endpoint.settings(settings));
    old.wait_for_metric("doorbell_report_nodes", 2);
    drop(dead);
    old.process.signal(Signal::TERM);
    assert!(old.process.wait().success());

    let again = node(&lasting);
    assert_eq!(post_receipts(&again, &token::of("ann"), json!([waiting])), 204);
    assert_eq!(endpoint.report_of(&waiting)["kind"], "delivered");
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn node_that_stops_hands_its_reports_to_one_that_never_heard_the_events() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    let settings = endpoint.settings(json!({"bus.url": broker.url()}));
    let mut old = node(&settings);
    endpoint.set_down(true);
    let (unsent, waiting) = (publish(&old, "quick:a"), publish(&old, "#ann"));
    endpoint.wait_for_refusal();
    let new = node(&settings);
    old.wait_for_metric("doorbell_report_nodes", 2);
    old.process.signal(Signal::TERM);
    assert!(old.process.wait().success());
    assert!(!old.doorbell.path("doorbell-state/reports").exists());

    endpoint.set_down(false);
    assert_eq!(post_receipts(&new, &token::of("ann"), json!([waiting])), 204);
    endpoint.assert_reports(&new, &[(&unsent, "undelivered"), (&waiting, "delivered")]);
    assert_eq!(endpoint.report_of(&unsent)["data"], json!({"n": 1}));
}
