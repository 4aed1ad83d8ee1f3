//! Publishing through a broker that is up.

use crate::support::*;

crate::on_both_brokers!(
    event_on_the_bus_reaches_every_node,
    api_call_on_one_node_reaches_every_node_once_and_in_order,
    message_may_be_a_broadcast_or_several_lines,
    bad_message_is_counted_and_its_channel_is_told,
    publishers_commands_and_events_keep_their_order,
    channel_names_never_touch_the_bus_protocol,
    only_the_configured_subject_is_heard,
);

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn buses_on_different_redis_databases_do_not_hear_each_other() {
    let broker = Broker::running(BrokerKind::Redis);
    let nodes =
        [0, 1].map(|db| Gateway::with(json!({"bus.url": format!("{}/{db}", broker.url())})));
    nodes.iter().for_each(Gateway::wait_until_ready);
    let mut tabs = nodes.each_ref().map(|node| node.connect("ann"));
    for (db, subject) in ["doorbell.publish", "doorbell.publish@1"].into_iter().enumerate() {
        nodes[db].publish("#ann", db);
        broker.send(subject, json!({"channel": "#ann", "data": subject}).to_string());
        assert_eq!([tabs[db].data(), tabs[db].data()], [json!(db), json!(subject)]);
    }
    nodes[0].assert_reaches("#ann", &mut tabs[0]);
    nodes[1].process.wait_for_log("must publish to doorbell.publish@1");
}

fn event_on_the_bus_reaches_every_node(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let nodes = [broker.gateway(), broker.gateway()];
    let tabs = nodes.each_ref().map(|node| node.connect("ann"));
    broker.publish("#bob", "unheard");
    broker.send("doorbell.publish", r##"{"channel":"#ann","data":{"unread":3.0}}"##);
    for mut tab in tabs {
        assert_eq!(tab.text(), r##"{"channel":"#ann","pub":{"data":{"unread":3.0}}}"##);
    }
}

fn api_call_on_one_node_reaches_every_node_once_and_in_order(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let nodes = [broker.gateway(), broker.gateway()];
    let tabs = nodes.each_ref().map(|node| node.connect("ann"));

    let publish = |n| json!({"publish": {"channel": "#ann", "data": n}});
    assert_eq!(
        nodes[0].api("publish", json!({"channel": "#ann", "data": 0})),
        json!({"result": {}})
    );
    nodes[0].api("broadcast", json!({"channels": ["#bob", "#ann"], "data": 1}));
    nodes[0].api("batch", json!({"commands": (2..200).map(publish).collect::<Vec<_>>()}));
    // A payload's own line breaks must not be taken for the ones that separate requests.
    nodes[0].post("/api/publish", "{\"channel\":\"#ann\",\"data\":[\n200\n]}");

    for mut tab in tabs {
        (0..200).for_each(|n| assert_eq!(tab.data(), n));
        assert_eq!(tab.data(), json!([200]));
    }
}

fn message_may_be_a_broadcast_or_several_lines(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let gateway = broker.gateway();
    let (mut ann, mut bob) = (gateway.connect("ann"), gateway.connect("bob"));
    let to_ann = |n: u32| json!({"channel": "#ann", "data": n});
    let to_both = json!({"channels": ["#ann", "#bob"], "data": 2});
    broker.send("doorbell.publish", format!("{}\n{to_both}\r\n{}\n", to_ann(1), to_ann(3)));
    broker.send("doorbell.publish", format!("{:#}", to_ann(4)));
    (1..=4).for_each(|n| assert_eq!(ann.data(), n));
    assert_eq!(bob.data(), 2);
}

/// The two go by different subjects, and here in one write.
fn publishers_commands_and_events_keep_their_order(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let gateway = broker.gateway();
    let mut ann = gateway.connect("ann");
    let command = |method| json!({"method": method, "payload": {"user": "ann", "channel": "a"}});
    let round = [
        ("doorbell.publish.control", command("subscribe")),
        ("doorbell.publish", json!({"channel": "a", "data": "heard"})),
        ("doorbell.publish.control", command("unsubscribe")),
        ("doorbell.publish", json!({"channel": "a", "data": "unheard"})),
    ];
    let encode = |(subject, body): (&str, Value)| match (kind, body.to_string()) {
        (BrokerKind::Nats, body) => format!("PUB {subject} {}\r\n{body}\r\n", body.len()),
        (BrokerKind::Redis, body) => format!("PUBLISH {subject} '{body}'\r\n"),
    };
    let mut link = Raw::connect(broker.address);
    link.send(round.map(encode).concat().repeat(50));
    for _ in 0..50 {
        ann.expect("subscribe");
        assert_eq!(ann.data(), "heard");
        ann.expect("unsubscribe");
    }
    gateway.assert_reaches("#ann", &mut ann);
}

fn bad_message_is_counted_and_its_channel_is_told(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let gateway = broker.gateway();
    let [mut ann, mut bob, mut cat] = ["ann", "bob", "cat"].map(|user| gateway.connect(user));
    let messages = [
        &b"hello"[..],
        br##"{"channel":"#ann"}"##,
        br##"{"channels":["#cat"],"data":1,"tags":7}"##,
        br#"{"data":1}"#,
        br#"{"channel":"nope:x","data":1}"#,
        br##"{"channel":"#ann","data":{"a":}}"##,
        b"{\"channel\":\"#ann\",\"data\":\"\xFF\"}",
    ];
    messages.iter().for_each(|message| broker.send("doorbell.publish", message));
    gateway.wait_for_metric("doorbell_bus_invalid_total", messages.len() as u32);
    gateway.assert_reaches("#bob", &mut bob);
    for (channel, client) in [("#ann", &mut ann), ("#cat", &mut cat)] {
        client.expect("resync");
        gateway.assert_reaches(channel, client);
    }
}

fn channel_names_never_touch_the_bus_protocol(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let (sender, receiver) = (broker.gateway(), broker.gateway());
    let users = ["a", "a b", "a..b", "user.*", "user.x", ">", "*", "a\r\nPING", "ann@example.com"];
    let mut clients = users.map(|user| receiver.connect(user));
    // The second round shows that nobody heard another's event in the first.
    for _ in 0..2 {
        for (user, client) in users.iter().zip(&mut clients) {
            sender.assert_reaches(&format!("#{user}"), client);
        }
    }
    for node in [sender, receiver] {
        assert_eq!(node.metric("doorbell_bus_up"), 1.0);
        assert_eq!(node.metric("doorbell_bus_gaps_total"), 0.0);
    }
}

fn only_the_configured_subject_is_heard(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let gateway = Gateway::with(json!({"bus.url": broker.url(), "bus.subject": "mail.events"}));
    gateway.wait_until_ready();
    let mut client = gateway.connect("ann");
    broker.publish("#ann", "unheard");
    broker.send("mail.events", r##"{"channel":"#ann","data":"heard"}"##);
    assert_eq!(client.data(), "heard");
}
