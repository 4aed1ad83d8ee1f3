//! The SDKs' endpoint: its handshake, its commands in JSON, and the ways to get them wrong.

use crate::support::*;

#[test]
fn subprotocol_is_echoed_only_when_known() {
    let gateway = Gateway::start();
    for (offer, chosen) in [
        ("Sec-WebSocket-Protocol: other, centrifuge-json\r\n", Some("centrifuge-json")),
        (
            "Sec-WebSocket-Protocol: centrifuge-protobuf,centrifuge-json\r\n",
            Some("centrifuge-protobuf"),
        ),
        ("Sec-WebSocket-Protocol: other\r\n", None),
        ("Sec-WebSocket-Extensions: x-webkit-deflate-frame\r\n", None),
        ("", None),
    ] {
        let request =
            raw::get("/connection/websocket", &format!("{}{offer}", raw::UPGRADE_HEADERS));
        let response = Raw::connect(gateway.address).send(request).response();
        assert_eq!((response.status, response.header("sec-websocket-protocol")), (101, chosen));
        assert_eq!(response.header("sec-websocket-extensions"), None);
    }
}

#[test]
fn commands_in_one_message_are_answered_in_order() {
    let gateway = open_channels(json!({}));
    let mut ann = Sdk::open(&gateway);
    let commands = [
        json!({"id": 1, "connect": {"token": token::of("ann"), "name": "js", "unknown": 1}}),
        json!({"id": 2, "subscribe": {"channel": "news", "flag": 1}}),
        json!({"id": 3, "publish": {"channel": "other", "data": 1}}),
        json!({"id": 4, "unsubscribe": {"channel": "never"}}),
    ];
    ann.client.send(commands.map(|command| format!("{command}\n")).concat());
    let connect = ann.message()["connect"].take();
    assert!(connect["pong"] == true && connect["ping"] == 25 && connect["expires"] == true);
    assert!((3500..=3600).contains(&connect["ttl"].as_u64().unwrap()), "{connect}");
    assert!(connect["version"].is_string() && connect.get("subs").is_none(), "{connect}");
    assert_eq!(ann.message(), json!({"id": 2, "subscribe": {}}));
    assert_eq!(ann.message(), json!({"id": 3, "publish": {}}));
    assert_eq!(ann.message(), json!({"id": 4, "unsubscribe": {}}));
    ann.assert_hears(&gateway, "news");
}

#[test]
fn clients_publication_names_its_publisher_and_stops_at_unsubscribe() {
    let gateway = open_channels(json!({}));
    let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "info": {"name": "Ann"}}));
    let mut bob = Sdk::sign_in(&gateway, "bob");
    bob.subscribe("news");
    bob.subscribe("other");
    ann.call("publish", json!({"channel": "news", "data": {"n": 1}}));
    let info = json!({"user": "ann", "client": ann.id(), "conn_info": {"name": "Ann"}});
    assert_eq!(bob.push(), json!({"channel": "news", "pub": {"data": {"n": 1}, "info": info}}));

    bob.call("unsubscribe", json!({"channel": "news"}));
    gateway.publish("news", "unheard");
    bob.assert_hears(&gateway, "other");
}

