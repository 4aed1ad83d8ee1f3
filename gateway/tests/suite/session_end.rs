//! A site's session is checked again before its browser is shown anything private.

use std::time::Duration;

use crate::support::*;
use crate::upgrade::Node;

#[test]
fn ended_session_is_closed_without_its_next_event() {
    let site = Backend::start();
    let gateway = Gateway::with(settings(&site));
    for (status, user) in [(401, "X-User: ann"), (200, "X-User: bob")] {
        let mut ann = sign_in(&site, &gateway, &[]);
        gateway.publish("#ann", "secret");
        let call = site.expect("/whoami");
        assert_eq!(
            ["cookie", "user-agent"].map(|it| call.header(it)),
            [Some("s=1"), Some("Firefox")]
        );
        call.respond_with_headers(status, &[user]);
        assert_eq!(ann.disconnect_code(), 3005);
    }
}

#[test]
fn one_answer_lets_all_that_waited_through_in_order() {
    let site = Backend::start();
    let gateway = Gateway::with(settings(&site));
    let mut ann = sign_in(&site, &gateway, &[]);
    gateway.api("subscribe", json!({"user": "ann", "channel": "news"}));
    ann.expect("subscribe");
    gateway.publish("news", "public");
    assert_eq!(ann.data(), "public");
    assert!(site.is_idle(), "nothing private has been due");

    (0..5).for_each(|n| gateway.publish("#ann", n));
    // A lookup is answered behind those events, so they all wait by now.
    gateway.api("connections", json!({"user": "ann"}));
    site.expect("/whoami").respond_with_headers(200, &["X-User: ann"]);
    (0..5).for_each(|n| assert_eq!(ann.data(), n));
    assert!(site.is_idle());
}

#[test]
fn fresh_answer_is_not_asked_for_again() {
    let site = Backend::start();
    let gateway = Gateway::with(json!({
        "client.session_check.url": site.url("/whoami"), "client.session_check.timeout": "20s"}));
    let mut ann = sign_in(&site, &gateway, &[]);
    gateway.assert_reaches("#ann", &mut ann);
    assert!(site.is_idle());
}

#[test]
fn while_the_site_is_down_the_gap_is_told_and_again_when_it_is_back() {
    let site = Backend::start();
    let gateway = Gateway::with(settings(&site));
    let mut ann = sign_in(&site, &gateway, &[]);
    gateway.publish("#ann", "secret");
    site.expect("/whoami").respond(503, "");
    assert_eq!(ann.expect("resync"), json!({"reason": "session"}));

    // No event is due, but the page could not read its state from a site that was down.
    site.expect("/whoami").respond(503, "");
    site.expect("/whoami").respond_with_headers(200, &["X-User: ann"]);
    assert_eq!(ann.expect("resync"), json!({"reason": "session"}));
    let_answer_age(&gateway);
    gateway.publish("#ann", "next");
    site.expect("/whoami").respond_with_headers(200, &["X-User: ann"]);
    assert_eq!(ann.expect("pub"), json!({"data": "next", "offset": 2}));
}

#[test]
fn poll_gets_what_was_withheld_once_the_site_is_back() {
    let site = Backend::start();
    let gateway = Gateway::with(settings(&site));
    let poll = |query: String, meanwhile: &dyn Fn()| {
        let request =
            http().get(gateway.url(&format!("/notify/poll{query}"))).header("Cookie", "s=1");
        let answer = std::thread::spawn(|| request.send().unwrap().json::<Value>().unwrap());
        site.expect("/whoami").respond_with_headers(200, &["X-User: ann"]);
        meanwhile();
        let mut answer = answer.join().unwrap();
        (answer["messages"].take(), format!("?cursor={}", answer["cursor"].as_str().unwrap()))
    };
    let (_, cursor) = poll(String::new(), &|| {});
    let (told, cursor) = poll(cursor, &|| {
        gateway.wait_for_metric("doorbell_channels", 1);
        let_answer_age(&gateway);
        gateway.publish("#ann", "mail");
        site.expect("/whoami").respond(503, "");
    });
    assert_eq!(told, json!([{"resync": {"reason": "session"}}]));
    assert_eq!(poll(cursor, &|| {}).0[0]["pub"]["data"], "mail");
}

