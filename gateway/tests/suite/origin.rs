//! Which pages may open a socket.

use crate::support::*;

#[test]
fn with_no_list_only_the_gateways_own_pages_pass() {
    let gateway = Gateway::start();
    assert_eq!(status_from(&gateway, &format!("http://{}", gateway.address)), 101);
    for origin in ["https://app.example.com", "http://127.0.0.1:1", "http://127.0.0.1", "null"] {
        assert_eq!(status_from(&gateway, origin), 403, "{origin}");
    }
}

#[test]
fn listed_origin_passes_whatever_the_host_and_lookalikes_do_not() {
    let gateway = Gateway::with(json!({"client.allowed_origins": ["https://App.example.com/"]}));
    assert_eq!(status_from(&gateway, "https://app.example.com"), 101);
    assert_eq!(status_from(&gateway, "https://APP.example.com"), 101);
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));

    for origin in ["null", "https://app.example.com.other.test", "http://app.example.com"] {
        assert_eq!(status_from(&gateway, origin), 403, "{origin}");
    }
    gateway.process.wait_for_log("https://app.example.com.other.test");
    gateway.wait_for_metric(r#"doorbell_refused_total{reason="origin"}"#, 3);
}

#[test]
fn star_matches_any_run_of_characters() {
    let gateway = Gateway::with(json!({"client.allowed_origins": ["https://*.example.com"]}));
    assert_eq!(status_from(&gateway, "https://a.b.example.com"), 101);
    assert_eq!(status_from(&gateway, "https://notexample.com"), 403);
    assert_eq!(status_from(&gateway, "https://a.example.com.other.test"), 403);
}

#[test]
fn cookie_does_not_count_for_an_origin_that_only_a_lone_star_let_in() {
    let gateway =
        Gateway::with(json!({"client.allowed_origins": ["*", "https://app.example.com"]}));
    let cookie = format!("doorbell_token={}", token::of("ann"));
    let open =
        |origin| gateway.upgrade("/notify").header("Origin", origin).header("Cookie", &cookie);
    assert_eq!(open("https://app.example.com").open().connected().channels(), ["#ann"]);

    let mut stranger = open("https://other.test").open();
    stranger.send_token(&token::of("bob"));
    assert_eq!(stranger.connected().channels(), ["#bob"]);
}

fn status_from(gateway: &Gateway, origin: &str) -> u16 {
    let target = format!("/notify?token={}", token::of("ann"));
    gateway.upgrade(&target).header("Origin", origin).status()
}
