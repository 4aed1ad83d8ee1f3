//! `/connection/uni_websocket`: one connect request, and then only pushes.

use crate::support::*;

const PATH: &str = "/connection/uni_websocket";

#[test]
fn endpoint_is_off_by_default() {
    assert_eq!(Gateway::start().upgrade(PATH).status(), 404);
}

#[test]
fn request_comes_in_the_url_or_the_first_message_and_later_ones_are_discarded() {
    let gateway = Gateway::with(json!({
        "uni_websocket.enabled": true,
        "channel.without_namespace.allow_subscribe_for_client": true,
    }));
    let request = json!({"token": token::of("ann"), "subs": {"news": {}, "$x": {}, "#bob": {}}});
    let by_url = gateway.upgrade(&with_connect_request(PATH, request.clone())).open();
    let mut by_message = gateway.upgrade(PATH).open();
    by_message.send(request.to_string());
    let mut clients = [by_url, by_message].map(Client::connected);
    clients.iter_mut().for_each(|client| client.send("junk"));
    gateway.publish("news", 1);
    for mut client in clients {
        assert_eq!(client.channels(), ["news"]);
        assert!(client.connect["session"].is_string() && client.connect.get("pong").is_none());
        assert_ne!(client.connect["session"], client.connect["client"]);
        assert_eq!(client.push(), json!({"channel": "news", "pub": {"data": 1}}));
    }
}

#[test]
fn errors_become_disconnects() {
    let transforms = json!([{"code": 110, "to": {"code": 4500, "reason": "too late"}}]);
    let gateway = Gateway::with(json!({
        "uni_websocket.enabled": true,
        "client.connect_code_to_unidirectional_disconnect": {"enabled": true, "transforms": transforms},
    }));
    let request = |claims| json!({"token": token::with(claims)});
    for (message, code) in [
        (json!([]), 3501),
        (json!({"token": "junk"}), 3500),
        (request(json!({"sub": "ann", "exp": 1})), 3005),
        (request(json!({"sub": "ann", "channels": ["nope:x"]})), 3004),
        (request(json!({"sub": "ann", "expire_at": 1})), 4500),
    ] {
        let mut client = gateway.upgrade(PATH).open();
        client.send(message.to_string());
        assert_eq!(client.disconnect_code(), code, "{message}");
    }
    assert_eq!(gateway.upgrade(&format!("{PATH}?cf_connect=junk")).status(), 400);
}