#[test]
fn errors_leave_the_connection_open() {
    let gateway = open_channels(json!({"client.channel_limit": 2}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    ann.subscribe("news");
    for (method, request, code) in [
        ("subscribe", json!({"channel": "news"}), 105),
        ("subscribe", json!({"channel": "nope:x"}), 102),
        ("subscribe", json!({"channel": "новости"}), 107),
        ("subscribe", json!({"channel": "x".repeat(256)}), 107),
        ("publish", json!({"channel": "news"}), 107),
        ("publish", json!({"channel": "nope:x", "data": 1}), 102),
        ("history", json!({"channel": "news"}), 108),
        ("presence", json!({"channel": "news"}), 108),
        ("presence_stats", json!({"channel": "news"}), 108),
        ("rpc", json!({"method": "any"}), 108),
        ("sub_refresh", json!({"channel": "never", "token": "x"}), 103),
        ("sub_refresh", json!({"channel": "news"}), 107),
        ("subscribe", json!({"channel": "second"}), 0),
        ("subscribe", json!({"channel": "third"}), 106),
    ] {
        assert_eq!(ann.code(method, request.clone()), code, "{method} {request}");
    }
    let error = ann.send("subscribe", json!({"channel": "news"})).result("error");
    assert_eq!(error, json!({"code": 105, "message": "already subscribed"}));
    ann.assert_hears(&gateway, "news");
}

#[test]
fn features_that_are_left_out_get_the_answers_that_sdks_expect() {
    let gateway = open_channels(json!({}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let filter = json!({"key": "a", "cmp": "eq", "val": "b"});
    assert_eq!(ann.code("subscribe", json!({"channel": "news", "tf": filter})), 107);
    for (kind, code) in [(1, 103), (2, 103), (3, 103), (4, 108)] {
        assert_eq!(ann.code("subscribe", json!({"channel": "news", "type": kind})), code);
    }
    assert_eq!(ann.code("publish", json!({"channel": "news", "data": 1, "type": 1})), 103);
    let request = json!({"channel": "news", "delta": "fossil", "flag": 1 | 1 << 20});
    assert_eq!(ann.call("subscribe", request), json!({}));
    ann.assert_hears(&gateway, "news");
}

#[test]
fn commands_before_a_malformed_line_are_answered() {
    let gateway = open_channels(json!({}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    ann.client.send("{\"id\":2,\"subscribe\":{\"channel\":\"a\"}}\n{\n{\"id\":3,\"rpc\":{}}");
    assert_eq!(ann.message(), json!({"id": 2, "subscribe": {}}));
    assert_eq!(ann.close_code(), 3501);
}

#[test]
fn breach_of_the_protocol_closes_the_connection() {
    let gateway = open_channels(json!({}));
    for (message, code) in [
        ("", 3501),
        ("{", 3501),
        ("[]", 3501),
        ("{}", 3501),
        ("\n{\"id\":3,\"rpc\":{}}", 3501),
        (r#"{"id":2}"#, 3501),
        (r#"{"id":2,"ping":{}}"#, 3501),
        (r#"{"id":2,"connect":{}}"#, 3501),
        (r#"{"id":2,"subscribe":{}}"#, 3501),
        (r#"{"id":2,"refresh":{}}"#, 3501),
        (r#"{"id":2,"subscribe":{"channel":"a","delta":"other"}}"#, 3501),
        (r#"{"send":{"data":1}}"#, 3508),
    ] {
        let mut ann = Sdk::sign_in(&gateway, "ann");
        ann.client.send(message);
        assert_eq!(ann.close_code(), code, "{message}");
    }
}

#[test]
fn connect_is_refused_with_the_code_for_its_fault() {
    let gateway =
        Gateway::with(json!({"client.channel_limit": 1, "client.user_connection_limit": 1}));
    let _first = Sdk::sign_in(&gateway, "bob");
    let request = |claims| json!({"token": token::with(claims)});
    for (method, request, code) in [
        ("subscribe", json!({"channel": "news"}), 3501),
        ("connect", json!({}), 3501),
        ("connect", json!({"token": "junk"}), 3500),
        ("connect", request(json!({"sub": "ann", "channel": "news"})), 3500),
        ("connect", request(json!({"sub": "ann", "channels": ["a", "b"]})), 3505),
        ("connect", request(json!({"sub": "bob"})), 3504),
    ] {
        assert_eq!(Sdk::open(&gateway).send(method, request).close_code(), code);
    }
    for (claims, code) in [
        (json!({"sub": "ann", "exp": 1}), 109),
        (json!({"sub": "ann", "expire_at": 1}), 110),
        (json!({"sub": "ann", "channels": ["nope:x"]}), 102),
    ] {
        assert_eq!(Sdk::open(&gateway).code("connect", request(claims)), code);
    }
}

#[test]
fn silent_client_is_closed_as_stale() {
    let gateway = Gateway::with(json!({"client.stale_close_delay": "200ms"}));
    assert_eq!(Sdk::open(&gateway).close_code(), 3502);
}

#[test]
fn pings_need_a_pong_and_no_other_command_will_do() {
    let gateway =
        Gateway::with(json!({"client.ping_interval": "2s", "client.pong_timeout": "1500ms"}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    assert_eq!(ann.message(), json!({}));
    ann.client.send("{}");
    assert_eq!(ann.message(), json!({}));
    ann.call("unsubscribe", json!({"channel": "news"}));
    assert_eq!(ann.close_code(), 3012);
}

#[test]
fn single_connection_closes_the_users_others() {
    let gateway = Gateway::with(json!({
        "client.subscribe_to_user_personal_channel": {"enabled": true, "single_connection": true},
        "channel.without_namespace.presence": true,
    }));
    let (mut first, mut second) = (Sdk::sign_in(&gateway, "ann"), Sdk::sign_in(&gateway, "ann"));
    assert_eq!(second.connect["subs"], json!({"#ann": {}}));
    assert_eq!(first.close_code(), 3504);
    second.assert_hears(&gateway, "#ann");
}

#[test]
fn single_connection_keeps_one_of_two_that_come_at_once() {
    let gateway = Gateway::with(json!({
        "client.subscribe_to_user_personal_channel": {"enabled": true, "single_connection": true},
        "channel.without_namespace.presence": true,
    }));
    for user in (0..20).map(|number| format!("user{number}")) {
        let mut pair = [(); 2].map(|()| Sdk::open(&gateway));
        let request = json!({"token": token::of(&user)});
        pair.iter_mut().for_each(|sdk| _ = sdk.send("connect", request.clone()));
        // Each is greeted or closed, and then hears the event or is closed.
        let is_text = |sdk: &mut Sdk| sdk.client.socket.read().unwrap().is_text();
        let mut greeted: Vec<_> = pair.into_iter().collect();
        greeted.retain_mut(is_text);
        gateway.publish(&format!("#{user}"), 1);
        greeted.retain_mut(is_text);
        assert_eq!(greeted.len(), 1);
    }
}

fn open_channels(mut settings: Value) -> Gateway {
    settings["channel.without_namespace"] =
        json!({"allow_subscribe_for_client": true, "allow_publish_for_client": true});
    Gateway::with(settings)
}
