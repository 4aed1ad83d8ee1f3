//! Requests, upgrades and responses.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use ws_codec::{ClientHandshake, Request, RequestError, ResponseError, Upgrade, UpgradeError};

#[test]
fn the_example_of_the_rfc_gets_its_answer() {
    assert_eq!(response(None, None), RESPONSE);
}

#[test]
fn a_negotiated_header_is_present_or_absent_but_never_empty() {
    assert_eq!(response(Some(""), Some("")), RESPONSE);
    let ending = "\r\nSec-WebSocket-Protocol: chat\r\nSec-WebSocket-Extensions: x\r\n\r\n";
    assert!(response(Some("chat"), Some("x")).ends_with(ending));
}

#[test]
#[should_panic(expected = "line break")]
fn a_value_cannot_add_a_header() {
    response(Some("chat\r\nSet-Cookie: a=b"), None);
}

#[test]
fn headers_are_matched_as_browsers_and_proxies_write_them() {
    for (from, to) in [
        ("Connection: Upgrade", "Connection: keep-alive, Upgrade"),
        ("Connection: Upgrade", "Connection:keep-alive,Upgrade"),
        ("Connection: Upgrade", "Connection: keep-alive\r\nconnection: upgrade"),
        ("Upgrade: websocket", "upgrade: WebSocket"),
        ("Sec-WebSocket-Key", "Sec-Websocket-Key"),
        ("Sec-WebSocket", "sec-websocket"),
        ("==\r\n", "== \t\r\n"),
    ] {
        assert_eq!(upgrade(&REQUEST.replace(from, to)), Ok(upgrade(REQUEST).unwrap()), "{to}");
    }
}

#[test]
fn a_request_that_is_no_upgrade_is_told_why() {
    for (from, to, error, status) in [
        ("GET", "POST", UpgradeError::Method, 405),
        ("HTTP/1.1", "HTTP/1.0", UpgradeError::HttpVersion, 400),
        ("Host:", "Ghost:", UpgradeError::Host, 400),
        ("websocket", "h2c", UpgradeError::Upgrade, 400),
        ("Connection: Upgrade", "Connection: notupgrade", UpgradeError::Connection, 400),
        ("Version: 13", "Version: 8", UpgradeError::WebSocketVersion, 400),
        ("-Key:", "-Lock:", UpgradeError::Key, 400),
        ("ZQ==", "==", UpgradeError::Key, 400),
        ("ZQ==", "Z!==", UpgradeError::Key, 400),
        ("==\r\n", "==\r\nSec-WebSocket-Key: x\r\n", UpgradeError::Key, 400),
    ] {
        assert_eq!(upgrade(&REQUEST.replace(from, to)), Err(error), "{to}");
        assert_eq!(error.status(), status);
    }
}

#[test]
fn a_malformed_request_is_told_why() {
    let with_headers = |count| format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(count));
    assert_eq!(parse(&with_headers(100)).headers().count(), 100);
    for (input, error, status) in [
        ("\x16\x03\x01", RequestError::MalformedLine, 400),
        ("PRI * HTTP/2.0\r\n", RequestError::MalformedVersion, 400),
        ("GET / HTTP/1.1\r\nA b: c\r\n", RequestError::MalformedHeader, 400),
        (&with_headers(101), RequestError::TooManyHeaders, 431),
    ] {
        assert_eq!(Request::parse(input.as_bytes()).unwrap_err(), error);
        assert_eq!(error.status(), status);
    }
}

#[test]
fn a_head_is_incomplete_until_its_last_byte_and_ends_there() {
    for cut in 0..REQUEST.len() {
        assert!(Request::parse(&REQUEST.as_bytes()[..cut]).unwrap().is_none(), "cut at {cut}");
    }
    assert_eq!(parse(&format!("{REQUEST}frames")).head_len(), REQUEST.len());

    for cut in 0..RESPONSE.len() {
        assert_eq!(read_response(&RESPONSE[..cut]), Ok(None), "cut at {cut}");
    }
    assert_eq!(read_response(&format!("{RESPONSE}frames")), Ok(Some(RESPONSE.len())));
}

