//! A site's own session signs a browser in.

use crate::support::*;

#[test]
fn site_is_shown_the_cookies_and_names_the_user() {
    let (site, gateway) = start(json!({}));
    let client = open(&gateway, "theme=dark; session=1");
    let call = site.expect("/whoami");
    assert_eq!(call.header("cookie"), Some("theme=dark; session=1"));
    call.respond_with_headers(204, &["X-User: аня@example.com"]);
    gateway.assert_reaches("#аня@example.com", &mut client.connected());
}

#[test]
fn site_is_shown_what_it_needs_to_know_its_browser() {
    let (site, gateway) = start(json!({"client.session_check.http_headers": ["X-Forwarded-For"]}));
    let upgrade = gateway.upgrade("/notify").header("Cookie", "session=1").header("X-Other", "1");
    let _client = upgrade.header("User-Agent", "Firefox").header("X-Forwarded-For", "::1").open();
    let call = site.expect("/whoami");
    let shown = ["user-agent", "x-forwarded-for", "x-other"].map(|name| call.header(name));
    assert_eq!(shown, [Some("Firefox"), Some("::1"), None]);

    let _nameless = open(&gateway, "session=2");
    assert!(site.expect("/whoami").header("user-agent").unwrap().starts_with("Doorbell/"));
}

#[test]
fn only_401_and_403_are_final() {
    let (site, gateway) = start(json!({}));
    for (status, headers, code) in [
        (401, &["X-User: ann"][..], 3500),
        (403, &[], 3500),
        (500, &["X-User: ann"], 3004),
        (302, &["X-User: ann", "Location: /login"], 3004),
        (200, &["X-User: "], 3004),
        (200, &[], 3004),
    ] {
        let mut client = open(&gateway, "session=1");
        site.expect("/whoami").respond_with_headers(status, headers);
        assert_eq!(client.disconnect_code(), code, "{status} {headers:?}");
    }
    gateway.process.wait_for_log("the status is 302");
    gateway.process.wait_for_log("the answer has no X-User header");
}

#[test]
fn silent_site_is_a_reason_to_try_again() {
    let (_site, gateway) = start(json!({"client.session_check.timeout": "100ms"}));
    assert_eq!(open(&gateway, "session=1").disconnect_code(), 3004);
    assert_contains(&gateway.process.wait_for_log("the session check failed"), "no answer within");
}

#[test]
fn site_is_asked_only_where_no_token_decides() {
    let (site, gateway) = start(json!({}));
    open(&gateway, &format!("session=1; doorbell_token={}", token::of("ann"))).connected();
    let mut cookieless = gateway.upgrade("/notify").open();
    cookieless.send_token(&token::of("ann"));
    cookieless.connected();
    assert!(site.is_idle());

    gateway.api("disconnect", json!({"user": "ann", "revoke_until": token::now() + 600}));
    for stale in ["garbage".to_owned(), token::of("ann")] {
        let client = open(&gateway, &format!("session=1; doorbell_token={stale}"));
        site.expect("/whoami").respond_with_headers(200, &["X-User: ann"]);
        client.connected();
    }
}

#[test]
fn cookies_from_a_page_of_any_origin_do_not_count() {
    let (site, gateway) = start(json!({"client.allowed_origins": ["*"]}));
    let upgrade = gateway.upgrade("/notify").header("Origin", "https://other.example");
    let mut client = upgrade.header("Cookie", "session=1").open();
    client.send_token(&token::of("bob"));
    assert_eq!(client.connected().channels(), ["#bob"]);
    assert!(site.is_idle());
}

#[test]
fn session_is_named_by_a_header_or_a_cookie_and_can_be_revoked() {
    let (site, gateway) = start(json!({
        "client.session_check.user_header": "Remote-User",
        "client.session_check.sid_cookie": "session",
    }));
    let sign_in = |headers: &[&str]| {
        let client = open(&gateway, "session=from-cookie");
        site.expect("/whoami").respond_with_headers(200, headers);
        client
    };
    let ways = [
        ("from-cookie", &["Remote-User: ann"][..]),
        ("from-header", &["Remote-User: ann", "X-Session-Id: from-header"]),
    ];
    for (sid, headers) in ways {
        let mut client = sign_in(headers).connected();
        let request = json!({"user": "ann", "sid": sid, "revoke_until": token::now() + 600});
        gateway.api("disconnect", request);
        assert_eq!(client.disconnect_code(), 3503);
        assert_eq!(sign_in(headers).disconnect_code(), 3500);
    }
}

#[test]
fn checks_share_the_cap_on_webhook_calls() {
    let (site, gateway) = start(json!({"limits.webhook_calls": 1}));
    let first = open(&gateway, "session=1");
    let call = site.expect("/whoami");
    let second = open(&gateway, "session=2");
    gateway.wait_for_metric("doorbell_connections", 2);
    assert_eq!(gateway.metric("doorbell_webhook_calls_in_flight"), 1.0);
    assert!(site.is_idle());
    call.respond_with_headers(200, &["X-User: ann"]);
    site.expect("/whoami").respond_with_headers(200, &["X-User: bob"]);
    assert_eq!(first.connected().channels(), ["#ann"]);
    assert_eq!(second.connected().channels(), ["#bob"]);
}

#[test]
fn strangers_leave_a_share_of_the_calls_to_those_who_are_in() {
    let backend = Backend::start();
    let (site, gateway) = start(json!({"limits.webhook_calls": 4,
        "channel.proxy.subscribe.endpoint": backend.url("/hook"),
        "channel.without_namespace.subscribe_proxy_enabled": true}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let _strangers: Vec<_> = (0..8).map(|_| open(&gateway, "session=junk")).collect();
    let _unanswered = [(); 3].map(|()| site.expect("/whoami"));
    ann.send("subscribe", json!({"channel": "news"}));
    backend.expect("/hook").answer(json!({"result": {}}));
    ann.result("subscribe");
    assert!(site.is_idle());
}

#[test]
fn check_that_waited_for_its_turn_still_has_its_whole_timeout() {
    let (site, gateway) =
        start(json!({"limits.webhook_calls": 1, "client.session_check.timeout": "3s"}));
    let mut first = open(&gateway, "session=1");
    let _unanswered = site.expect("/whoami");
    // The site is slow, so the next two come when half of the first one's time is gone.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    let second = open(&gateway, "session=2");
    gateway.wait_for_metric("doorbell_connections", 2);
    let mut third = open(&gateway, "session=3");
    assert_eq!(first.disconnect_code(), 3004);
    let call = site.expect("/whoami");
    assert_eq!(third.disconnect_code(), 3004);
    call.respond_with_headers(200, &["X-User: bob"]);
    second.connected();
    assert!(site.is_idle());
}

fn start(mut settings: Value) -> (Backend, Gateway) {
    let site = Backend::start();
    settings["client.session_check.url"] = json!(site.url("/whoami"));
    settings.as_object_mut().unwrap().entry("client.session_check.timeout").or_insert(json!("20s"));
    (site, Gateway::with(settings))
}

fn open(gateway: &Gateway, cookies: &str) -> Client {
    gateway.upgrade("/notify").header("Cookie", cookies).open()
}
