//! The example as a user runs it. `scripts/autobahn` checks its conformance in depth.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tungstenite::Message;
use ws_codec::{ClientHandshake, Opcode, write_close, write_frame};

#[test]
fn a_message_larger_than_the_socket_buffers_comes_back_and_so_does_the_next() {
    let echo = Echo::start();
    let (mut socket, _) = tungstenite::client(&echo.url, echo.connect()).unwrap();
    for message in [Message::binary(vec![7; 8 << 20]), Message::text("ring")] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
}

#[test]
fn frames_sent_with_the_request_are_answered_in_order() {
    let handshake = ClientHandshake::new([1; 16]);
    let mut sent = Vec::new();
    handshake.write_request("localhost", "/", &[], &mut sent);
    write_frame(Opcode::Text, b"a", Some([1, 2, 3, 4]), &mut sent);
    write_frame(Opcode::Ping, b"b", Some([1, 2, 3, 4]), &mut sent);
    write_close(Some((1000, "")), Some([1, 2, 3, 4]), &mut sent);

    let received = Echo::start().exchange(&sent);
    let head_len = handshake.read_response(&received).unwrap().unwrap();
    assert_eq!(&received[head_len..], b"\x81\x01a\x8a\x01b\x88\x02\x03\xe8");
}

#[test]
fn a_bad_request_is_told_its_status_and_cause() {
    let echo = Echo::start();
    let endless = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(40_000));
    for (request, status, cause) in [
        ("GET / HTTP/1.1\r\nHost: a\r\n\r\n", "400", "Upgrade header"),
        ("POST / HTTP/1.1\r\nHost: a\r\n\r\n", "405", "must use GET"),
        (&endless, "431", "over 32768 bytes"),
    ] {
        let response = String::from_utf8(echo.exchange(request.as_bytes())).unwrap();
        assert!(response[9..].starts_with(status) && response.contains(cause), "{response}");
    }
}

struct Echo {
    process: Child,
    url: String,
}

impl Echo {
    fn start() -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_echo"));
        let mut process = command.arg("0").stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.strip_prefix("ws://").unwrap()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream
    }

    /// Sends `bytes` and reads until the server ends the stream.
    fn exchange(&self, bytes: &[u8]) -> Vec<u8> {
        let mut stream = self.connect();
        stream.write_all(bytes).unwrap();
        let mut received = Vec::new();
        stream.read_to_end(&mut received).unwrap();
        received
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
