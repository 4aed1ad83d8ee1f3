//! The API beyond plain publishing: commands for users, positions, and its other styles.

use crate::support::*;

#[test]
fn subscribe_and_unsubscribe_reach_all_of_a_users_connections_or_the_one_named() {
    let gateway = Gateway::start();
    let (mut sdk, mut tab) = (Sdk::sign_in(&gateway, "ann"), gateway.connect("ann"));
    let mut bob = gateway.connect("bob");
    done(&gateway, "subscribe", json!({"user": "ann", "channel": "$news", "data": 1}));
    let subscribed = json!({"channel": "$news", "subscribe": {"data": 1}});
    assert_eq!((sdk.push(), tab.push()), (subscribed.clone(), subscribed));

    // None of these three changes anything, so none is pushed.
    done(&gateway, "subscribe", json!({"user": "ann", "channel": "$news"}));
    done(&gateway, "unsubscribe", json!({"user": "ann", "channel": "never"}));
    done(&gateway, "unsubscribe", json!({"user": "bob", "channel": "#bob"}));

    done(&gateway, "unsubscribe", json!({"user": "ann", "channel": "$news", "client": sdk.id()}));
    assert_eq!(sdk.push()["unsubscribe"], json!({"code": 2000, "reason": "server unsubscribe"}));
    gateway.assert_reaches("$news", &mut tab);
    gateway.assert_reaches("#bob", &mut bob);
    sdk.call("unsubscribe", json!({"channel": "nothing came before this reply"}));
}

#[test]
fn subscribe_replays_from_a_position() {
    let gateway = with_history();
    let mut ann = gateway.connect("ann");
    let first = gateway.api("publish", json!({"channel": "log:a", "data": 1}))["result"].take();
    gateway.publish("log:a", 2);
    done(&gateway, "subscribe", json!({"user": "ann", "channel": "log:a", "recover_since": first}));
    assert_eq!(ann.expect("subscribe")["offset"], 1);
    assert_eq!(ann.expect("pub"), json!({"data": 2, "offset": 2}));
}

#[test]
fn disconnect_spares_the_whitelist_and_other_users() {
    let gateway = Gateway::start();
    let (mut kicked, mut tab) = (Sdk::sign_in(&gateway, "ann"), gateway.connect("ann"));
    let (mut spared, mut bob) = (gateway.connect("ann"), gateway.connect("bob"));
    done(&gateway, "disconnect", json!({"user": "ann", "whitelist": [spared.connect["client"]]}));
    assert_eq!(kicked.close(), (3503, "force disconnect".into()));
    assert_eq!(tab.disconnect_code(), 3503);
    gateway.assert_reaches("#ann", &mut spared);
    gateway.assert_reaches("#bob", &mut bob);
}

#[test]
fn long_reason_is_cut_between_characters() {
    let gateway = Gateway::start();
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let kick =
        |code| json!({"user": "ann", "disconnect": {"code": code, "reason": "я".repeat(100)}});
    assert_eq!(gateway.api("disconnect", kick(1005))["error"]["code"], 107);
    done(&gateway, "disconnect", kick(4501));
    assert_eq!(ann.close(), (4501, "я".repeat(61)));
}

#[test]
fn refresh_moves_removes_or_enforces_the_expiry() {
    let gateway = Gateway::start();
    let mut ann = Sdk::sign_in(&gateway, "ann");
    done(&gateway, "refresh", json!({"user": "ann", "expire_at": token::now() + 600}));
    assert!((500..=600).contains(&ann.push()["refresh"]["ttl"].as_u64().unwrap()));
    done(&gateway, "refresh", json!({"user": "ann"}));
    assert_eq!(ann.push(), json!({"refresh": {}}));
    done(&gateway, "refresh", json!({"user": "ann", "expired": true}));
    assert_eq!(ann.close_code(), 3005);
}

#[test]
fn channels_and_info_count_what_the_node_holds() {
    let gateway = Gateway::with(json!({"node.name": "first"}));
    let claims = |user| json!({"sub": user, "channels": ["news"]});
    let _sdks = [(); 2].map(|()| Sdk::with_claims(&gateway, claims("ann")));
    let _tab = gateway.open(&token::with(claims("bob"))).connected();
    let channels =
        |pattern| gateway.api("channels", json!({"pattern": pattern}))["result"]["channels"].take();
    assert_eq!(channels(""), json!({"news": {"num_clients": 3}, "#bob": {"num_clients": 1}}));
    assert_eq!(channels("n*"), json!({"news": {"num_clients": 3}}));
    assert_eq!(channels("none"), json!({}));

    let node = gateway.api("info", json!({}))["result"]["nodes"][0].take();
    let fields = ["name", "num_clients", "num_users", "num_channels", "num_subs"];
    assert_eq!(json!(fields.map(|field| &node[field])), json!(["first", 3, 2, 2, 4]));
}

