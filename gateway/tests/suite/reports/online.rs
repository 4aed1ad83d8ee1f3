//! Reports about who is online.

use rustix::process::Signal;

use super::*;
use crate::engine::{cluster, member};
use crate::upgrade::Node;

#[test]
fn reload_poll_upgrade_and_restart_are_no_news() {
    let (endpoint, folder) = (Endpoint::start(), tempfile::tempdir().unwrap());
    let settings = settings(&endpoint, "1h", json!({"state_dir": folder.path()}));
    let node = Node::with(settings.clone());
    drop(node.connect("ann"));
    endpoint.wait_for_news(&["ann online"]);
    node.wait_for_metric("doorbell_connections", 0);
    assert_eq!(node.status(&format!("/notify/poll?token={}", token::of("ann"))), 200);
    let _bob = node.connect("bob");
    node.replace();
    let _both = ["ann", "bob", "cat"].map(|user| node.connect(user));
    endpoint.wait_for_news(&["ann online", "bob online", "cat online"]);
    // Its answer waits for the disk, which then has all that came before.
    node.wait_for_metric("doorbell_reports_waiting", 0);
    eventually("nothing waits", || node.metric("doorbell_report_bytes") == 0.0);
    publish(&node, "#nobody");

    drop(node);
    let gateway = Gateway::with(settings);
    let _all = ["ann", "bob", "dan"].map(|user| gateway.connect(user));
    endpoint.wait_for_news(&["ann online", "bob online", "cat online", "dan online"]);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn upgrade_in_a_cluster_takes_no_connected_user_offline_and_forgets_none() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    let settings = settings(&endpoint, "100ms", json!({"bus.url": broker.url()}));
    let (upgraded, other) = (Node::with(settings.clone()), Gateway::with(settings));
    upgraded.wait_for_metric("doorbell_report_nodes", 2);
    let _ann = upgraded.connect("ann");
    endpoint.wait_for_news(&["ann online"]);
    upgraded.replace();
    drop(other.connect("bob"));
    endpoint.wait_for_news(&["ann online", "bob online", "bob offline"]);
    drop(upgraded);
    endpoint.wait_for_news(&["ann online", "bob online", "bob offline", "ann offline"]);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn users_of_a_frozen_node_are_online_again_when_it_is_back() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    let [frozen, other] = cluster(&settings(&endpoint, "100ms", json!({"bus.url": broker.url()})));
    [&frozen, &other].iter().for_each(|node| node.wait_for_metric("doorbell_report_nodes", 2));
    let _ann = frozen.connect("ann");
    endpoint.wait_for_news(&["ann online"]);
    frozen.process.signal(Signal::STOP);
    endpoint.wait_for_news(&["ann online", "ann offline"]);
    frozen.process.signal(Signal::CONT);
    endpoint.wait_for_news(&["ann online", "ann offline", "ann online"]);
}

#[test]
fn users_who_are_there_when_reports_are_turned_on_are_online() {
    for turn_on in [|node: &Node| node.signal(Signal::HUP), |node: &Node| node.replace()] {
        let endpoint = Endpoint::start();
        let node = Node::with(endpoint.settings(json!({"reports.offline_after": "100ms"})));
        let ann = node.connect("ann");
        node.reconfigure(|config| config["reports"]["kinds"] = json!(["online", "offline"]));
        turn_on(&node);
        endpoint.wait_for_news(&["ann online"]);
        drop(ann);
        endpoint.wait_for_news(&["ann online", "ann offline"]);
    }
}

#[test]
fn users_who_came_or_went_while_reports_had_no_room_are_reported_afterwards() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(settings(&endpoint, "1ms", json!({"limits.report_bytes": 100})));
    endpoint.set_down(true);
    let ann = gateway.connect("ann");
    endpoint.wait_for_refusal();
    drop(ann);
    let _bob = gateway.connect("bob");
    drop(gateway.connect("cat"));
    gateway.wait_for_metric("doorbell_reports_dropped_total", 1);
    endpoint.set_down(false);
    endpoint.wait_for_news(&["ann online", "ann offline", "bob online", "null dropped"]);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn user_who_is_back_on_a_node_that_was_killed_and_started_is_no_news() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    let settings = settings(&endpoint, "1h", json!({"bus.url": broker.url()}));
    let [killed, other] = cluster(&settings);
    [&killed, &other].iter().for_each(|node| node.wait_for_metric("doorbell_report_nodes", 2));
    let _ann = killed.connect("ann");
    endpoint.wait_for_news(&["ann online"]);
    other.wait_for_metric("doorbell_report_bytes", 0);
    drop(killed);
    let again = Gateway::with(settings);
    let _both = ["ann", "bob"].map(|user| again.connect(user));
    endpoint.wait_for_news(&["ann online", "bob online"]);
}

