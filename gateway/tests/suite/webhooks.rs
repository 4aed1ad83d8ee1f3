//! Questions that the gateway puts to the backend.

use crate::support::*;

#[test]
fn connect_is_told_of_the_client_and_only_of_listed_headers() {
    let (backend, gateway) = start("client.proxy.connect", json!({}));
    let upgrade = gateway.upgrade("/connection/websocket").header("Cookie", "session=1");
    let mut ann = Sdk::over(upgrade.header("X-Secret", "real").open());
    let headers = json!({"X-Emulated": "yes", "X-Secret": "emulated", "Cookie": "forged"});
    ann.send("connect", json!({"name": "js", "data": [1], "subs": {"a": {}}, "headers": headers}));
    let call = backend.expect("/hook");
    let seen = ["cookie", "x-emulated", "x-static", "x-secret"].map(|name| call.header(name));
    assert_eq!(seen, [Some("session=1"), Some("yes"), Some("fixed"), None]);
    let question = call.body.clone();
    call.answer(json!({"result": {"user": "ann", "data": 2, "channels": ["b"], "subs": {"c": {"data": 3}}}}));

    let mut ann = ann.connected();
    let expected = json!({
        "client": ann.id(), "transport": "websocket", "protocol": "json", "encoding": "json",
        "name": "js", "data": [1], "channels": ["a"],
    });
    assert_eq!(question, expected);
    assert_eq!(ann.connect["data"], 2);
    assert_eq!(ann.connect["subs"], json!({"b": {}, "c": {"data": 3}}));
    ann.assert_hears(&gateway, "b");
    Sdk::sign_in(&gateway, "bob");
    assert!(backend.is_idle(), "a token needs no call");
}

#[test]
fn refusals_and_failures_reach_an_sdk_as_errors_or_closes() {
    let (backend, gateway) = start("client.proxy.connect", json!({}));
    let answered = |status, body: &str| {
        let mut sdk = Sdk::open(&gateway);
        sdk.send("connect", json!({}));
        backend.expect("/hook").respond(status, body);
        sdk
    };
    let error = json!({"code": 1001, "message": "try later", "temporary": true});
    let mut body = json!({"result": {"user": "ann"}, "error": error});
    assert_eq!(answered(200, &body.to_string()).result("error"), error);
    body["disconnect"] = json!({"code": 4501, "reason": "logged out"});
    assert_eq!(answered(200, &body.to_string()).close(), (4501, "logged out".into()));
    assert_eq!(answered(200, "{}").close_code(), 3501);
    assert_eq!(answered(403, "").close(), (4503, "forbidden".into()));
    let internal = json!({"code": 100, "message": "internal server error", "temporary": true});
    for (status, body) in [(500, "{}"), (201, "{}"), (200, "<html>")] {
        assert_eq!(answered(status, body).result("error"), internal);
    }
}

#[test]
fn session_cookie_signs_in_to_notify_but_not_from_an_origin_that_only_a_star_let_in() {
    let origins = json!({"client.allowed_origins": ["https://mail.test", "*"]});
    let (backend, gateway) = start("client.proxy.connect", origins);
    let open = |origin, cookie| {
        gateway.upgrade("/notify").header("Origin", origin).header("Cookie", cookie).open()
    };
    for cookie in ["session=1", "session=1; doorbell_token=stale"] {
        let ann = open("https://mail.test", cookie);
        let call = backend.expect("/hook");
        assert_eq!(call.header("cookie"), Some(cookie));
        call.answer(json!({"result": {"user": "ann"}}));
        gateway.assert_reaches("#ann", &mut ann.connected());
    }
    let mut stranger = open("https://other.test", "session=1");
    let call = backend.expect("/hook");
    assert_eq!(call.header("cookie"), None);
    call.answer(json!({}));
    assert_eq!(stranger.disconnect_code(), 3500);
}