#[test]
fn a_request_is_taken_apart_and_its_credentials_are_not_printed() {
    let request = parse("PUT /a?token=b?c HTTP/1.0\r\nX: 1, ,2\r\nY: 3\r\nx:\t4\r\n\r\n");
    assert_eq!((request.method(), request.minor_version()), ("PUT", 0));
    assert_eq!((request.path(), request.query()), ("/a", "token=b?c"));
    assert_eq!(request.target(), "/a?token=b?c");
    assert_eq!((request.header("x"), request.header("z")), (Some(&b"1, ,2"[..]), None));
    assert_eq!(request.list("x").collect::<Vec<_>>(), [b"1", b"2", b"4"]);
    assert_eq!(format!("{request:?}"), r#"Request { method: "PUT", path: "/a", .. }"#);
    assert_eq!(parse(REQUEST).query(), "");
}

#[test]
fn a_response_that_opens_no_websocket_is_named() {
    for (from, to, error) in [
        ("HTTP/1.1", "SSH-2.0", ResponseError::Malformed),
        ("101", "503", ResponseError::Status(503)),
        ("websocket", "h2c", ResponseError::NotWebSocket),
        ("Connection: Upgrade", "Connection: close", ResponseError::NotWebSocket),
        ("s3pP", "S3pP", ResponseError::Accept),
        ("=\r\n", "=\r\nSec-WebSocket-Extensions: x\r\n", ResponseError::Extension),
    ] {
        assert_eq!(read_response(&RESPONSE.replace(from, to)), Err(error), "{to}");
    }
}

#[test]
fn a_tungstenite_server_accepts_our_request() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let handshake = ClientHandshake::new([0xfb; 16]);
    let mut request = Vec::new();
    handshake.write_request("a.example", "/?b", &[("Origin", "null")], &mut request);
    assert_eq!(Request::parse(&request).unwrap().unwrap().header("origin"), Some(&b"null"[..]));
    ours.write_all(&request).unwrap();

    drop(tungstenite::accept(theirs).unwrap());
    let mut response = Vec::new();
    ours.read_to_end(&mut response).unwrap();
    assert_eq!(handshake.read_response(&response), Ok(Some(response.len())));
}

#[test]
fn a_tungstenite_client_accepts_our_response() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let client = thread::spawn(|| tungstenite::client("ws://a.example/", theirs).unwrap().1);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        assert_eq!((&ours).take(1).read_to_string(&mut request).unwrap(), 1);
    }
    let mut response = Vec::new();
    upgrade(&request).unwrap().write_response(None, None, &mut response);
    ours.write_all(&response).unwrap();
    assert_eq!(client.join().unwrap().status(), 101);
}

fn parse(request: &str) -> Request<'_> {
    Request::parse(request.as_bytes()).unwrap().unwrap()
}

fn upgrade(request: &str) -> Result<Upgrade, UpgradeError> {
    parse(request).upgrade()
}

fn response(protocol: Option<&str>, extensions: Option<&str>) -> String {
    let mut out = Vec::new();
    upgrade(REQUEST).unwrap().write_response(protocol, extensions, &mut out);
    String::from_utf8(out).unwrap()
}

fn read_response(response: &str) -> Result<Option<usize>, ResponseError> {
    ClientHandshake::new(*b"the sample nonce").read_response(response.as_bytes())
}

/// The key and its answer are those of RFC 6455, section 1.3.
const REQUEST: &str = "GET /chat HTTP/1.1\r\n\
    Host: server.example.com\r\n\
    Upgrade: websocket\r\n\
    Connection: Upgrade\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\n\r\n";
const RESPONSE: &str = "HTTP/1.1 101 Switching Protocols\r\n\
    Upgrade: websocket\r\n\
    Connection: Upgrade\r\n\
    Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";