#[test]
fn site_grants_shared_mailboxes_and_takes_them_away() {
    let site = Backend::start();
    let gateway = Gateway::with(settings(&site));
    let mut ann = sign_in(&site, &gateway, &["X-Channels: #help, team", "X-Channels: #sales"]);
    assert_eq!(ann.channels(), ["#ann", "#help", "#sales", "team"]);
    gateway.publish("team", "granted");
    let rest = ["X-User: ann", "X-Channels: #help,#sales,team"];
    site.expect("/whoami").respond_with_headers(200, &rest);
    assert_eq!(ann.data(), "granted");

    let_answer_age(&gateway);
    gateway.publish("#help", "secret");
    site.expect("/whoami")
        .respond_with_headers(200, &["X-User: ann", "X-Channels: #sales,team,#new"]);
    let changes = [ann.push(), ann.push()];
    assert!(
        changes[0]["channel"] == "#help" && changes[0]["unsubscribe"].is_object(),
        "{changes:?}"
    );
    assert!(changes[1]["channel"] == "#new" && changes[1]["subscribe"].is_object(), "{changes:?}");
    gateway.api("disconnect", json!({"user": "ann"}));
    assert_eq!(ann.disconnect_code(), 3503);
}

#[test]
fn mailbox_that_the_api_granted_first_is_taken_away_too() {
    let site = Backend::start();
    let gateway = Gateway::with(settings(&site));
    let mut ann = sign_in(&site, &gateway, &[]);
    gateway.api("subscribe", json!({"user": "ann", "channel": "#help"}));
    ann.expect("subscribe");
    for (channels, push) in [("X-Channels: #help", "pub"), ("X-Channels: ", "unsubscribe")] {
        let_answer_age(&gateway);
        gateway.publish("#help", 1);
        site.expect("/whoami").respond_with_headers(200, &["X-User: ann", channels]);
        ann.expect(push);
    }
}

#[test]
fn sdk_reads_no_private_history_on_an_old_answer() {
    let site = Backend::start();
    let mut settings = settings(&site);
    settings["channel.without_namespace"]["allow_history_for_client"] = true.into();
    settings["channel.without_namespace"]["allow_user_limited_channels"] = true.into();
    let gateway = Gateway::with(settings);
    gateway.publish("#ann", "secret");
    let mut sdk =
        Sdk::over(gateway.upgrade("/connection/websocket").header("Cookie", "s=1").open());
    sdk.send("connect", json!({}));
    site.expect("/whoami").respond_with_headers(200, &["X-User: ann"]);
    let mut sdk = sdk.connected();
    let_answer_age(&gateway);

    sdk.send("history", json!({"channel": "#ann", "limit": 5}));
    site.expect("/whoami").respond(503, "");
    assert_eq!(sdk.result("error")["code"], 100);
    sdk.send("subscribe", json!({"channel": "#ann", "recover": true}));
    site.expect("/whoami").respond(401, "");
    assert_eq!(sdk.close_code(), 3005);
}

#[test]
fn session_is_still_checked_after_an_upgrade() {
    let site = Backend::start();
    let node = Node::with(settings(&site));
    let mut ann = sign_in(&site, &node, &[]);
    node.replace();
    node.publish("#ann", "secret");
    let call = site.expect("/whoami");
    assert_eq!(call.header("cookie"), Some("s=1"));
    call.respond(401, "");
    assert_eq!(ann.disconnect_code(), 3005);
}

fn settings(site: &Backend) -> Value {
    json!({
        "client.session_check": {"url": site.url("/whoami"), "timeout": "20s", "max_age": "1ms"},
        "channel.without_namespace": {"history_size": 9, "history_ttl": "1h"},
    })
}

fn sign_in(site: &Backend, gateway: &Gateway, headers: &[&str]) -> Client {
    let client = gateway.upgrade("/notify").header("Cookie", "s=1").header("User-Agent", "Firefox");
    let client = client.open();
    site.expect("/whoami").respond_with_headers(200, &[&["X-User: ann"], headers].concat());
    let client = client.connected();
    let_answer_age(gateway);
    client
}

/// Only the passing of `max_age` does this. A reactor reads the clock once a turn, so the lookup has
/// Ann's end the turn that it is in.
fn let_answer_age(gateway: &Gateway) {
    std::thread::sleep(Duration::from_millis(3));
    (0..2).for_each(|_| _ = gateway.api("connections", json!({"user": "ann"})));
}
