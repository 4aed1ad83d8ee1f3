//! The public port speaks enough HTTP/1.1 for any backend's client.

use crate::support::*;

#[test]
fn connection_is_kept_alive_and_pipelined_requests_keep_their_order() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    let mut backend = Raw::connect(gateway.address);
    assert_eq!(backend.send(publish(0)).response().status, 200);

    backend.send((1..100).map(|n| publish(n) + &raw::get("/missing", "")).collect::<String>());
    for _ in 1..100 {
        assert_eq!(backend.response().body.trim(), r#"{"result":{}}"#);
        assert_eq!(backend.response().status, 404);
    }
    (0..100).for_each(|n| assert_eq!(client.data(), n));
}

#[test]
fn connection_close_is_honoured() {
    let gateway = Gateway::start();
    let mut backend = Raw::connect(gateway.address);
    assert_eq!(backend.send(raw::get("/health", "Connection: close\r\n")).response().status, 200);
    assert_eq!(backend.rest(), b"");
}

#[test]
fn kept_alive_connection_can_be_upgraded() {
    let gateway = Gateway::start();
    let mut client = Raw::connect(gateway.address);
    assert_eq!(client.send(raw::get("/health", "")).response().status, 200);
    client.send(raw::upgrade(&token::of("ann"))).expect_connected();
}

#[test]
fn chunked_body_is_read() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    let mut backend = Raw::connect(gateway.address);
    backend.send(head("Transfer-Encoding: chunked"));
    for chunk in body(1).as_bytes().chunks(11) {
        backend.send(format!("{:x}\r\n", chunk.len())).send(chunk).send("\r\n");
    }
    assert_eq!(backend.send("0\r\n\r\n").response().status, 200);
    assert_eq!(backend.send(publish(2)).response().status, 200);
    assert_eq!([client.data(), client.data()], [1, 2]);
}

#[test]
fn expect_continue_is_answered_before_the_body() {
    let gateway = Gateway::start();
    let mut backend = Raw::connect(gateway.address);
    backend.send(head(&format!("Expect: 100-continue\r\nContent-Length: {}", body(1).len())));
    assert_eq!(backend.response().status, 100);
    assert_eq!(backend.send(body(1)).response().status, 200);
}

#[test]
fn body_over_the_limit_is_413() {
    let gateway = Gateway::with(json!({"limits.request_body_size": 1000}));
    let chunks = format!("258\r\n{}\r\n", " ".repeat(0x258)).repeat(2);
    for request in [head("Content-Length: 1001"), head("Transfer-Encoding: chunked") + &chunks] {
        assert_eq!(Raw::connect(gateway.address).send(request).response().status, 413);
    }
}

#[test]
fn body_of_unclear_length_is_400() {
    let gateway = Gateway::start();
    for request in [
        head("Content-Length: -1"),
        head("Content-Length: 5\r\nContent-Length: 6"),
        head("Content-Length: 5\r\nTransfer-Encoding: chunked"),
        head("Transfer-Encoding: chunked") + "not hex\r\n",
    ] {
        assert_eq!(
            Raw::connect(gateway.address).send(&request).response().status,
            400,
            "{request}"
        );
    }
}

fn publish(number: u32) -> String {
    head(&format!("Content-Length: {}", body(number).len())) + &body(number)
}

fn head(framing: &str) -> String {
    format!("POST /api/publish HTTP/1.1\r\nHost: a\r\nX-API-Key: {API_KEY}\r\n{framing}\r\n\r\n")
}

fn body(number: u32) -> String {
    json!({"channel": "#ann", "data": number}).to_string()
}
