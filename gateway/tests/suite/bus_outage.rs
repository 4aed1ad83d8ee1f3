//! A broken bus is noticed, reported and mended, and clients are told what it may have cost them.

use std::time::{Duration, Instant};

use crate::support::*;

crate::on_both_brokers!(
    broker_that_is_down_at_start_is_waited_for,
    every_restart_shows_in_readiness_and_ends_in_a_resync,
    silent_link_is_given_up_and_replaced,
    events_lost_with_the_link_are_followed_by_a_resync,
    resyncs_are_paced,
    readiness_can_ignore_the_bus,
    logout_closes_this_nodes_connections_while_the_bus_is_down,
    logout_over_a_frozen_link_is_an_error,
);

fn broker_that_is_down_at_start_is_waited_for(kind: BrokerKind) {
    let mut broker = Broker::stopped(kind);
    let gateway = Gateway::with(json!({"bus.url": broker.url()}));
    let mut client = gateway.connect("ann");
    assert_cut_off(&gateway);

    broker.start();
    assert_recovers(&gateway, &broker, &mut client);
}

fn every_restart_shows_in_readiness_and_ends_in_a_resync(kind: BrokerKind) {
    let mut broker = Broker::running(kind);
    let gateway = broker.gateway();
    let mut client = gateway.connect("ann");
    for restarts in 1..=3 {
        broker.stop();
        assert_cut_off(&gateway);
        broker.start();
        assert_recovers(&gateway, &broker, &mut client);
        gateway.wait_for_metric("doorbell_bus_gaps_total", restarts);
        gateway.wait_for_metric("doorbell_resyncs_total", restarts);
    }
}

fn silent_link_is_given_up_and_replaced(kind: BrokerKind) {
    let (broker, link, gateway) = linked_by_proxy(kind, json!({}));
    let mut client = gateway.connect("ann");
    link.freeze();
    assert_cut_off(&gateway);
    link.thaw();
    assert_recovers(&gateway, &broker, &mut client);
}

fn events_lost_with_the_link_are_followed_by_a_resync(kind: BrokerKind) {
    let (broker, link, gateway) = linked_by_proxy(kind, json!({}));
    let mut client = gateway.connect("ann");
    (0..5).for_each(|n| broker.publish("#ann", n));
    (0..5).for_each(|n| assert_eq!(client.data(), n));

    link.freeze();
    (5..10).for_each(|n| broker.publish("#ann", n));
    link.cut();
    link.thaw();
    assert_recovers(&gateway, &broker, &mut client);
    assert_eq!(gateway.metric("doorbell_bus_gaps_total"), 1.0);
}

fn resyncs_are_paced(kind: BrokerKind) {
    let (_broker, link, gateway) = linked_by_proxy(kind, json!({"notify.resync_rate": 40}));
    let clients: Vec<_> = (0..80).map(|n| gateway.connect(&format!("user{n}"))).collect();

    let cut_at = Instant::now();
    link.cut();
    for mut client in clients {
        client.expect("resync");
    }
    // Two seconds' worth, of which one may go at once. A busy machine only makes it longer.
    assert!(cut_at.elapsed() >= Duration::from_secs(1), "all told in {:?}", cut_at.elapsed());
    gateway.wait_for_metric("doorbell_resyncs_total", 80);
}

fn readiness_can_ignore_the_bus(kind: BrokerKind) {
    let broker = Broker::stopped(kind);
    let gateway = Gateway::with(json!({"bus.url": broker.url(), "bus.affects_readiness": false}));
    assert_contains(&gateway.metrics(), "\ndoorbell_bus_up 0");
    assert_eq!(gateway.status("/ready"), 200);
}

fn logout_closes_this_nodes_connections_while_the_bus_is_down(kind: BrokerKind) {
    let broker = Broker::stopped(kind);
    let gateway = Gateway::with(json!({"bus.url": broker.url()}));
    let mut ann = gateway.connect("ann");
    let logout = json!({"user": "ann", "revoke_until": token::now() + 60});
    assert_eq!(gateway.api("disconnect", logout)["error"]["code"], 100);
    assert_eq!(ann.disconnect_code(), 3503);
}

fn logout_over_a_frozen_link_is_an_error(kind: BrokerKind) {
    let (_broker, link, gateway) = linked_by_proxy(kind, json!({}));
    let mut ann = gateway.connect("ann");
    link.freeze();
    assert_eq!(gateway.api("disconnect", json!({"user": "ann"}))["error"]["code"], 100);
    assert_eq!(ann.disconnect_code(), 3503);
}

fn linked_by_proxy(kind: BrokerKind, mut settings: Value) -> (Broker, Proxy, Gateway) {
    let broker = Broker::running(kind);
    let link = Proxy::to(broker.address);
    settings["bus.url"] = broker.url_at(link.address).into();
    let gateway = Gateway::with(settings);
    gateway.wait_until_ready();
    (broker, link, gateway)
}

#[track_caller]
fn assert_cut_off(gateway: &Gateway) {
    gateway.wait_for_metric("doorbell_bus_up", 0);
    assert_eq!((gateway.status("/health"), gateway.status("/ready")), (200, 503));
    let reply = gateway.api("publish", json!({"channel": "#ann", "data": "refused"}));
    assert_eq!(reply["error"]["code"], 100, "{reply}");
}

/// A client reloads its state on `resync`, so whatever is published after that push must arrive.
#[track_caller]
fn assert_recovers(gateway: &Gateway, broker: &Broker, client: &mut Client) {
    assert_eq!(client.push(), json!({"resync": {"reason": "bus"}}));
    broker.publish("#ann", "back");
    assert_eq!(client.data(), "back");
    gateway.wait_until_ready();
    assert_eq!(gateway.metric("doorbell_bus_up"), 1.0);
    gateway.assert_reaches("#ann", client);
}