#[test]
fn notify_tells_expired_forbidden_and_a_backend_that_is_down_apart() {
    let (backend, gateway) = start("client.proxy.connect", json!({}));
    for (answer, code) in [
        (json!({"result": {"user": "ann", "expire_at": 1}}), 3005),
        (json!({"result": {"user": ""}}), 3500),
        (json!({"error": {"code": 101, "message": "unauthorized"}}), 3500),
    ] {
        let mut client = gateway.upgrade("/notify").open();
        backend.expect("/hook").answer(answer);
        assert_eq!(client.disconnect_code(), code);
    }
    let mut client = gateway.upgrade("/notify").open();
    drop(backend.expect("/hook"));
    assert_eq!(client.disconnect_code(), 3004);

    let (_silent, gateway) =
        start("client.proxy.connect", json!({"client.proxy.connect.timeout": "100ms"}));
    assert_eq!(gateway.upgrade("/notify").open().disconnect_code(), 3004);
    assert_eq!(gateway.metric("doorbell_webhook_failures_total"), 1.0);
}

#[test]
fn calls_are_capped_and_a_slow_backend_holds_no_worker() {
    let limits = json!({"limits.webhook_calls": 2, "runtime.workers": 1});
    let (backend, gateway) = start("client.proxy.connect", limits);
    let waiting: Vec<_> = (0..6).map(|_| gateway.upgrade("/notify").open()).collect();
    for _ in 0..3 {
        let calls = [backend.expect("/hook"), backend.expect("/hook")];
        // An SDK's command is decoded by the only worker.
        Sdk::sign_in(&gateway, "bob");
        assert_eq!(gateway.metric("doorbell_webhook_calls_in_flight"), 2.0);
        assert!(backend.is_idle());
        calls.into_iter().for_each(|call| call.answer(json!({"result": {"user": "ann"}})));
    }
    waiting.into_iter().for_each(|client| assert_eq!(client.connected().channels(), ["#ann"]));
}

#[test]
fn refresh_extends_or_ends_a_connection_and_a_failure_does_not_end_it() {
    let (backend, gateway) = start("client.proxy.refresh", json!({}));
    let claims =
        |user| json!({"sub": user, "exp": token::now() + 3, "meta": 7, "channels": ["news"]});
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| Sdk::with_claims(&gateway, claims(user)));
    assert_eq!(ann.connect.get("expires"), None);
    let mut calls = [backend.expect("/hook"), backend.expect("/hook")];
    calls.sort_by_key(|call| call.body["user"].to_string());
    let [for_ann, for_bob] = calls;
    assert!(for_ann.body["user"] == "ann" && for_ann.body["meta"] == 7, "{}", for_ann.body);
    for_bob.respond(500, "");
    for_ann.answer(json!({"result": {"expire_at": token::now() + 3}}));
    backend.expect("/hook").answer(json!({"result": {"expired": true}}));
    assert_eq!(ann.close_code(), 3005);
    bob.assert_hears(&gateway, "news");
    assert_eq!(bob.send("refresh", json!({"token": token::of("bob")})).close_code(), 3011);
}

#[test]
fn refresh_that_is_answered_401_or_403_ends_the_connection() {
    let (backend, gateway) = start("client.proxy.refresh", json!({}));
    for status in [401, 403] {
        let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "exp": token::now() + 2}));
        backend.expect("/hook").respond(status, "");
        assert_eq!(ann.close_code(), 3005);
    }
}

#[test]
fn backend_that_stays_down_extends_a_connection_for_a_bounded_time() {
    let (backend, gateway) = start("client.proxy.refresh", json!({"limits.refresh_outage": "2s"}));
    drop(backend);
    let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "exp": token::now() + 2}));
    assert_eq!(ann.close_code(), 3005);
    assert!(gateway.metric("doorbell_webhook_failures_total") > 1.0);
}

