//! What backends write is understood, whatever their language makes of it, or refused by name.
//! It never widens access.

use crate::support::*;

#[test]
fn api_reads_names_in_any_case_and_leaves_data_alone() {
    let gateway = Gateway::start();
    let mut ann = gateway.connect("ann");
    let publish = json!({"Channel": "#ann", "Data": {"Unread": 1}, "SkipHistory": true});
    assert_eq!(gateway.api("publish", publish.clone()), json!({"result": {}}));
    gateway.api("batch", json!({"Commands": [{"Publish": publish, "Broadcast": null}]}));
    (0..2).for_each(|_| assert_eq!(ann.data(), json!({"Unread": 1})));
    gateway.api("disconnect", json!({"User": "ann", "Disconnect": {"Code": 4501, "Reason": "x"}}));
    assert_eq!(ann.disconnect_code(), 4501);
}

#[test]
fn api_reads_null_and_an_empty_list_as_an_empty_map() {
    let gateway = Gateway::start();
    let mut ann = gateway.connect("ann");
    for (tags, expected) in [(json!([]), json!(null)), (json!({"a": null}), json!({"a": ""}))] {
        let publish = json!({"channel": "#ann", "b64data": "WzEs\r\nMl0=\n", "tags": tags});
        assert_eq!(gateway.api("publish", publish), json!({"result": {}}));
        let publication = ann.expect("pub");
        assert_eq!((&publication["data"], &publication["tags"]), (&json!([1, 2]), &expected));
    }
    assert!(gateway.api("info", json!([]))["result"]["nodes"].is_array());
    let legacy = gateway.post("/api", r#"{"id":null,"method":"info","params":[ ]}"#);
    assert_contains(&legacy.text().unwrap(), "nodes");
    let subscribe = json!({"user": "ann", "channel": "news", "override": []});
    assert_eq!(gateway.api("subscribe", subscribe), json!({"result": {}}));
}

#[test]
fn api_names_the_member_that_it_cannot_read() {
    let gateway = Gateway::start();
    for (method, request, member) in [
        ("publish", json!({"channel": "a", "data": 1, "Tags": ["x"]}), "tags: invalid type"),
        ("disconnect", json!({"user": "a", "disconnect": {"code": "4501"}}), "disconnect.code: "),
        ("batch", json!({"commands": [{"history": {"channel": 7}}]}), "channel: invalid type"),
        ("info", json!([1]), "expected a JSON object"),
    ] {
        let response = gateway.post(&format!("/api/{method}"), request.to_string());
        assert_eq!(response.status(), 400, "{request}");
        assert_contains(&response.text().unwrap(), member);
    }
}

#[test]
fn token_is_read_as_libraries_write_it() {
    let gateway = Gateway::start();
    let (later, earlier) = ((token::now() + 3600).to_string(), (token::now() - 1).to_string());
    let subs = json!({"a": [], "b": null, "c": {"override": []}});
    let ann = gateway.open(&token::with(json!({"sub": "ann", "exp": later, "subs": subs})));
    assert_eq!(ann.connected().channels(), ["#ann", "a", "b", "c"]);
    let expired = token::with(json!({"sub": "ann", "exp": earlier}));
    assert_eq!(gateway.open(&expired).disconnect_code(), 3005);
    gateway.open(&(token::with(json!({"sub": "ann", "subs": []})) + "%0A")).connected();
    // Unlike a backend's names, those of claims have one spelling.
    assert_eq!(gateway.open(&token::with(json!({"Sub": "ann"}))).disconnect_code(), 3500);

    let by_id = Gateway::with(json!({"client.token.user_id_claim": "uid"}));
    assert_eq!(by_id.open(&token::with(json!({"uid": 42}))).connected().channels(), ["#42"]);
    assert_eq!(by_id.open(&token::with(json!({"uid": 1e30}))).disconnect_code(), 3500);
}

#[test]
fn claim_of_the_wrong_type_is_named() {
    for (claims, name) in [
        (json!({"sub": 42}), "sub"),
        (json!({"sub": "ann", "exp": "NaN"}), "exp"),
        (json!({"sub": "ann", "channels": "news"}), "channels"),
    ] {
        let gateway = Gateway::with(json!({"log.level": "debug"}));
        assert_eq!(gateway.open(&token::with(claims)).disconnect_code(), 3500);
        gateway.process.wait_for_log(&format!("its claim {name} has the wrong type"));
    }
}

#[test]
fn log_names_the_member_of_a_webhook_answer_and_not_its_value() {
    for (answer, cause) in [
        (json!({"user": "swordfish"}), r#"unknown member \"user\""#),
        (json!({"result": {"user": 42}}), "in the result, user cannot be decoded"),
        (json!({"result": false}), "the result cannot be decoded"),
        (json!({"result": {"user": "ann", "channels": "swordfish"}}), "channels cannot"),
        (json!({"error": {"code": "swordfish"}}), "error.code cannot be decoded"),
    ] {
        let backend = Backend::start();
        let hook = json!({"enabled": true, "endpoint": backend.url("/hook"), "timeout": "20s"});
        let gateway = Gateway::with(json!({"client.proxy.connect": hook}));
        let mut client = gateway.upgrade("/notify").open();
        backend.expect("/hook").answer(answer);
        assert_eq!(client.disconnect_code(), 3004);
        assert_contains(&gateway.process.wait_for_log("a webhook failed"), cause);
        assert!(!gateway.process.stderr().contains("swordfish"));
    }
}

#[test]
fn selector_is_honoured_or_refused() {
    let gateway = Gateway::start();
    let mut ann = gateway.open(&token::with(json!({"sub": "ann", "sid": "laptop"}))).connected();
    for (method, request, name) in [
        ("disconnect", json!({"user": "ann", "session_id": "phone"}), "session_id"),
        ("refresh", json!({"user": "ann", "sid": "phone", "expired": true}), "sid"),
        ("subscribe", json!({"user": "ann", "sid": "phone", "channel": "news"}), "sid"),
        ("batch", json!({"commands": [{"disconnect": {"user": "ann", "device": 1}}]}), "device"),
        ("batch", json!({"comands": []}), "comands"),
    ] {
        let response = gateway.post(&format!("/api/{method}"), request.to_string());
        assert_eq!(response.status(), 400, "{request}");
        assert_contains(&response.text().unwrap(), name);
    }
    for (method, request, cause) in [
        ("disconnect", json!({"user": "ann", "sid": ""}), "sid is empty"),
        ("disconnect", json!({"user": "ann", "label_filter": {"key": "a"}}), "label_filter"),
        ("disconnect", json!({"user": "ann", "sid": "phone", "revoke_until": 3600}), "in the past"),
        ("subscribe", json!({"user": "ann", "channel": "news", "expire_at": 3600}), "in the past"),
        ("subscribe", json!({"channel": "news"}), "user is missing"),
    ] {
        assert_contains(&gateway.api(method, request)["error"]["cause"].to_string(), cause);
    }
    gateway.assert_reaches("#ann", &mut ann);
}

#[test]
fn webhook_answer_that_is_not_understood_allows_nothing() {
    let backend = Backend::start();
    let gateway = Gateway::with(json!({
        "channel.proxy.subscribe": {"endpoint": backend.url("/hook"), "timeout": "20s"},
        "channel.without_namespace.subscribe_proxy_enabled": true,
    }));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    for (answer, code) in [
        (json!({"Result": null, "Error": {"Code": 403, "Message": "no"}}), 403),
        (json!({"allowed": false}), 100),
        (json!([]), 100),
        (json!({"result": {"allowed": false}}), 100),
        (json!({"result": null, "errors": ["denied"]}), 100),
        (json!({"result": {"error": {"code": 403}, "data": null, "user": null}}), 100),
    ] {
        ann.send("subscribe", json!({"channel": "news"}));
        backend.expect("/hook").answer(answer.clone());
        assert_eq!(ann.result("error")["code"], code, "{answer}");
    }
    ann.send("subscribe", json!({"channel": "news"}));
    backend.expect("/hook").answer(json!({"Result": {"Data": 2, "Extra": 1}, "Trace": "a"}));
    assert_eq!(ann.result("subscribe"), json!({"data": 2}));
    ann.send("subscribe", json!({"channel": "weather"}));
    backend.expect("/hook").answer(json!({"result": []}));
    assert_eq!(ann.result("subscribe"), json!({}));
    ann.send("subscribe", json!({"channel": "sport"}));
    backend.expect("/hook").answer(json!({"Disconnect": {"Code": 4501, "Reason": "no"}}));
    assert_eq!(ann.close_code(), 4501);
}
