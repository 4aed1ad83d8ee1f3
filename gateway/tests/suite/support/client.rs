//! A well-behaved `/notify` client, on tungstenite.

use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use tungstenite::{ClientRequestBuilder, Error, HandshakeError, Message, WebSocket};

use super::{PATIENCE, Value, json};

/// An upgrade request that has not been sent yet.
pub struct Upgrade {
    address: SocketAddr,
    request: ClientRequestBuilder,
}

impl Upgrade {
    pub fn new(address: SocketAddr, target: &str) -> Self {
        let uri = format!("ws://{address}{target}").parse().unwrap();
        Self { address, request: ClientRequestBuilder::new(uri) }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.with_header(name, value), ..self }
    }

    /// Sends the request, which must get 101.
    #[track_caller]
    pub fn open(self) -> Client {
        self.send().expect("the upgrade is accepted")
    }

    pub fn status(self) -> u16 {
        self.send().err().unwrap_or(101)
    }

    fn send(self) -> Result<Client, u16> {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        match tungstenite::client(self.request, stream) {
            Ok((socket, _)) => Ok(Client { socket, connect: Value::Null }),
            Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
            Err(error) => panic!("the upgrade got no answer: {error}"),
        }
    }
}

/// Answers pings while it is being read, as a browser does, and sends nothing else unasked.
pub struct Client {
    pub socket: WebSocket<TcpStream>,
    /// The body of the `connect` push, once [`Self::connected`] has read it.
    pub connect: Value,
}

impl Client {
    /// Reads the `connect` push, which must come next.
    #[track_caller]
    pub fn connected(mut self) -> Self {
        self.connect = self.expect("connect");
        self
    }

    /// The channels that the `connect` push named, sorted.
    pub fn channels(&self) -> Vec<&str> {
        let subs = self.connect["subs"].as_object().unwrap();
        let mut channels: Vec<_> = subs.keys().map(String::as_str).collect();
        channels.sort_unstable();
        channels
    }

    pub fn send(&mut self, message: impl Into<Message>) {
        self.socket.send(message.into()).unwrap();
    }

    pub fn send_token(&mut self, token: &str) {
        self.send(json!({"token": token}).to_string());
    }

    /// The next message as it was written, which may be a heartbeat.
    #[track_caller]
    pub fn text(&mut self) -> String {
        match self.message() {
            Message::Text(text) => text.to_string(),
            other => panic!("expected text, got {other:?}"),
        }
    }

    /// The next push that is not a heartbeat.
    #[track_caller]
    pub fn push(&mut self) -> Value {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let text = self.text();
            if text != "{}" {
                return serde_json::from_str(&text).unwrap();
            }
        }
        panic!("nothing came but heartbeats");
    }

    /// The body of the next push, which must be of this kind.
    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        let push = self.push();
        push.get(kind).unwrap_or_else(|| panic!("expected {kind}, got {push}")).clone()
    }

    /// The payload of the next push, which must be a publication.
    #[track_caller]
    pub fn data(&mut self) -> Value {
        self.expect("pub")["data"].take()
    }

    /// The next publication, which only resyncs may come before.
    #[track_caller]
    pub fn event_after_resyncs(&mut self) -> Value {
        let mut pushes = std::iter::repeat_with(|| self.push()).take(100);
        let push = pushes.find(|push| push["resync"].is_null()).unwrap();
        push.get("pub").unwrap_or_else(|| panic!("expected pub, got {push}")).clone()
    }

    /// Reads a `disconnect` push and a close frame that agrees with it, and returns their code.
    #[track_caller]
    pub fn disconnect_code(&mut self) -> u16 {
        let push = self.expect("disconnect");
        let Message::Close(Some(frame)) = self.message() else { panic!("no close after {push}") };
        let code = u16::from(frame.code);
        assert_eq!(push, json!({"code": code, "reason": frame.reason.as_str()}));
        assert!(!frame.reason.is_empty(), "close {code} has no reason");
        let _ = self.socket.flush(); // Sends the answering close, if the gateway still listens.
        code
    }

    #[track_caller]
    fn message(&mut self) -> Message {
        loop {
            match self.socket.read().expect("a message arrives") {
                Message::Ping(_) | Message::Pong(_) => {}
                message => return message,
            }
        }
    }
}