#[test]
fn subscribe_and_sub_refresh_decide_on_a_subscription() {
    let options = json!({
        "subscribe_proxy_enabled": true, "sub_refresh_proxy_enabled": true,
        "sub_refresh_proxy_name": "named",
    });
    let named = Backend::start();
    let (backend, gateway) = start(
        "channel.proxy.subscribe",
        json!({
            "channel.without_namespace": options,
            "client.expired_sub_close_delay": "100ms",
            "proxies": [{"name": "named", "endpoint": named.url("/named"), "timeout": "20s"}],
        }),
    );
    let mut ann =
        Sdk::over(gateway.upgrade("/connection/websocket").header("Cookie", "a=1").open());
    ann.call("connect", json!({"token": token::of("ann")}));
    assert_eq!(ann.code("subscribe", json!({"channel": "$private"})), 103);
    ann.send("subscribe", json!({"channel": "news"}));
    backend.expect("/hook").answer(json!({"error": {"code": 403, "message": "no"}}));
    assert_eq!(ann.result("error")["code"], 403);

    ann.send("subscribe", json!({"channel": "news", "data": 1}));
    let call = backend.expect("/hook");
    assert_eq!(
        json!([call.body["user"], call.body["channel"], call.body["data"]]),
        json!(["ann", "news", 1])
    );
    assert_eq!(call.header("cookie"), Some("a=1"));
    call.answer(json!({"result": {"data": 2, "expire_at": token::now() + 3}}));
    assert_eq!(ann.result("subscribe"), json!({"data": 2}));

    let call = named.expect("/named");
    assert_eq!(call.body["channel"], "news");
    ann.assert_hears(&gateway, "news");
    call.answer(json!({"result": {"expired": true}}));
    assert_eq!(ann.push()["unsubscribe"]["code"], 2501);
}

#[test]
fn publish_may_refuse_change_or_pass_a_publication() {
    let enabled = json!({"channel.without_namespace.publish_proxy_enabled": true});
    let (backend, gateway) = start("channel.proxy.publish", enabled);
    let (mut ann, mut bob) = (Sdk::sign_in(&gateway, "ann"), gateway.connect("bob"));
    for (answer, outcome) in [
        (json!({"error": {"code": 103, "message": "permission denied"}}), "error"),
        (json!({"result": {"data": "changed", "tags": {"a": "b"}}}), "publish"),
        (json!({}), "publish"),
    ] {
        ann.send("publish", json!({"channel": "#bob", "data": "given"}));
        let call = backend.expect("/hook");
        assert!(call.body["channel"] == "#bob" && call.body["data"] == "given");
        call.answer(answer);
        ann.result(outcome);
    }
    let changed = bob.expect("pub");
    assert!(changed["data"] == "changed" && changed["tags"] == json!({"a": "b"}), "{changed}");
    assert_eq!(bob.data(), "given");
}

#[test]
fn rpc_is_routed_by_namespace() {
    let (backend, gateway) = start(
        "rpc.proxy",
        json!({
            "rpc.proxy.binary_encoding": true,
            "rpc.ping.enabled": true,
            "rpc.namespaces": [{"name": "mail", "proxy_enabled": true}],
        }),
    );
    let mut ann = Sdk::sign_in(&gateway, "ann");
    for (method, code) in [("ping", 0), ("plain", 108), ("nope:x", 104)] {
        assert_eq!(ann.code("rpc", json!({"method": method})), code, "{method}");
    }
    ann.send("rpc", json!({"method": "mail:read", "data": [1]}));
    let call = backend.expect("/hook");
    let expected = json!({
        "client": ann.id(), "transport": "websocket", "protocol": "json", "encoding": "binary",
        "user": "ann", "method": "mail:read", "b64data": "WzFd",
    });
    assert_eq!(call.body, expected);
    call.answer(json!({"result": {"b64data": "WzJd"}}));
    assert_eq!(ann.result("rpc"), json!({"data": [2]}));
}

/// A gateway whose webhook at `key` calls the backend's `/hook`.
fn start(key: &str, mut settings: Value) -> (Backend, Gateway) {
    let backend = Backend::start();
    let forbidden =
        json!({"status_code": 403, "to_disconnect": {"code": 4503, "reason": "forbidden"}});
    settings[key] = json!({
        "endpoint": backend.url("/hook"),
        "timeout": "20s",
        "http_headers": ["Cookie"],
        "emulated_headers": ["X-Emulated"],
        "include_connection_meta": true,
        "http": {"static_headers": {"X-Static": "fixed"}, "status_to_code_transforms": [forbidden]},
    });
    // A namespace switches the other webhooks on.
    if key.starts_with("client.") {
        settings[key]["enabled"] = true.into();
    }
    (backend, Gateway::with(settings))
}
