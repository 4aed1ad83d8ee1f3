//! What backends write is understood in any letter case, or refused. It never widens access.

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
    ann.send("subscribe", json!({"channel": "sport"}));
    backend.expect("/hook").answer(json!({"Disconnect": {"Code": 4501, "Reason": "no"}}));
    assert_eq!(ann.close_code(), 4501);
}
