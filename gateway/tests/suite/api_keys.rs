//! Several keys at once, and keys that are limited to some methods.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn limited_key_may_call_only_its_methods() {
    let gateway = start();
    let mut ann = gateway.connect("ann");
    assert_eq!(call(&gateway, "store", "/api/publish", publish(1)).0, 200);
    assert_eq!(ann.data(), 1);
    for (path, request) in [
        ("/api/disconnect", json!({"user": "ann"})),
        ("/api/broadcast", json!({"channels": ["#ann"], "data": 2})),
        ("/api/history", json!({"channel": "#ann"})),
        ("/api/shed", json!({"percent": 100, "seconds": 0})),
    ] {
        let (status, text) = call(&gateway, "store", path, request);
        assert_eq!(status, 403, "{path}");
        assert_contains(&text, r#"the key "mail" does not have"#);
    }
    for (key, status) in [("store", 401), ("next", 200)] {
        for request in
            [http().get(gateway.url("/metrics")), http().post(gateway.url("/status/~figures"))]
        {
            assert_eq!(request.header("X-API-Key", key).send().unwrap().status(), status, "{key}");
        }
    }
    gateway.assert_reaches("#ann", &mut ann);
    assert_contains(&gateway.process.wait_for_log("refused a method"), r#"key="mail""#);
}

#[test]
fn each_command_of_a_batch_is_checked() {
    let gateway = start();
    let mut ann = gateway.connect("ann");
    let commands = json!([{"Disconnect": {"user": "ann"}}, {"info": {}}, {"publish": publish(1)}]);
    let (_, text) = call(&gateway, "store", "/api/batch", json!({"commands": commands}));
    let replies = text.parse::<Value>().unwrap()["replies"].take();
    assert_eq!([0, 1].map(|index| &replies[index]["error"]["code"]), [103, 103]);
    assert_eq!(ann.data(), 1);

    let legacy = json!({"method": "disconnect", "params": {"user": "ann"}});
    assert_contains(&call(&gateway, "store", "/api", legacy).1, r#""code":103"#);
    gateway.assert_reaches("#ann", &mut ann);
}

#[test]
fn keys_rotate_by_reloads_with_no_refusal() {
    let entry = |key| json!([{"name": "mail", "channel": "#ann", "key": key}]);
    let keys = |all: &[&str]| Value::from_iter(all.iter().map(|it| json!({"name": it, "key": it})));
    let gateway =
        Gateway::with(json!({"http_api.keys": keys(&["old"]), "ingest": entry(json!("old"))}));
    let statuses = |key: &str| {
        let ingest = http().post(gateway.url("/ingest/mail")).bearer_auth(key).body("{}");
        [call(&gateway, key, "/api/publish", publish(1)).0, ingest.send().unwrap().status().into()]
    };
    let reload = |in_use: &[&str]| {
        let path = gateway.doorbell.path("config.json");
        let mut config: Value = std::fs::read_to_string(&path).unwrap().parse().unwrap();
        (config["http_api"]["keys"], config["ingest"]) = (keys(in_use), entry(json!(in_use)));
        std::fs::write(path, config.to_string()).unwrap();
        gateway.process.signal(Signal::HUP);
    };
    assert_eq!(statuses("new"), [401, 401]);
    reload(&["old", "new"]);
    eventually("the new key works", || {
        assert_eq!(statuses("old"), [200, 200]);
        statuses("new") == [200, 200]
    });
    reload(&["new"]);
    eventually("the old key is out", || {
        assert_eq!(statuses("new"), [200, 200]);
        statuses("old") == [401, 401]
    });
}

#[test]
fn ingest_key_with_a_space_stays_one_key() {
    let gateway =
        Gateway::with(json!({"ingest": [{"name": "a", "channel": "a", "key": "two words"}]}));
    for (key, status) in [("two words", 200), ("two", 401)] {
        let request = http().post(gateway.url("/ingest/a")).bearer_auth(key).body("{}");
        assert_eq!(request.send().unwrap().status(), status);
    }
}

#[test]
fn key_whose_meaning_is_in_doubt_is_refused() {
    for (keys, cause) in [
        (json!([{"key": "a"}]), "must be unique"),
        (json!([{"name": "a"}]), "it needs a key"),
        (json!([{"name": "a", "key": "main", "methods": ["publish"]}]), "the same value"),
        (json!([{"name": "a", "key": "a", "methods": []}]), "methods is empty"),
        (json!([{"name": "a", "key": "a", "methods": ["pubish"]}]), r#""pubish" is not one of"#),
        (json!([{"name": "a", "key": "a", "method": ["publish"]}]), "did you mean"),
    ] {
        let config =
            json!({"client": {"insecure": true}, "http_api": {"key": "main", "keys": keys}});
        let doorbell = Doorbell::new().file("c.json", &config.to_string());
        assert_contains(&doorbell.fail("check --config c.json"), cause);
    }
}

fn start() -> Gateway {
    Gateway::with(json!({"http_api.keys": [
        {"name": "mail", "key": "store", "methods": ["publish"]},
        {"name": "backend", "key": "next"},
    ]}))
}

fn publish(data: u32) -> Value {
    json!({"channel": "#ann", "data": data})
}

fn call(gateway: &Gateway, key: &str, path: &str, request: Value) -> (u16, String) {
    let response = http().post(gateway.url(path)).header("X-API-Key", key).json(&request).send();
    let response = response.unwrap();
    (response.status().as_u16(), response.text().unwrap())
}