#[test]
fn only_the_users_own_admitted_connections_count() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(settings(&endpoint, "100ms", json!({})));
    call(
        &gateway,
        "disconnect",
        json!({"user": "eve", "sid": "s", "revoke_until": token::now() + 600}),
    );
    assert_eq!(
        gateway.open(&token::with(json!({"sub": "eve", "sid": "s"}))).disconnect_code(),
        3500
    );
    let _admin = member(&gateway, "admin", "#ann");
    endpoint.wait_for_news(&["admin online"]);
    let (tab, sdk) = (gateway.connect("ann"), Sdk::sign_in(&gateway, "ann"));
    drop(tab);
    drop(gateway.connect("bob"));
    endpoint.wait_for_news(&["admin online", "ann online", "bob online", "bob offline"]);
    drop(sdk);
    endpoint.wait_for_news(&[
        "admin online",
        "ann online",
        "bob online",
        "bob offline",
        "ann offline",
    ]);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn user_on_several_nodes_comes_once_and_goes_once() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    let nodes: [_; 3] = cluster(&settings(&endpoint, "100ms", json!({"bus.url": broker.url()})));
    nodes.iter().for_each(|node| node.wait_for_metric("doorbell_report_nodes", 3));
    let [first, second, third] = nodes.each_ref().map(|node| node.connect("ann"));
    endpoint.wait_for_news(&["ann online"]);
    drop(first);
    drop(nodes[0].connect("bob"));
    endpoint.wait_for_news(&["ann online", "bob online", "bob offline"]);
    drop((second, third));
    endpoint.wait_for_news(&["ann online", "bob online", "bob offline", "ann offline"]);
    drop(nodes[1].connect("cat"));
    endpoint.wait_for_news(&[
        "ann online",
        "bob online",
        "bob offline",
        "ann offline",
        "cat online",
        "cat offline",
    ]);
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn users_of_a_node_that_dies_or_stops_go_offline_unless_they_move() {
    for signal in [Signal::KILL, Signal::TERM] {
        let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Nats));
        let [mut ending, staying] =
            cluster(&settings(&endpoint, "5s", json!({"bus.url": broker.url()})));
        [&ending, &staying]
            .iter()
            .for_each(|node| node.wait_for_metric("doorbell_report_nodes", 2));
        let mut clients = Vec::new();
        for (user, news) in [("ann", &["ann online"][..]), ("bob", &["ann online", "bob online"])] {
            clients.push(ending.connect(user));
            endpoint.wait_for_news(news);
        }
        // The other node must have heard that these reports are sent.
        [&ending, &staying]
            .iter()
            .for_each(|node| node.wait_for_metric("doorbell_report_bytes", 0));
        ending.process.signal(signal);
        drop(clients);
        let _ann = staying.connect("ann");
        ending.process.wait();
        endpoint.wait_for_news(&["ann online", "bob online", "bob offline"]);
    }
}

fn settings(endpoint: &Endpoint, offline_after: &str, mut more: Value) -> Value {
    more["reports.kinds"] = json!(["online", "offline"]);
    more["reports.offline_after"] = offline_after.into();
    endpoint.settings(more)
}

impl Endpoint {
    /// Waits until as many different reports have come, which must be these. One may be sent again
    /// under its id if its node ends just after sending it.
    #[track_caller]
    fn wait_for_news(&self, expected: &[&str]) {
        let mut news = wait_for(&format!("{expected:?}"), || {
            let mut ids = std::collections::BTreeSet::new();
            let firsts =
                self.taken().into_iter().filter(|report| ids.insert(report["id"].to_string()));
            let news: Vec<_> = firsts
                .map(|it| format!("{} {}", it["user"], it["kind"]).replace('"', ""))
                .collect();
            (news.len() >= expected.len()).then_some(news)
        });
        // Reports about different users are in no order.
        let mut expected = expected.to_vec();
        news.sort_by_key(|line| line[..3].to_owned());
        expected.sort_by_key(|line| &line[..3]);
        assert_eq!(news, expected);
    }
}
