//! The server side of the status page. The page itself is in `browser.rs`.

use crate::engine::{engine_at, store};
use crate::support::*;

const ABOUT_THE_NODE: [&str; 2] = ["figures", "nodes"];
const ABOUT_USERS: [&str; 6] =
    ["connections", "journal", "watch", "unwatch", "publish", "disconnect"];

#[test]
fn the_page_needs_no_key_and_allows_nothing_inline_or_foreign() {
    for gateway in [Gateway::start(), Demo::start("").gateway] {
        let page = http().get(gateway.url("/status")).send().unwrap();
        assert_eq!(page.status(), 200);
        let policy = page.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';"), "{policy}");
        assert!(!policy.contains("unsafe") && !policy.contains([':', '*']), "{policy}");
    }
}

#[test]
fn a_trailing_slash_leads_to_the_page() {
    let gateway = Gateway::start();
    let response = http().get(gateway.url("/status/")).send().unwrap();
    assert_eq!(response.status(), 307);
    assert_eq!(response.headers()["location"], "../status");
}

#[test]
fn data_needs_the_key_in_a_header() {
    let gateway = Gateway::start();
    for route in every_route() {
        assert_eq!(status(&gateway, route, None), 401, "{route}");
        assert_eq!(status(&gateway, &format!("{route}?api_key={API_KEY}"), None), 401, "{route}");
        assert_eq!(status(&gateway, route, Some("a-wrong-key")), 401, "{route}");
        assert_eq!(status(&gateway, route, Some(API_KEY)), 200, "{route}");
    }
    assert_eq!(gateway.metric(r#"doorbell_refused_total{reason="api_key"}"#), 8.0);
    gateway.process.wait_for_log("refused the status page");
    let log = gateway.process.stderr();
    assert!(!log.contains(API_KEY) && !log.contains("a-wrong-key"), "{log}");
}

#[test]
fn with_no_key_configured_it_says_what_to_set() {
    let gateway = Gateway::with(json!({"http_api.key": null}));
    for route in every_route() {
        assert_eq!(status(&gateway, route, Some("")), 403, "{route}");
    }
    assert_contains(&gateway.post("/status/~figures", "").text().unwrap(), "set http_api.key");
}

#[test]
fn an_insecure_api_needs_no_key_and_a_disabled_one_reaches_no_user() {
    let insecure = Gateway::with(json!({"http_api.key": null, "http_api.insecure": true}));
    let disabled = Gateway::with(json!({"http_api.disabled": true}));
    for route in every_route() {
        assert_eq!(status(&insecure, route, None), 200, "{route}");
        assert_eq!(status(&disabled, route, None), 401, "{route}");
        let expected = if ABOUT_USERS.contains(&route) { 403 } else { 200 };
        assert_eq!(status(&disabled, route, Some(API_KEY)), expected, "{route}");
    }
}

#[test]
fn it_stays_on_the_internal_port_wherever_the_api_goes() {
    for (external, prefix) in [(true, "/v1"), (false, "/status")] {
        let mut gateway = Gateway::with(json!({
            "http_server.internal_address": "127.0.0.1",
            "http_server.internal_port": 0,
            "http_api.external": external,
            "http_api.handler_prefix": prefix,
        }));
        assert_eq!(gateway.status("/status"), 200);
        let mut ann = gateway.connect("ann");
        ask(&gateway, "publish", json!({"channel": "#ann", "data": 1}));
        assert_eq!(ann.data(), 1);

        gateway.internal_address = gateway.address;
        assert_eq!(gateway.status("/status"), 404);
        assert_eq!(status(&gateway, "figures", Some(API_KEY)), 404);
    }
}

#[test]
fn a_look_up_describes_the_users_own_connections() {
    let history = json!({"history_size": 5, "history_ttl": "1h"});
    let gateway = Gateway::with(json!({"channel.without_namespace": history}));
    let expires = token::now() + 600;
    let claims =
        json!({"sub": "ann", "exp": expires, "info": [1], "meta": "secret", "channels": ["news"]});
    let mut tab = gateway.open(&token::with(claims));
    let client = tab.expect("connect")["client"].take();
    // An SDK does not listen to the personal channel, and Bob listens to one that is not his.
    let sdk = Sdk::sign_in(&gateway, "ann");
    let _bob = gateway.open(&token::with(json!({"sub": "bob", "channels": ["#ann"]}))).connected();
    gateway.publish("#ann", 1);

    let mut found = look_up(&gateway, "ann");
    let node = ask(&gateway, "figures", json!({}))["name"].take();
    found["connections"].as_array_mut().unwrap().sort_by_key(|one| one["client"] != client);
    let connections = json!([
        {
            "client": client, "node": node, "transport": "websocket", "protocol": "/notify",
            "expires": expires, "info": "[1]", "channel_count": 2, "channels": ["#ann", "news"],
            "offsets": {"#ann": 1, "news": 0},
        },
        {
            "client": sdk.id(), "node": node, "transport": "websocket", "protocol": "SDK, JSON",
            "channels": [],
        },
    ]);
    assert_eq!(found, json!({"count": 2, "connections": connections}));
    assert_eq!(look_up(&gateway, "eve")["count"], 0);

    assert_eq!(tab.data(), 1);
    gateway.publish("#ann", 2);
    assert_eq!(tab.data(), 2, "a client hears nothing of a look-up");
}

#[test]
fn a_look_up_counts_all_and_lists_a_part() {
    let gateway = Gateway::with(json!({"client.channel_limit": 200}));
    let channels: Vec<_> = (0..130).map(|number| format!("room{number}")).collect();
    let token = token::with(json!({"sub": "ann", "channels": channels, "info": "i".repeat(300)}));
    let _tabs: Vec<_> = (0..110).map(|_| gateway.open(&token).connected()).collect();
    let found = look_up(&gateway, "ann");
    assert_eq!((&found["count"], length(&found["connections"])), (&json!(110), 100));
    let first = &found["connections"][0];
    assert_eq!((&first["channel_count"], length(&first["channels"])), (&json!(131), 128));
    assert_eq!(first["info"].as_str().unwrap().len(), 256);
}

#[test]
fn bad_requests_are_told_the_cause() {
    let gateway = Gateway::start();
    let many: Vec<_> = (0..129).map(|number| number.to_string()).collect();
    for (route, request, cause) in [
        ("connections", json!(["ann"]), "expected a JSON object"),
        ("watch", json!({"channels": many}), "at most 128 channels"),
        ("watch", json!({"channels": ["c".repeat(1025)]}), "1024 bytes"),
    ] {
        let response = gateway.post(&format!("/status/~{route}"), request.to_string());
        assert_eq!(response.status(), 400, "{cause}");
        assert_contains(&response.text().unwrap(), cause);
    }
    for (route, user, cause) in
        [("connections", "", "user's id"), ("journal", "ann", "journal.size")]
    {
        let answer = ask(&gateway, route, json!({"user": user}));
        assert_contains(&answer["error"]["cause"].to_string(), cause);
    }
}

#[test]
fn a_watch_hears_its_channels_with_nobody_connected_and_repeats_a_lost_answer() {
    let gateway = Gateway::start();
    let id = open_watch(&gateway);
    gateway.publish("#bob", "not watched");
    gateway.api("disconnect", json!({"user": "bob"}));
    gateway.publish("#ann", "x".repeat(3000));
    gateway.api("disconnect", json!({"user": "ann", "sid": "a-secret"}));

    let heard = poll(&gateway, &id, 0);
    assert_eq!((length(&heard["entries"]), &heard["next"]), (2, &json!(2)));
    let (event, order) = (&heard["entries"][0], &heard["entries"][1]);
    assert_eq!(event["text"], format!("\"{}", "x".repeat(2047)));
    assert_eq!((&event["cut_bytes"], &order["kind"]), (&json!(954), &json!("disconnect")));
    assert!(!heard.to_string().contains("a-secret"));
    assert_eq!(poll(&gateway, &id, 0), heard);
    assert_eq!(poll(&gateway, &id, 1)["entries"], json!([order]));
    assert_eq!(poll(&gateway, &id, u64::MAX)["entries"], json!([]));
}

#[test]
fn a_full_watch_keeps_the_latest_and_counts_the_rest() {
    let gateway = Gateway::start();
    let id = open_watch(&gateway);
    let publish = |number| json!({"publish": {"channel": "#ann", "data": number}});
    gateway.api("batch", json!({"commands": (0..300).map(publish).collect::<Vec<_>>()}));
    let heard = poll(&gateway, &id, 0);
    assert_eq!((&heard["dropped"], length(&heard["entries"])), (&json!(44), 256));
    assert_eq!(heard["entries"][0]["text"], "44");
}

#[test]
fn watches_are_limited_and_those_that_nobody_polls_expire() {
    let gateway = Gateway::start();
    let mut ids: Vec<_> = (0..8).map(|_| open_watch(&gateway)).collect();
    assert_eq!(status(&gateway, "watch", Some(API_KEY)), 429);
    ask(&gateway, "unwatch", json!({"id": ids.pop()}));
    open_watch(&gateway);
    assert_eq!(status(&gateway, "watch", Some(API_KEY)), 429);

    // The oldest, which would go first, is kept by its polls.
    eventually("a watch expires", || {
        assert_eq!(poll(&gateway, &ids[0], 0)["id"], ids[0]);
        status(&gateway, "watch", Some(API_KEY)) == 200
    });
    assert_eq!(poll(&gateway, &ids[0], 0)["id"], ids[0]);
    assert_ne!(poll(&gateway, &ids[1], 0)["id"], ids[1]);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn on_a_shared_engine_everything_reaches_the_other_node() {
    let broker = store(BrokerKind::Redis);
    let [here, there] =
        [(); 2].map(|()| Gateway::with(engine_at(BrokerKind::Redis, broker.address)));
    here.wait_until_ready();
    there.wait_until_ready();
    eventually("both are listed", || {
        length(&ask(&here, "nodes", json!({}))["result"]["nodes"]) == 2
    });
    let mut ann = there.connect("ann");
    assert_eq!(look_up(&here, "ann")["count"], 1);

    let id = open_watch(&here);
    there.publish("#ann", 1);
    assert_eq!(ann.data(), 1);
    assert_eq!(poll(&here, &id, 0)["entries"][0]["text"], "1");
    ask(&here, "disconnect", json!({"user": "ann"}));
    assert_eq!(ann.disconnect_code(), 3503);
}

fn every_route() -> impl Iterator<Item = &'static str> {
    ABOUT_THE_NODE.into_iter().chain(ABOUT_USERS)
}

/// The status of a request that suits every route.
fn status(gateway: &Gateway, route: &str, key: Option<&str>) -> u16 {
    let body = match route {
        "disconnect" => json!({"user": "ann"}),
        _ => json!({"user": "ann", "channel": "#ann", "channels": [], "data": 1, "id": ""}),
    };
    let request = http().post(gateway.url(&format!("/status/~{route}"))).json(&body);
    let request = key.into_iter().fold(request, |request, key| request.header("X-API-Key", key));
    request.send().unwrap().status().as_u16()
}

#[track_caller]
fn ask(gateway: &Gateway, route: &str, request: Value) -> Value {
    let response = gateway.post(&format!("/status/~{route}"), request.to_string());
    assert_eq!(response.status(), 200, "{:?}", response.text());
    assert_eq!(response.headers()["cache-control"], "no-store");
    response.json().unwrap()
}

#[track_caller]
fn look_up(gateway: &Gateway, user: &str) -> Value {
    ask(gateway, "connections", json!({"user": user}))["result"].take()
}

fn open_watch(gateway: &Gateway) -> Value {
    poll(gateway, &json!(""), 0)["id"].take()
}

fn poll(gateway: &Gateway, id: &Value, from: u64) -> Value {
    ask(gateway, "watch", json!({"id": id, "from": from, "channels": ["#ann"]}))
}

fn length(list: &Value) -> usize {
    list.as_array().unwrap().len()
}