#[test]
fn repeated_key_and_stale_version_publish_nothing() {
    let gateway = with_history();
    let mut ann =
        gateway.open(&token::with(json!({"sub": "ann", "channels": ["log:a"]}))).connected();
    let mut heard = Vec::new();
    for (n, (mut request, offset, is_new)) in [
        (json!({"idempotency_key": "k"}), json!(1), true),
        (json!({"version": 5, "version_epoch": "a"}), json!(2), true),
        (json!({"idempotency_key": "k"}), json!(1), false),
        (json!({"version": 5}), json!(2), false),
        (json!({"version": 4, "version_epoch": "a"}), json!(2), false),
        (json!({"version": 1, "version_epoch": "b"}), json!(3), true),
        (json!({"skip_history": true}), Value::Null, true),
        (json!({"tags": {"a": "b"}}), json!(4), true),
    ]
    .into_iter()
    .enumerate()
    {
        (request["channel"], request["data"]) = (json!("log:a"), json!(n));
        assert_eq!(gateway.api("publish", request)["result"]["offset"], offset, "publish {n}");
        heard.extend(is_new.then_some(n));
    }
    heard.into_iter().for_each(|n| assert_eq!(ann.data(), n));
    let newest = gateway.api("history", json!({"channel": "log:a", "limit": 1, "reverse": true}));
    assert_eq!(
        newest["result"]["publications"],
        json!([{"data": 7, "offset": 4, "tags": {"a": "b"}}])
    );

    // A key is a channel's own, and needs no history.
    (1..=2).for_each(|n| {
        done(&gateway, "publish", json!({"channel": "#ann", "data": n, "idempotency_key": "k"}))
    });
    assert_eq!(ann.data(), 1);
    gateway.assert_reaches("#ann", &mut ann);
}

#[test]
fn batch_mixes_methods_in_order() {
    let commands = json!([
        {"publish": {"channel": "log:a", "data": 1}},
        {"presence": {"channel": "log:a"}},
        {"history": {"channel": "log:a", "limit": -1}},
        {"history_remove": {"channel": "log:a"}},
    ]);
    let replies = with_history().api("batch", json!({"commands": commands}))["replies"].take();
    assert_eq!(replies[0]["publish"]["offset"], 1);
    assert_eq!(replies[1]["error"]["code"], 108);
    assert_eq!(replies[2]["history"]["publications"], json!([{"data": 1, "offset": 1}]));
    assert_eq!(replies[3], json!({"history_remove": {}}));
}

#[test]
fn legacy_style_takes_names_and_numbers_and_answers_a_line_each() {
    let gateway = Gateway::start();
    let mut ann = gateway.connect("ann");
    let body = r##"{"id":1,"method":"PUBLISH","params":{"channel":"#ann","data":1}}
        {"params":{"channel":"#ann","data":2}}{"id":3,"method":8}
        {"id":4,"method":10} {"id":5,"method":"publish","params":{"channel":1}}"##;
    let text = gateway.post("/api", body).text().unwrap();
    let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines[..2], [json!({"id": 1, "result": {}}), json!({"result": {}})]);
    assert_eq!(lines[2], json!({"id": 3, "result": {"channels": {"#ann": {"num_clients": 1}}}}));
    assert_eq!([&lines[3]["error"]["code"], &lines[4]["error"]["code"]], [104, 107]);
    assert_eq!([ann.data(), ann.data()], [1, 2]);
    for body in ["", "{", r#"{"method":"nope"}"#] {
        assert_eq!(gateway.post("/api", body).status(), 400, "{body}");
    }
}

#[test]
fn transport_error_mode_puts_the_error_in_the_status() {
    let gateway = with_history();
    for (request, code, status) in [
        (json!({"channel": "nope:a"}), 102, 404),
        (json!({}), 107, 400),
        (json!({"channel": "news"}), 108, 400),
        (json!({"channel": "log:a", "since": {"epoch": "other"}}), 112, 416),
    ] {
        assert_eq!(gateway.api("history", request.clone())["error"]["code"], code);
        let call = http().post(gateway.url("/api/history")).header("X-API-Key", API_KEY);
        let call = call.header("X-Centrifugo-Error-Mode", "transport").body(request.to_string());
        let response = call.send().unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.json::<Value>().unwrap()["code"], code);
    }
    let configured = Gateway::with(json!({"http_api.error_mode": "transport"}));
    assert_eq!(configured.post("/api/publish", "{}").status(), 400);
    assert_eq!(configured.post("/api/batch", r#"{"commands":[{"publish":{}}]}"#).status(), 200);
}

fn with_history() -> Gateway {
    Gateway::with(
        json!({"channel.namespaces": [{"name": "log", "history_size": 5, "history_ttl": "1h"}]}),
    )
}

#[track_caller]
fn done(gateway: &Gateway, method: &str, request: Value) {
    assert_eq!(gateway.api(method, request), json!({"result": {}}));
}
