//! Publishing by HTTP: the methods, the key, and what is refused.

use crate::support::*;

#[test]
fn publish_succeeds_whether_or_not_anyone_listens() {
    let gateway = Gateway::start();
    let request = json!({"channel": "#ann", "data": "early"});
    assert_eq!(gateway.api("publish", request), json!({"result": {}}));
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));
}

#[test]
fn tags_and_base64_data_reach_the_subscriber() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    gateway.api(
        "publish",
        json!({"channel": "#ann", "data": 0, "b64data": "WzFd", "tags": {"a": "b"}}),
    );
    assert_eq!(client.expect("pub"), json!({"data": [1], "tags": {"a": "b"}}));
}

#[test]
fn broadcast_answers_for_each_channel_in_order() {
    let gateway = Gateway::start();
    let (mut ann, mut bob) = (gateway.connect("ann"), gateway.connect("bob"));
    let reply =
        gateway.api("broadcast", json!({"channels": ["#ann", "nope:x", "#bob"], "data": 1}));
    let responses = &reply["result"]["responses"];
    assert_eq!([&responses[0], &responses[2]], [&json!({"result": {}}); 2]);
    assert_error(&responses[1], 102, "unknown channel");
    assert_eq!(ann.push(), json!({"channel": "#ann", "pub": {"data": 1}}));
    assert_eq!(bob.push(), json!({"channel": "#bob", "pub": {"data": 1}}));
}

#[test]
fn batch_keeps_order_and_carries_on_after_errors() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    let commands = json!([
        {"publish": {"channel": "#ann", "data": 1}},
        {"publish": {"channel": "nope:x", "data": 0}},
        {"no_such_method": {}},
        {"broadcast": {"channels": ["#ann"], "data": 2}},
    ]);
    let replies = &gateway.api("batch", json!({"commands": commands}))["replies"];
    assert_eq!(replies[0], json!({"publish": {}}));
    assert_error(&replies[1], 102, "unknown channel");
    assert_error(&replies[2], 104, "not found");
    assert_eq!(replies[3], json!({"broadcast": {"responses": [{"result": {}}]}}));
    assert_eq!([client.data(), client.data()], [1, 2]);
}

#[test]
fn key_is_taken_from_a_header_or_the_query() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    let wrong = &API_KEY[..API_KEY.len() - 1];
    for (key, status) in [("", 401), (wrong, 401), (API_KEY, 200)] {
        let post = |path: &str| http().post(gateway.url(path));
        for request in [
            post("/api/publish").header("X-API-Key", key),
            post("/api/publish").header("Authorization", format!("ApiKey {key}")),
            post(&format!("/api/publish?api_key={key}")),
        ] {
            let response = request.json(&json!({"channel": "#ann", "data": key})).send().unwrap();
            assert_eq!(response.status(), status, "{key:?}");
        }
    }
    assert_eq!(client.data(), API_KEY);
}

#[test]
fn api_is_closed_when_no_key_is_configured() {
    let gateway = Gateway::with(json!({"http_api.key": null}));
    let request = || http().post(gateway.url("/api/publish")).body(r#"{"channel":"a","data":1}"#);
    assert_eq!(request().send().unwrap().status(), 401);
    assert_eq!(request().header("X-API-Key", "").send().unwrap().status(), 401);
}

#[test]
fn wrong_method_and_path_are_told_apart() {
    let gateway = Gateway::start();
    let get = http().get(gateway.url("/api/publish")).header("X-API-Key", API_KEY);
    assert_eq!(get.send().unwrap().status(), 405);
    assert_eq!(gateway.post("/api/no_such_method", "{}").status(), 404);
}

#[test]
fn bad_request_is_error_107_with_its_cause() {
    let gateway = Gateway::with(json!({"limits.payload_size": 1000}));
    let mut client = gateway.connect("ann");
    for (method, request, cause) in [
        ("publish", json!({"data": 1}), "channel"),
        ("publish", json!({"channel": "#ann"}), "data"),
        ("publish", json!({"channel": "#ann", "b64data": "!"}), "64"),
        ("publish", json!({"channel": "#ann", "b64data": "/w=="}), "JSON"),
        ("publish", json!({"channel": "#ann", "data": "x".repeat(999)}), "payload"),
        ("broadcast", json!({"channels": [], "data": 1}), "channel"),
    ] {
        let reply = gateway.api(method, request);
        assert_error(&reply, 107, "bad request");
        assert_contains(reply["error"]["cause"].as_str().unwrap(), cause);
    }
    let largest = "x".repeat(998);
    gateway.publish("#ann", largest.as_str());
    assert_eq!(client.data(), largest);
}

#[test]
fn undecodable_body_is_400_and_costs_subscribers_nothing() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    let unclosed = format!(r##"{{"channel":"#ann","data":{}}}"##, "[".repeat(100_000));
    for body in [
        &b""[..],
        b"hello",
        br##"{"channel":"#ann","data":{"a":}}"##,
        br#"{"channel":7,"data":1}"#,
        b"{\"channel\":\"#ann\",\"data\":\"\xFF\"}",
        unclosed.as_bytes(),
    ] {
        let response = gateway.post("/api/publish", body);
        assert_eq!(response.status(), 400, "{:.60}", String::from_utf8_lossy(body));
        assert_ne!(response.text().unwrap(), "");
    }
    gateway.assert_reaches("#ann", &mut client);
}

#[track_caller]
fn assert_error(reply: &Value, code: u32, message: &str) {
    let error = &reply["error"];
    assert_eq!((&error["code"], &error["message"]), (&json!(code), &json!(message)), "{reply}");
}
