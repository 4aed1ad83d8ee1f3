//! What JetStream keeps, what it forgets, and what a replay costs there.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn offsets_that_come_again_after_a_purge_have_another_epoch() {
    let (broker, node) = start();
    for filter in ["doorbell.v1.history.>", ANNS_SUBJECT] {
        let empty = node.connect("ann").connect["subs"]["#ann"].clone();
        node.publish("#ann", 1);
        let seen = publish(&node, "#ann", 2);
        broker.jetstream("STREAM.PURGE.DOORBELL_V1", &json!({"filter": filter}).to_string());
        (0..9).for_each(|n| node.publish("#ann", n));
        resume(&node, "ann", &seen).expect("resync");
        resume(&node, "ann", &empty).expect("resync");
        broker.jetstream("STREAM.PURGE.DOORBELL_V1", "");
        let top = publish(&node, "#ann", 1);
        assert!(top["offset"] == 1 && top["epoch"] != seen["epoch"]);
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn offsets_that_come_again_after_a_lost_tail_have_another_epoch() {
    let (mut broker, node) = start();
    let shell = |broker: &Broker, line| {
        assert!(
            Command::new("sh")
                .args(["-c", line])
                .current_dir(broker.folder())
                .status()
                .unwrap()
                .success()
        )
    };
    let mut ann = node.connect("ann");
    node.publish("#ann", "saved");
    restart(&mut broker, &node, |broker| shell(broker, "cp -r data copy"));
    let seen = publish(&node, "#ann", "forgotten");
    while ann.event_after_resyncs()["data"] != "forgotten" {}
    restart(&mut broker, &node, |broker| shell(broker, "rm -r data && mv copy data"));

    assert_eq!(publish(&node, "#ann", "missed")["offset"], seen["offset"]);
    let fresh = super::node(&engine_at(BrokerKind::Nats, broker.address));
    resume(&fresh, "ann", &seen).expect("resync");
    assert_eq!(kept(&fresh, "#ann"), json!(["saved", "missed"]));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn stored_event_that_is_sent_to_nobody_is_told_without_a_next_one() {
    let (broker, node) = start();
    let mut ann = node.connect("ann");
    let mut config = broker.jetstream("STREAM.INFO.DOORBELL_V1", "")["config"].take();
    config["republish"]["dest"] = "elsewhere.>".into();
    broker.jetstream("STREAM.UPDATE.DOORBELL_V1", &config.to_string());
    node.publish("#ann", 1);
    assert_eq!(ann.expect("resync")["reason"], "bus");
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn event_that_is_not_kept_leaves_only_its_key_which_outlives_a_restart() {
    let (mut broker, node) = start();
    let send = |n: u32| {
        let request = json!({"channel": "#ann", "data": SECRET, "skip_history": true, "idempotency_key": n.to_string()});
        call(&node, "publish", request)
    };
    (0..20).for_each(|n| _ = send(n));
    let has_secret = |broker: &Broker| {
        Command::new("grep").args(["-rq", SECRET]).arg(broker.folder()).status().unwrap().success()
    };
    restart(&mut broker, &node, |broker| assert!(!has_secret(broker)));

    let mut ann = node.connect("ann");
    send(0);
    node.publish("#ann", [SECRET]);
    assert_eq!(ann.data(), json!([SECRET]));
    restart(&mut broker, &node, |broker| assert!(has_secret(broker), "a kept one is found"));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn expired_events_leave_the_stream_and_their_position_stays() {
    let (broker, node) = start();
    node.publish("#ann", "lasting");
    node.publish("brief:a", SECRET);
    let position = publish(&node, "brief:a", SECRET);
    eventually("one event and one mark are left", || {
        broker.jetstream("STREAM.INFO.DOORBELL_V1", "")["state"]["messages"] == 2
    });
    let mark =
        broker.jetstream("STREAM.MSG.GET.DOORBELL_V1", r#"{"seq": 4}"#)["message"]["data"].take();
    let epoch = position["epoch"].as_str().unwrap();
    assert_eq!(
        BASE64_STANDARD.decode(mark.as_str().unwrap()).unwrap(),
        format!("{epoch}:2:").as_bytes()
    );
    assert_eq!(publish(&node, "brief:a", 3), json!({"offset": 3, "epoch": epoch}));
    assert_eq!(kept(&node, "#ann"), json!(["lasting"]));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn reading_takes_two_requests_and_little_more_than_it_needs() {
    let (broker, node) = start();
    let event = |n| json!({"publish": {"channel": "long:a", "data": n}});
    node.api("batch", json!({"commands": (1..=600).map(event).collect::<Vec<_>>()}));
    let mut spy = Raw::connect(broker.address);
    spy.send("SUB $JS.API.DIRECT.GET.> 1\r\nSUB end 2\r\nPING\r\n");
    while spy.line() != "PONG" {}
    for missed in [2, 3, 9, 88, 100, 257, 600] {
        let since = json!({"offset": 600 - missed});
        let page =
            call(&node, "history", json!({"channel": "long:a", "since": since, "limit": -1}));
        assert_eq!(data_of(&page), (601 - missed..=600).collect::<Value>());
        spy.send("PUB end 0\r\n\r\n");
        let lines =
            std::iter::repeat_with(|| spy.line()).take_while(|line| !line.starts_with("MSG end"));
        let mut requests: Vec<Value> = lines.filter_map(|line| line.parse().ok()).collect();
        // The sweep for expired events reads too, at a time of its own choosing and with no subject.
        requests.retain(|request| request["next_by_subj"].is_string());
        // One that is over the first allowance of memory is made again with a larger one.
        assert!((1..=2).contains(&requests.len()), "{requests:?}");
        assert!(600 - requests[0]["seq"].as_u64().unwrap() <= 4 * missed, "{missed}: {requests:?}");
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn storm_of_replays_all_get_through() {
    let broker = store(BrokerKind::Nats);
    let mut settings = engine_at(BrokerKind::Nats, broker.address);
    settings["channel.without_namespace"] = json!({"history_size": 100, "history_ttl": "1h"});
    let node = node(&settings);
    let epoch = publish(&node, "#ann", 1)["epoch"].take();
    let event = |n| json!({"publish": {"channel": "#ann", "data": n}});
    node.api("batch", json!({"commands": (2..=100).map(event).collect::<Vec<_>>()}));
    let path = format!("/notify?token={}&since={}:0", token::of("ann"), epoch.as_str().unwrap());
    let mut waiting = 500;
    while waiting > 0 {
        let before = waiting;
        for mut client in (0..before).map(|_| node.upgrade(&path).open()).collect::<Vec<_>>() {
            // On a slow machine some are told to come back.
            if client.push()["connect"].is_object() {
                (1..=100).for_each(|n| assert_eq!(client.data(), n));
                waiting -= 1;
            }
        }
        assert!(waiting < before, "none got in");
    }
}

fn start() -> (Broker, Gateway) {
    let broker = store(BrokerKind::Nats);
    let node = node(&engine_at(BrokerKind::Nats, broker.address));
    (broker, node)
}

fn restart(broker: &mut Broker, node: &Gateway, meanwhile: impl FnOnce(&Broker)) {
    broker.stop();
    node.wait_for_metric("doorbell_bus_up", 0);
    meanwhile(broker);
    start_store(broker, BrokerKind::Nats);
    node.wait_until_ready();
}

const ANNS_SUBJECT: &str = "doorbell.v1.history.sD-mVnax1BGyzkSF5kxGBWCJ";
const SECRET: &str = "the-subject-of-a-mail";
