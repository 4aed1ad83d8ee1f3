//! History, and getting back what was missed while away.

use std::ops::RangeInclusive;

use crate::support::*;

#[test]
fn history_is_read_in_either_direction_from_any_position() {
    let gateway = gateway(json!({"client.history_max_publication_limit": 4}));
    let epoch = publish(&gateway, "news", 1..=7);
    let mut ann = Sdk::sign_in(&gateway, "ann");
    for (limit, since, reverse, expected) in [
        (0, None, false, &[][..]),
        (-1, None, false, &[3, 4, 5, 6]),
        (2, None, true, &[7, 6]),
        (9, Some(5), false, &[6, 7]),
        (2, Some(1), false, &[3, 4]),
        (9, Some(5), true, &[4, 3]),
        (9, Some(3), true, &[]),
        (9, Some(9), true, &[]),
    ] {
        let since = since.map(|offset| json!({"offset": offset, "epoch": epoch}));
        let request =
            json!({"channel": "news", "limit": limit, "since": since, "reverse": reverse});
        let expected = json!({"publications": events(expected), "epoch": epoch, "offset": 7});
        assert_eq!(ann.call("history", request.clone()), expected, "{request}");
    }
    assert_eq!(ann.code("history", json!({"channel": "news", "since": {"epoch": "other"}})), 112);
    assert_eq!(ann.code("history", json!({"channel": "news", "since": {}, "reverse": true})), 107);
}

#[test]
fn stream_is_recovered_whole_or_not_at_all() {
    for (limit, offset, given_epoch, replay) in [
        (9, 7, None, Some(&[][..])),
        (9, 4, None, Some(&[5, 6, 7])),
        (9, 2, Some(""), Some(&[3, 4, 5, 6, 7])),
        (9, 7, Some("other"), None),
        (9, 1, None, None),
        (9, 8, None, None),
        (2, 5, None, Some(&[6, 7])),
        (2, 4, None, None),
    ] {
        let gateway = gateway(json!({"client.recovery_max_publication_limit": limit}));
        let epoch = publish(&gateway, "news", 1..=7);
        let mut request = resume("news", given_epoch.unwrap_or(&epoch), offset);
        let mut expected = json!({
            "recoverable": true, "positioned": true, "was_recovering": true, "epoch": epoch,
            "offset": 7,
        });
        if let Some(replay) = replay {
            (expected["recovered"], expected["offset"]) = (json!(true), json!(offset));
            if !replay.is_empty() {
                expected["publications"] = events(replay);
            }
        }
        let (mut ann, mut strict) = (Sdk::sign_in(&gateway, "ann"), Sdk::sign_in(&gateway, "bob"));
        assert_eq!(ann.call("subscribe", request.clone()), expected, "{request}");
        request["flag"] = 2.into();
        assert_eq!(strict.code("subscribe", request), if replay.is_some() { 0 } else { 112 });
        publish(&gateway, "news", 8..=8);
        assert_eq!(ann.push()["pub"], json!({"data": 8, "offset": 8}));
    }
}

#[test]
fn empty_channel_has_an_epoch_and_a_removed_history_keeps_its_position() {
    let gateway = gateway(json!({}));
    let first = Sdk::sign_in(&gateway, "ann").subscribe("news");
    let epoch = publish(&gateway, "news", 1..=2);
    assert_eq!(first, json!({"recoverable": true, "positioned": true, "epoch": epoch}));
    assert!(recovers(&gateway, "news", &epoch, 0));
    assert_eq!(gateway.api("history_remove", json!({"channel": "news"})), json!({"result": {}}));
    assert!(!recovers(&gateway, "news", &epoch, 1));
    assert!(recovers(&gateway, "news", &epoch, 2));
}

#[test]
fn expired_events_and_a_replay_too_large_to_send_are_not_recovered() {
    let short_lived = gateway(json!({"channel.without_namespace.history_ttl": "1s"}));
    let epoch = publish(&short_lived, "news", 1..=2);
    eventually("the events expire", || !recovers(&short_lived, "news", &epoch, 1));
    assert!(recovers(&short_lived, "news", &epoch, 2));

    let narrow = gateway(json!({"client.queue_max_size": 10_000}));
    let epoch = publish(&narrow, "news", 1..=1);
    (0..2).for_each(|_| narrow.publish("news", "x".repeat(3000)));
    assert!(recovers(&narrow, "news", &epoch, 2) && !recovers(&narrow, "news", &epoch, 1));
}

