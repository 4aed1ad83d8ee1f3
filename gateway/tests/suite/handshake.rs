//! The upgrade, as browsers and proxies really write it.

use std::io::Write;

use crate::support::raw::{FIN, PING, TEXT, UPGRADE_HEADERS, frame};
use crate::support::token::Key;
use crate::support::*;

#[test]
fn upgrade_headers_are_token_lists_in_any_case() {
    let gateway = Gateway::start();
    for (usual, variant) in [
        ("Connection: Upgrade", "Connection: keep-alive, Upgrade"),
        ("Connection: Upgrade", "Connection:keep-alive,Upgrade"),
        ("Connection: Upgrade", "connection: upgrade"),
        ("Upgrade: websocket", "Upgrade: WebSocket"),
        ("Upgrade: websocket", "upgrade: websocket"),
        ("Sec-WebSocket-Key", "Sec-Websocket-Key"),
        ("Sec-WebSocket-", "sec-websocket-"),
    ] {
        let response = answer(&gateway, &UPGRADE_HEADERS.replace(usual, variant));
        assert_eq!(response.status, 101, "{variant}");
        assert_eq!(response.header("sec-websocket-accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    }
}

#[test]
fn malformed_upgrade_is_refused_with_its_cause() {
    let gateway = Gateway::start();
    for (usual, broken, cause) in [
        ("Connection: Upgrade", "Connection: notupgrade", "connection"),
        ("dGhlIHNhbXBsZSBub25jZQ==", "short", "key"),
        ("Sec-WebSocket-Key", "X-Key", "key"),
    ] {
        let response = answer(&gateway, &UPGRADE_HEADERS.replace(usual, broken));
        assert_eq!(response.status, 400, "{broken}");
        assert_contains(&response.body.to_lowercase(), cause);
    }
}

#[test]
fn other_websocket_version_is_told_the_supported_one() {
    let response = answer(&Gateway::start(), &UPGRADE_HEADERS.replace(": 13", ": 8"));
    assert_eq!((response.status, response.header("sec-websocket-version")), (400, Some("13")));
}

#[test]
fn nothing_is_negotiated() {
    let offers = "Sec-WebSocket-Extensions: permessage-deflate\r\nSec-WebSocket-Protocol: chat\r\n";
    let response = answer(&Gateway::start(), &format!("{UPGRADE_HEADERS}{offers}"));
    assert_eq!(response.status, 101);
    assert_eq!(response.header("sec-websocket-extensions"), None);
    assert_eq!(response.header("sec-websocket-protocol"), None);
}

#[test]
fn request_that_is_not_http_gets_400_and_harms_nobody() {
    let gateway = Gateway::start();
    let mut bystander = gateway.connect("ann");
    for request in [&b"\x16\x03\x01\x02\x00\x01"[..], b"GET /notify HTTP/1.1\r\nno colon\r\n\r\n"] {
        let response = Raw::connect(gateway.address).send(request).response();
        assert_eq!(response.status, 400);
        assert_ne!(response.body, "");
    }
    gateway.wait_for_metric(r#"doorbell_refused_total{reason="bad_request"}"#, 2);
    gateway.assert_reaches("#ann", &mut bystander);
}

#[test]
fn large_cookie_in_small_pieces_signs_in() {
    let gateway = Gateway::with(json!({"runtime.reactors": 1}));
    let cookie = format!("junk={}; doorbell_token={}", "x".repeat(16 * 1024), token::of("ann"));
    let request = raw::get("/notify", &format!("Cookie: {cookie}\r\n{UPGRADE_HEADERS}"));

    let mut witness = Raw::sign_in(&gateway, "bob");
    let mut client = Raw::connect(gateway.address);
    for piece in request.as_bytes().chunks(1400) {
        client.send(piece);
        // A round trip through the only reactor lets it read each piece apart from the next.
        witness.send(frame(FIN | PING, "")).expect_pong("");
    }
    client.expect_connected();
}

#[test]
fn headers_over_the_limit_get_a_readable_431() {
    let gateway = Gateway::start();
    let cookie = format!("Cookie: junk={}\r\n", "x".repeat(100_000));
    let response = answer(&gateway, &format!("{cookie}{UPGRADE_HEADERS}"));
    assert_eq!(response.status, 431);
    assert_contains(&response.body.to_lowercase(), "header");
    gateway.wait_for_metric(r#"doorbell_refused_total{reason="header_size"}"#, 1);
}

#[test]
fn trickling_bytes_does_not_extend_the_handshake_deadline() {
    let gateway = Gateway::with(json!({"limits.handshake_timeout": "300ms"}));
    let mut client = Raw::connect(gateway.address);
    client.send("GET /notify HTTP/1.1\r\nX-Slow: ");
    eventually("the gateway hangs up", || client.stream().write(b"x").is_err());
}

#[test]
fn frames_sent_along_with_the_request_are_handled_in_order() {
    let key = Key::ecdsa("ES256");
    let gateway = Gateway::with(json!({"client.token.ecdsa_public_key": key.public_pem()}));
    // An HMAC token can be checked at once, while an ECDSA one is answered later by a worker.
    for token in [token::of("ann"), key.sign("ES256", &json!({"sub": "ann"}))] {
        let renewal = frame(FIN | TEXT, json!({"token": token}).to_string());
        let last = json!({"token": token::with(json!({"sub": "ann", "channels": ["news"]}))});
        let last = frame(FIN | TEXT, last.to_string());
        let (early, late) = last.split_at(last.len() / 2);
        let ping = frame(FIN | PING, "early");

        let mut client = Raw::connect(gateway.address);
        client.send([raw::upgrade(&token).as_bytes(), &renewal, &ping, early].concat());
        client.expect_connected();
        client.expect("refresh");
        client.expect_pong("early");

        client.send(late);
        let answers = [client.frame().1, client.frame().1].concat();
        assert_contains(str::from_utf8(&answers).unwrap(), r#""channel":"news""#);
    }
}

fn answer(gateway: &Gateway, headers: &str) -> raw::Response {
    Raw::connect(gateway.address).send(raw::get("/notify", headers)).response()
}
