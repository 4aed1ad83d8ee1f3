//! `user_status`, `connections`, `journal`, and logs in JSON.

use rustix::process::Signal;

use crate::engine::{call, cluster, engine_at, member, store};
use crate::reports::{Endpoint, acknowledge, publish};
use crate::support::*;
use crate::upgrade::Node;

crate::on_both_brokers!(any_node_answers_for_all);

fn any_node_answers_for_all(kind: BrokerKind) {
    let broker = store(kind);
    for mut settings in [engine_at(kind, broker.address), json!({"bus.url": broker.url()})] {
        settings["journal.size"] = 100_000.into();
        settings["channel.without_namespace"] = json!({"ack_timeout": "1h"});
        let [a, mut b] = cluster(&settings);
        [&a, &b].iter().for_each(|node| node.wait_for_metric("doorbell_report_nodes", 2));
        let (_on_a, mut on_b) = (Sdk::sign_in(&a, "ann"), b.connect("ann"));
        let _admin = member(&a, "admin", "#bob");
        a.publish("#ann", "secret payload");
        on_b.event_after_resyncs();

        let status = call(&a, "user_status", json!({"users": ["ann", "bob"]}))["users"].take();
        assert_eq!(
            (&status["ann"]["online"], &status["ann"]["connections"]),
            (&json!(true), &json!(2))
        );
        assert_eq!(status["bob"], json!({"online": false, "connections": 0}));
        let connections = call(&a, "connections", json!({"user": "ann"}))["connections"].take();
        let found = connections
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["client"] == on_b.connect["client"])
            .unwrap();
        assert_eq!(
            (&found["channels"], &found["address"]),
            (&json!(["#ann"]), &json!("127.0.0.1"))
        );
        eventually("the story is whole", || {
            story(&a) == ["connected", "connected", "published", "written"]
        });
        assert!(!call(&a, "journal", json!({"user": "ann"})).to_string().contains("secret"));

        b.process.signal(Signal::KILL);
        b.process.wait();
        assert_eq!(call(&a, "journal", json!({"user": "ann"}))["partial"], true);
    }
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn journal_is_complete_only_since_a_node_left() {
    let broker = Broker::running(BrokerKind::Redis);
    let [staying, mut leaving] =
        cluster(&json!({"bus.url": broker.url(), "journal.size": 100_000}));
    let ann = leaving.connect("ann");
    let journal = || call(&staying, "journal", json!({"user": "ann"}));
    let connected = wait_for("her entry is read", || journal()["entries"][0]["time"].as_f64());
    drop(ann);
    leaving.process.signal(Signal::TERM);
    leaving.process.wait();
    eventually("the loss shows", || journal()["complete_since"].as_f64() > Some(connected));
}

#[test]
fn journal_tells_a_users_story_and_outlives_an_upgrade() {
    let endpoint = Endpoint::start();
    let namespace = json!({"client.subscribe_to_user_personal_channel.personal_channel_namespace": "quick", "journal.size": 1_000_000});
    let node = Node::with(endpoint.settings(namespace));
    let began = call(&node, "journal", json!({"user": "ann"}))["complete_since"].take();
    let missed = publish(&node, "quick:#ann");
    endpoint.report_of(&missed);
    node.open(&token::with(json!({"sub": "ann", "exp": 1}))).disconnect_code();
    node.open(&token::Key::Hmac("forged").sign("HS256", &json!({"sub": "ann"}))).disconnect_code();
    let target = format!(
        "/notify?token={}",
        token::with(json!({"sub": "ann", "sid": "laptop", "channels": ["news"]}))
    );
    let mut ann = node.upgrade(&target).header("User-Agent", "<b>Browser</b>").open().connected();
    let had = publish(&node, "news");
    acknowledge(&mut ann);
    endpoint.report_of(&had);
    node.replace();

    let found = call(&node, "connections", json!({"user": "ann"}))["connections"][0].take();
    let shown = ["transport", "sid", "user_agent"].map(|key| found[key].clone());
    assert_eq!(shown, ["websocket", "laptop", "<b>Browser</b>"]);
    assert!(found["since"].as_u64().unwrap().abs_diff(token::now()) < 60);
    call(&node, "disconnect", json!({"user": "ann"}));
    assert_eq!(
        story(&node),
        ["published", "undelivered", "refused", "connected", "written", "acknowledged", "closed"]
    );
    let journal = call(&node, "journal", json!({"user": "ann"}));
    let entries = &journal["entries"];
    assert_eq!([&entries[1]["event"], &entries[1]["reason"]], [&missed, &json!("offline")]);
    assert_contains(&entries[2]["reason"].to_string(), "expired");
    assert_eq!(entries[2]["code"], 3005);
    assert_eq!([&entries[4]["event"], &entries[4]["channel"]], [&had, &json!("news")]);
    assert_eq!(
        [&entries[6]["client"], &entries[6]["code"]],
        [&ann.connect["client"], &json!(3503)]
    );
    assert!(
        journal["complete_since"] == began && !journal.to_string().contains("laptop"),
        "{journal}"
    );
    let later = entries[5]["time"].as_f64().unwrap() + 0.000_5;
    assert_eq!(
        call(&node, "journal", json!({"user": "ann", "since": later}))["entries"],
        json!([entries[6]])
    );
    let status = call(&node, "user_status", json!({"users": ["ann"]}))["users"]["ann"].take();
    assert_eq!(status["last_seen"].as_u64(), entries[6]["time"].as_f64().map(|time| time as u64));
}

