//! `/notify/poll`.

use std::thread;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::blocking::Response;

use crate::notify_sse::history;
use crate::support::*;

#[test]
fn nothing_is_lost_or_repeated_between_polls() {
    let gateway = Gateway::with(history());
    let mut cursor = start(&gateway);
    let mut received = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|n| gateway.publish("#ann", n)));
        while received.len() < 100 {
            let messages = poll(&gateway, &mut cursor);
            received.extend(messages.iter().map(|message| message["pub"]["data"].clone()));
        }
    });
    assert_eq!(received, Vec::from_iter(0..100));
}

#[test]
fn binary_payload_reaches_waiting_and_later_polls_in_base64() {
    let mut settings = history();
    settings["channel.without_namespace.publication_data_format"] = "binary".into();
    let gateway = Gateway::with(settings);
    let cursor = start(&gateway);
    gateway.wait_for_metric("doorbell_connections", 0);
    let expected = [json!({"channel": "#ann", "pub": {"b64data": "/wAK", "offset": 1}})];
    let check = || assert_eq!(poll(&gateway, &mut cursor.clone()), expected);
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(check)));
        gateway.wait_for_metric("doorbell_connections", 3);
        gateway.api("publish", json!({"channel": "#ann", "b64data": "/wAK"}));
    });
    check();
}

#[test]
fn quiet_poll_ends_at_the_heartbeat_with_the_same_cursor() {
    let mut settings = history();
    settings["client.ping_interval"] = "200ms".into();
    settings["client.pong_timeout"] = "100ms".into();
    let gateway = Gateway::with(settings);
    let before = start(&gateway);
    let mut after = before.clone();
    let messages = poll(&gateway, &mut after);
    assert!(messages.iter().all(|message| *message == json!({})), "{messages:?}");
    assert_eq!(after, before);
}

#[test]
fn poll_without_history_or_with_a_bad_cursor_is_400() {
    let mut settings = history();
    settings["channel.namespaces"] = json!([{"name": "bare"}]);
    let (without, with) = (Gateway::start(), Gateway::with(settings));
    let (ann, bare) = (token::of("ann"), token::with(json!({"sub": "a", "channels": ["bare:a"]})));
    for (response, cause) in [
        (request(&without, &ann, ""), "history_size"),
        (request(&with, &bare, ""), "history_size"),
        (request(&with, &ann, "1.AAAA"), "cursor"),
    ] {
        assert_eq!(response.status(), 400);
        assert_contains(&response.text().unwrap(), cause);
    }
}

/// Pages hold their cursors across an upgrade of the gateway.
#[test]
fn cursor_of_version_1_still_opens() {
    /// `#ann`, in epoch `0badcafe`, at offset 7.
    const SAMPLE: &str = "1.8vB0Dv2laBALrcr-AAAAAAAAAAc";
    let gateway = Gateway::with(history());
    let resync = json!({"resync": {"reason": "history"}});
    assert_eq!(poll(&gateway, &mut SAMPLE.into()), [resync], "a known channel gets no connect");

    (1..=8).for_each(|n| gateway.publish("#ann", n));
    let stream = gateway.api("history", json!({"channel": "#ann"}));
    let epoch = u32::from_str_radix(stream["result"]["epoch"].as_str().unwrap(), 16).unwrap();
    let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(&SAMPLE[2..]).unwrap();
    bytes[8..12].copy_from_slice(&epoch.to_be_bytes());
    let messages = poll(&gateway, &mut format!("1.{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)));
    assert_eq!(messages, [json!({"channel": "#ann", "pub": {"data": 8, "offset": 8}})]);
}

/// Makes a first poll, and returns its cursor.
fn start(gateway: &Gateway) -> String {
    let mut cursor = String::new();
    let messages = poll(gateway, &mut cursor);
    assert!(messages[0]["connect"].is_object(), "{messages:?}");
    cursor
}

fn poll(gateway: &Gateway, cursor: &mut String) -> Vec<Value> {
    let answer: Value = request(gateway, &token::of("ann"), cursor).json().unwrap();
    *cursor = answer["cursor"].as_str().unwrap().to_owned();
    answer["messages"].as_array().unwrap().clone()
}

fn request(gateway: &Gateway, token: &str, cursor: &str) -> Response {
    let url = gateway.url(&format!("/notify/poll?cursor={cursor}"));
    http().get(url).bearer_auth(token).send().unwrap()
}
