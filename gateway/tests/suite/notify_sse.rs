//! `/notify` as server-sent events.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

#[test]
fn stream_has_events_heartbeats_and_a_farewell() {
    let gateway =
        Gateway::with(json!({"client.ping_interval": "200ms", "client.pong_timeout": "100ms"}));
    let mut ann = listen(&gateway, &token::of("ann"), "");
    assert_eq!(ann.header("x-accel-buffering"), Some("no"));
    ann.expect("/connect");
    (0..3).for_each(|_| assert_eq!(ann.message(), json!({}), "no answer is expected"));
    gateway.publish("#ann", 1);
    assert_eq!(ann.expect(""), json!({"channel": "#ann", "pub": {"data": 1}}));
    gateway.api("disconnect", json!({"user": "ann"}));
    assert_eq!(ann.expect("/disconnect/code"), 3503);
    ann.expect_end();

    for token in ["", "forged"] {
        assert_eq!(listen(&gateway, token, "").expect("/disconnect/code"), 3500);
    }
    gateway.wait_for_metric("doorbell_connections", 0);
}

#[test]
fn offer_of_another_upgrade_is_ignored() {
    let gateway = Gateway::start();
    let request = http().get(gateway.url("/notify")).bearer_auth(token::of("ann"));
    let request = request.header("Connection", "Upgrade, HTTP2-Settings").header("Upgrade", "h2c");
    Events::open(request.header("Accept", "text/event-stream")).expect("/connect");
}

#[test]
fn last_id_may_be_in_the_query_and_the_header_is_newer() {
    let (gateway, token) = (Gateway::with(history()), token::of("ann"));
    let mut live = listen(&gateway, &token, "");
    live.expect("/connect");
    let token_and_id = format!("{token}&lastEventId={}", live.last_id);
    (0..2).for_each(|n| gateway.publish("#ann", n));
    live.expect("/pub");
    for (header, first) in [("", 0), (live.last_id.as_str(), 1)] {
        let mut resumed = listen(&gateway, &token_and_id, header);
        resumed.expect("/connect");
        assert_eq!(resumed.expect("/pub/data"), first);
    }
}

#[test]
fn every_id_resumes_all_channels_from_just_after_its_event() {
    let gateway = Gateway::with(history());
    let token = token::with(json!({"sub": "ann", "channels": ["news"]}));
    let mut live = listen(&gateway, &token, "");
    live.expect("/connect");
    let start = live.last_id.clone();
    (0..4).for_each(|n| gateway.publish(["#ann", "news"][n % 2], n));

    let mut replay = listen(&gateway, &token, &start);
    replay.expect("/connect");
    for mut stream in [live, replay] {
        let mut seen = Vec::new();
        loop {
            let mut resumed = listen(&gateway, &token, &stream.last_id);
            resumed.expect("/connect");
            let missed = (seen.len()..4).map(|_| resumed.expect("/pub/data"));
            let mut all: Vec<_> = seen.iter().cloned().chain(missed).collect();
            all.sort_by_key(Value::as_u64);
            assert_eq!(all, [0, 1, 2, 3], "after {seen:?}");
            if seen.len() == 4 {
                break;
            }
            seen.push(stream.expect("/pub/data"));
        }
    }
}

#[test]
fn id_that_cannot_be_resumed_from_gets_a_resync() {
    let gateway = Gateway::with(history());
    let token = token::of("ann");
    let mut first = listen(&gateway, &token, "");
    first.expect("/connect");
    (0..101).for_each(|n| gateway.publish("#ann", n));
    for id in [first.last_id.as_str(), "nonsense"] {
        let mut ann = listen(&gateway, &token, id);
        ann.expect("/connect");
        assert_eq!(ann.expect("/resync/reason"), "history");
        gateway.publish("#ann", "next");
        assert_eq!(ann.expect("/pub/data"), "next");
    }
}

#[test]
fn no_text_becomes_a_line_of_the_stream() {
    let gateway = Gateway::with(history());
    let text = "\n\nid: 1\revent: x\r\ndata: {}\n\n";
    let user = format!("ann{text}");
    let channel = format!("#{user}");
    let mut ann = listen(&gateway, &token::of(&user), "");
    ann.expect("/connect");
    let start = ann.last_id.clone();

    let spaced = format!("[\n\n1,\r\r{}\r\n]", json!(text));
    gateway.post("/api/publish", format!(r#"{{"channel":{},"data":{spaced}}}"#, json!(channel)));
    let encoded = BASE64_STANDARD.encode(&spaced);
    gateway.api("publish", json!({"channel": channel, "b64data": encoded, "tags": {text: text}}));
    let mut replay = listen(&gateway, &token::of(&user), &start);
    replay.expect("/connect");
    gateway.api("disconnect", json!({"user": user, "disconnect": {"code": 4000, "reason": text}}));
    for mut stream in [ann, replay] {
        (0..2).for_each(|_| assert_eq!(stream.expect("/pub/data"), json!([1, text])));
        assert_eq!(stream.expect("/disconnect/reason"), text);
    }
}

pub fn history() -> Value {
    json!({
        "channel.without_namespace.history_size": 100,
        "channel.without_namespace.history_ttl": "1h",
    })
}

fn listen(gateway: &Gateway, token: &str, last_id: &str) -> Events {
    let request = http().get(gateway.url(&format!("/notify?token={token}")));
    Events::open(request.header("Accept", "text/event-stream").header("Last-Event-ID", last_id))
}