#[test]
fn refused_subscribe_names_its_channel_and_a_cookie_is_never_shown_as_the_sid() {
    let site = Backend::start();
    let check = json!({"url": site.url("/who"), "sid_cookie": "session", "timeout": "20s"});
    let gateway = Gateway::with(json!({"journal.size": 100_000, "client.session_check": check}));
    let ann = gateway.upgrade("/notify").header("Cookie", "session=hunter2").open();
    site.expect("/who").respond_with_headers(200, &["X-User: ann"]);
    let _ann = ann.connected();
    let connections = call(&gateway, "connections", json!({"user": "ann"}));
    assert!(
        connections["count"] == 1 && !connections.to_string().contains("hunter2"),
        "{connections}"
    );

    assert_eq!(Sdk::sign_in(&gateway, "bob").code("subscribe", json!({"channel": "private"})), 103);
    let entries = call(&gateway, "journal", json!({"user": "bob"}))["entries"].take();
    assert_eq!(entries[1]["reason"], "permission denied, for a subscribe to private");
}

#[test]
fn questions_that_cannot_be_answered_name_the_cause() {
    let gateway = Gateway::start();
    for (method, request, cause) in [
        ("journal", json!({"user": "ann"}), "journal.size"),
        ("connections", json!({}), "a user's id"),
        ("user_status", json!({"users": []}), "1 to 500"),
        ("user_status", json!({"users": ["a".repeat(2000)]}), "a user's id"),
    ] {
        assert_contains(&gateway.api(method, request)["error"]["cause"].to_string(), cause);
    }
    let _ann = gateway.connect("ann");
    let status = call(&gateway, "user_status", json!({"users": ["ann"]}));
    assert_eq!(status, json!({"users": {"ann": {"online": true, "connections": 1}}}));
}

#[test]
fn json_log_names_the_user_and_the_client() {
    let config = json!({
        "log": {"format": "json", "level": "debug"},
        "http_server": {"address": "127.0.0.1", "port": 0},
        "client": {"token": {"hmac_secret_key": token::SECRET}},
    });
    let doorbell = Doorbell::new().file("config.json", &config.to_string());
    let process = doorbell.spawn("serve --config config.json");
    let line = |message: &str| {
        wait_for(message, || {
            let log = process.stderr();
            let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            whole.map(|line| line.parse::<Value>().unwrap()).find(|line| line["message"] == message)
        })
    };
    let address = line("listening")["address"].as_str().unwrap().parse().unwrap();
    let open =
        |claims| Upgrade::new(address, &format!("/notify?token={}", token::with(claims))).open();
    let client = open(json!({"sub": "a\n\"b"})).connected().connect["client"].take();
    for message in ["a client has connected", "a client is gone"] {
        assert_eq!([&line(message)["user"], &line(message)["client"]], [&json!("a\n\"b"), &client]);
    }
    open(json!({"sub": "bob", "exp": 1})).disconnect_code();
    let refusal = line("refused a client: the token has expired, or is not valid yet");
    assert!(refusal["user"] == "bob" && refusal["client"].is_string(), "{refusal}");
}

fn story(node: &Gateway) -> Vec<Value> {
    let entries = call(node, "journal", json!({"user": "ann"}))["entries"].take();
    entries.as_array().unwrap().iter().map(|entry| entry["kind"].clone()).collect()
}
