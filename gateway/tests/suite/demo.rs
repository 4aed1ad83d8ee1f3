//! The server side of `doorbell demo`.

use std::process::Command;

use crate::support::*;

#[test]
fn link_sets_the_cookie_that_opens_notify() {
    let Demo { gateway, link, .. } = Demo::start("");
    assert!(gateway.address.ip().is_loopback());
    let response = http().get(link).send().unwrap();
    assert!(response.status().is_redirection());
    assert_eq!(response.headers()["location"], "/");

    let cookie = response.headers()["set-cookie"].to_str().unwrap();
    assert_contains(cookie, "HttpOnly");
    let upgrade = gateway.upgrade("/notify").header("Cookie", cookie.split(';').next().unwrap());
    assert_eq!(upgrade.open().connected().channels(), ["#demo"]);
}

#[test]
fn each_run_has_its_own_secret() {
    let (first, second) = (Demo::start(""), Demo::start(""));
    assert_eq!(second.gateway.open(first.token()).disconnect_code(), 3500);
}

#[test]
fn sign_in_does_not_copy_arbitrary_text_into_a_header() {
    let demo = Demo::start("");
    let url = demo.gateway.url("/signin?token=a%3B%20Domain=test%0D%0AX-Extra:%201");
    let response = http().get(url).send().unwrap();
    assert!(response.status().is_client_error(), "{response:?}");
    assert!(!response.headers().contains_key("set-cookie"));
}

#[test]
#[ignore = "needs curl; run scripts/test"]
fn printed_curl_line_rings_the_inbox() {
    let demo = Demo::start("");
    let mut client = demo.gateway.open(demo.token()).connected();
    let mut shell = Command::new("sh");
    assert!(
        Process::spawn(shell.args(["-c", &demo.curl_line]).env("no_proxy", "*")).wait().success()
    );
    let mail = client.data();
    assert!(["from", "subject", "snippet"].iter().all(|field| mail[field].is_string()), "{mail}");
}

#[test]
fn send_needs_the_cookie() {
    let demo = Demo::start("");
    let mut client = demo.gateway.open(demo.token()).connected();
    let mail = |subject| json!({"from": "Test", "subject": subject, "snippet": "…"});
    let send = |cookie: &str, subject| {
        let request = http().post(demo.gateway.url("/demo/send")).header("Cookie", cookie);
        request.json(&mail(subject)).send().unwrap().status()
    };
    assert!(send("theme=dark", "no cookie").is_client_error());
    assert!(send(&format!("doorbell_token={}", token::of("demo")), "forged").is_client_error());
    assert!(send(&format!("doorbell_token={}", demo.token()), "signed in").is_success());
    assert_eq!(client.data(), mail("signed in"));
}

#[test]
fn journal_is_the_signed_in_users_own() {
    let demo = Demo::start("");
    let mut client = demo.gateway.open(demo.token()).connected();
    let cookie = format!("doorbell_token={}", demo.token());
    let send = http().post(demo.gateway.url("/demo/send")).header("Cookie", &cookie);
    assert!(send.body("1").send().unwrap().status().is_success());
    let id = client.event_after_resyncs()["id"].take();

    assert_eq!(demo.gateway.status("/demo/journal"), 401);
    eventually("the mail is in the journal", || {
        let read = http().get(demo.gateway.url("/demo/journal")).header("Cookie", &cookie);
        read.send().unwrap().text().unwrap().contains(id.as_str().unwrap())
    });
}

#[test]
fn page_is_built_in_and_allows_nothing_inline() {
    let demo = Demo::start("");
    let get = |path| http().get(demo.gateway.url(path)).send().unwrap().headers().clone();
    for (path, kind) in [("/", "text/html"), ("/demo.css", "text/css"), ("/demo.js", "javascript")]
    {
        assert_contains(get(path)["content-type"].to_str().unwrap(), kind);
    }
    let policy = get("/")["content-security-policy"].to_str().unwrap().to_owned();
    assert!(policy.contains("default-src") && !policy.contains("unsafe"), "{policy}");
}

#[test]
fn foreign_host_is_refused() {
    let demo = Demo::start("");
    let port = demo.gateway.address.port();
    let status = |request: String, host: &str| {
        let request = request.replace("Host: localhost", &format!("Host: {host}:{port}"));
        Raw::connect(demo.gateway.address).send(request).response().status
    };
    assert_eq!(status(raw::get("/", ""), "localhost"), 200);
    for host in ["other.test", "localhost.other.test"] {
        assert_eq!(status(raw::get("/", ""), host), 403);
        assert_eq!(status(raw::upgrade(demo.token()), host), 403);
    }
}

#[test]
fn demo_routes_do_not_exist_under_serve() {
    let gateway = Gateway::start();
    for path in ["/", "/demo.js", "/demo.css", &format!("/signin?token={}", token::of("ann"))] {
        assert_eq!(gateway.status(path), 404, "{path}");
    }
    assert_eq!(gateway.status("/demo/journal"), 404);
    assert_eq!(gateway.post("/demo/send", "{}").status(), 404);
}
