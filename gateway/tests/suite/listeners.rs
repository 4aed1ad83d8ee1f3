//! Where the gateway can be reached: addresses, Unix sockets and a path prefix.

use std::os::unix::net::UnixListener;

use tempfile::TempDir;

use crate::support::*;

#[test]
fn clients_of_every_listener_hear_the_same_event() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("doorbell.sock");
    drop(UnixListener::bind(&path).unwrap()); // As a process that crashed leaves it.
    let gateway = Gateway::with(json!({
        "http_server.extra_addresses": ["127.0.0.2:0", format!("unix:{}", path.display())],
    }));
    let extra = gateway.process.wait_for_log("extra_address=").parse().unwrap();
    let mut tabs = [Raw::connect(gateway.address), Raw::connect(extra), Raw::connect_unix(&path)];
    tabs.iter_mut().for_each(|tab| tab.send(raw::upgrade(&token::of("ann"))).expect_connected());
    gateway.publish("#ann", 1);
    tabs.iter_mut().for_each(|tab| assert_eq!(tab.expect("pub")["data"], 1));
}

#[test]
fn file_that_is_not_a_dead_socket_is_left_alone() {
    let doorbell = Doorbell::new()
        .file("notes", "keep")
        .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
        .env("DOORBELL_HTTP_SERVER_EXTRA_ADDRESSES", "unix:notes");
    assert_contains(&doorbell.fail("serve --address 127.0.0.1 --port 0"), "extra_addresses");
    assert_eq!(std::fs::read(doorbell.path("notes")).unwrap(), b"keep");
}

#[test]
#[ignore = "needs the IPv6 address ::1; run scripts/test"]
fn ipv6_client_is_served() {
    let gateway = Gateway::with(json!({"http_server.address": "::1"}));
    assert!(gateway.address.is_ipv6());
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));
}

#[test]
fn path_prefix_may_be_passed_on_or_taken_off() {
    let gateway = Gateway::with(json!({"http_server.path_prefix": "/bell"}));
    let upgrade = |path| gateway.upgrade(&format!("{path}?token={}", token::of("ann")));
    let tabs = ["/bell/notify", "/notify"].map(|path| upgrade(path).open().connected());
    gateway.post("/bell/api/publish", json!({"channel": "#ann", "data": 1}).to_string());
    tabs.into_iter().for_each(|mut tab| assert_eq!(tab.data(), 1));
    assert_eq!(gateway.status("/bell/doorbell.js"), 200);
    assert_eq!(upgrade("/bellnotify").status(), 404);
}