#[test]
fn client_may_ask_for_recovery_only_where_that_is_allowed() {
    let namespace = |name, allowed| {
        json!({
            "name": name, "history_size": 5, "history_ttl": "1h", "allow_recovery": allowed,
            "allow_subscribe_for_client": true,
        })
    };
    let gateway =
        gateway(json!({"channel.namespaces": [namespace("yes", true), namespace("no", false)]}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let wish = |channel| json!({"channel": channel, "recoverable": true, "recover": true});
    assert_eq!(ann.call("subscribe", wish("yes:a"))["recovered"], true);
    assert_eq!(ann.call("subscribe", wish("no:a")), json!({"was_recovering": true}));
    assert_eq!(ann.subscribe("yes:b"), json!({}));
}

#[test]
fn cache_mode_recovers_only_the_newest() {
    let gateway = gateway(json!({
        "channel.without_namespace.force_recovery_mode": "cache",
        "channel.without_namespace.auto_cache_recover": true,
    }));
    let epoch = publish(&gateway, "news", 1..=3);
    let outcome = |request| {
        let result = Sdk::sign_in(&gateway, "ann").call("subscribe", request);
        (result["recovered"] == true, result["publications"].clone())
    };
    assert_eq!(outcome(resume("news", &epoch, 3)), (true, Value::Null));
    assert_eq!(outcome(resume("news", &epoch, 1)), (true, events(&[3])));
    assert_eq!(outcome(resume("news", "other", 3)), (true, events(&[3])));
    assert_eq!(outcome(json!({"channel": "news"})), (true, events(&[3])));
    gateway.api("history_remove", json!({"channel": "news"}));
    assert_eq!(outcome(resume("news", &epoch, 3)), (true, Value::Null));
    assert_eq!(outcome(resume("news", &epoch, 1)), (false, Value::Null));
}

#[test]
fn server_side_subscription_is_recovered_in_the_connect_result() {
    let gateway = gateway(json!({}));
    let epoch = publish(&gateway, "$news", 1..=3);
    let token = token::with(json!({"sub": "ann", "channels": ["$news"]}));
    let request = json!({"token": token, "subs": {"$news": resume("", &epoch, 1)}});
    let result = Sdk::open(&gateway).call("connect", request);
    assert_eq!(result["subs"]["$news"]["publications"], events(&[2, 3]));
}

#[test]
fn notify_replays_what_was_missed_or_says_that_it_cannot() {
    let gateway = gateway(json!({"channel.without_namespace.force_recovery": false}));
    let epoch = gateway.connect("ann").connect["subs"]["#ann"]["epoch"].take();
    assert_eq!(epoch, publish(&gateway, "#ann", 1..=8));
    let epoch = epoch.as_str().unwrap();
    let upgrade =
        |since: &str| gateway.upgrade(&format!("/notify?token={}&since={since}", token::of("ann")));

    let mut missed_three = upgrade(&format!("{epoch}:5")).open().connected();
    let mut missed_seven = upgrade(&format!("{epoch}:1")).open().connected();
    let mut lost_history = upgrade("other:8").open().connected();
    publish(&gateway, "#ann", 9..=9);
    (6..=9).for_each(|n| assert_eq!(missed_three.expect("pub"), json!({"data": n, "offset": n})));
    for client in [&mut missed_seven, &mut lost_history] {
        assert_eq!(client.expect("resync"), json!({"reason": "history"}));
        assert_eq!(client.data(), 9);
    }
    assert_eq!(upgrade("junk").status(), 400);
}

#[test]
fn notify_without_history_answers_since_with_a_resync() {
    let gateway = Gateway::start();
    let target = format!("/notify?token={}&since=any:1", token::of("ann"));
    assert_eq!(gateway.upgrade(&target).open().connected().expect("resync")["reason"], "history");
}

#[test]
fn notify_resumes_any_granted_channel_through_cf_connect() {
    let gateway = gateway(json!({}));
    let [news, other] = ["news", "other"].map(|channel| publish(&gateway, channel, 1..=2));
    let subs = json!({"news": resume("", &news, 1), "other": resume("", &other, 1)});
    let mut client =
        gateway.upgrade(&with_connect_request("/notify", json!({"subs": subs}))).open();
    client.send_token(&token::with(json!({"sub": "ann", "channels": ["news"]})));
    let mut client = client.connected();
    assert_eq!(client.channels(), ["#ann", "news"]);
    assert_eq!(client.push(), json!({"channel": "news", "pub": {"data": 2, "offset": 2}}));
}

#[test]
fn history_over_its_budget_forgets_quiet_channels_and_their_clients_are_told() {
    const BUDGET: u32 = 200_000;
    let gateway = gateway(json!({"limits.history_bytes": BUDGET}));
    let epoch = publish(&gateway, "news", 1..=2);
    let channels: Vec<_> = (0..3000).map(|n| format!("filler-{n}")).collect();
    gateway.api("broadcast", json!({"channels": channels, "data": "x".repeat(1000)}));
    assert!((2800.0..=3001.0).contains(&gateway.metric("doorbell_history_evictions_total")));
    eventually("the gauge shows a full budget, and no more", || {
        (BUDGET / 2..=BUDGET).contains(&(gateway.metric("doorbell_history_bytes") as u32))
    });
    assert!(!recovers(&gateway, "news", &epoch, 0) && !recovers(&gateway, "news", &epoch, 2));
}

/// Keeps five events of each channel, which any user may read and recover.
fn gateway(mut settings: Value) -> Gateway {
    for (key, value) in [
        ("history_size", json!(5)),
        ("history_ttl", json!("1h")),
        ("force_recovery", json!(true)),
        ("allow_subscribe_for_client", json!(true)),
        ("allow_history_for_client", json!(true)),
    ] {
        let key = format!("channel.without_namespace.{key}");
        settings.as_object_mut().unwrap().entry(key).or_insert(value);
    }
    Gateway::with(settings)
}

/// Publishes events whose data is their offset, and returns the epoch.
fn publish(gateway: &Gateway, channel: &str, offsets: RangeInclusive<u64>) -> String {
    let mut epoch = String::new();
    for offset in offsets {
        let reply = gateway.api("publish", json!({"channel": channel, "data": offset}));
        assert_eq!(reply["result"]["offset"], offset);
        epoch = reply["result"]["epoch"].as_str().unwrap().into();
    }
    epoch
}

fn events(offsets: &[u64]) -> Value {
    offsets.iter().map(|offset| json!({"data": offset, "offset": offset})).collect()
}

fn resume(channel: &str, epoch: &str, offset: u64) -> Value {
    json!({"channel": channel, "recover": true, "epoch": epoch, "offset": offset})
}

fn recovers(gateway: &Gateway, channel: &str, epoch: &str, offset: u64) -> bool {
    Sdk::sign_in(gateway, "ann").call("subscribe", resume(channel, epoch, offset))["recovered"]
        == true
}
