//! A client of `/connection/websocket` that writes the SDKs' JSON commands by hand.

use std::collections::VecDeque;

use tungstenite::Message;

use super::{Client, Gateway, Value, json, token};

pub struct Sdk {
    pub client: Client,
    /// The result of `connect`, once [`Self::connected`] has read it.
    pub connect: Value,
    last_id: u32,
    unread: VecDeque<Value>,
}

impl Sdk {
    /// Upgrades, and sends nothing.
    pub fn open(gateway: &Gateway) -> Self {
        Self::over(gateway.upgrade("/connection/websocket").open())
    }

    pub fn over(client: Client) -> Self {
        Self { client, connect: Value::Null, last_id: 0, unread: VecDeque::new() }
    }

    #[track_caller]
    pub fn sign_in(gateway: &Gateway, user: &str) -> Self {
        Self::with_claims(gateway, json!({"sub": user}))
    }

    #[track_caller]
    pub fn with_claims(gateway: &Gateway, claims: Value) -> Self {
        let mut sdk = Self::open(gateway);
        sdk.send("connect", json!({"token": token::with(claims)}));
        sdk.connected()
    }

    #[track_caller]
    pub fn connected(mut self) -> Self {
        self.connect = self.result("connect");
        self
    }

    pub fn id(&self) -> &str {
        self.connect["client"].as_str().unwrap()
    }

    pub fn send(&mut self, method: &str, request: Value) -> &mut Self {
        self.last_id += 1;
        self.client.send(json!({"id": self.last_id, method: request}).to_string());
        self
    }

    /// Sends a command, which must succeed.
    #[track_caller]
    pub fn call(&mut self, method: &str, request: Value) -> Value {
        self.send(method, request).result(method)
    }

    #[track_caller]
    pub fn subscribe(&mut self, channel: &str) -> Value {
        self.call("subscribe", json!({"channel": channel}))
    }

    /// Sends a command, and returns its error's code, or 0 if it succeeds.
    #[track_caller]
    pub fn code(&mut self, method: &str, request: Value) -> u64 {
        self.send(method, request).reply()["error"]["code"].as_u64().unwrap_or(0)
    }

    /// What the reply to the last command holds under `key`.
    #[track_caller]
    pub fn result(&mut self, key: &str) -> Value {
        let reply = self.reply();
        reply.get(key).unwrap_or_else(|| panic!("expected {key}, got {reply}")).clone()
    }

    /// The next message, which must be a push.
    #[track_caller]
    pub fn push(&mut self) -> Value {
        let message = self.message();
        message.get("push").unwrap_or_else(|| panic!("expected a push, got {message}")).clone()
    }

    /// The next reply, push or ping.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        if self.unread.is_empty() {
            let text = self.client.text();
            self.unread.extend(text.split('\n').map(|line| line.parse::<Value>().unwrap()));
        }
        self.unread.pop_front().unwrap()
    }

    /// Asserts that the next thing it hears is an event published to `channel` now.
    #[track_caller]
    pub fn assert_hears(&mut self, gateway: &Gateway, channel: &str) {
        gateway.publish(channel, "marker");
        let push = self.push();
        assert!(push["channel"] == channel && push["pub"]["data"] == "marker", "{push}");
    }

    /// Reads a close frame, which must come next, and returns its code.
    #[track_caller]
    pub fn close_code(&mut self) -> u16 {
        self.close().0
    }

    #[track_caller]
    pub fn close(&mut self) -> (u16, String) {
        assert_eq!(self.unread.front(), None);
        match self.client.socket.read().expect("a close arrives") {
            Message::Close(Some(frame)) if !frame.reason.is_empty() => {
                (frame.code.into(), frame.reason.to_string())
            }
            other => panic!("expected a close with a reason, got {other:?}"),
        }
    }

    #[track_caller]
    fn reply(&mut self) -> Value {
        let reply = self.message();
        assert_eq!(reply["id"], self.last_id, "{reply}");
        reply
    }
}
