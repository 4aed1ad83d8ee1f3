//! A browser, as far as the server can tell.

use serde_json::Value;
use ws_codec::{ClientHandshake, Decoder, Event, Opcode, ResponseError, Role, Rules};

use super::network::Peer;

pub struct Client {
    pub peer: Peer,
    /// The response's head, until it is whole.
    head: Option<Vec<u8>>,
    decoder: Decoder,
    is_sdk: bool,
    pub status: Option<u16>,
    /// All but heartbeats.
    pub messages: Vec<Value>,
    pub close_code: Option<u16>,
}

impl Client {
    pub fn new(peer: Peer, target: &str) -> Self {
        peer.write(&request(target));
        let is_sdk = target == "/connection/websocket";
        Self { head: Some(Vec::new()), is_sdk, status: None, ..Self::upgraded(peer) }
    }

    /// One that is past its handshake.
    pub fn upgraded(peer: Peer) -> Self {
        let (head, decoder, messages, close_code) = Default::default();
        Self { peer, head, decoder, is_sdk: false, status: Some(101), messages, close_code }
    }

    pub fn send(&mut self, message: &Value) {
        self.peer.write(&frame(Opcode::Text, message.to_string().as_bytes()));
    }

    /// Reads all that has come, and answers pings.
    pub fn read(&mut self) -> &mut Self {
        self.read_some(usize::MAX)
    }

    pub fn read_some(&mut self, limit: usize) -> &mut Self {
        let mut bytes = self.peer.read(limit);
        if let Some(head) = &mut self.head {
            head.append(&mut bytes);
            match ClientHandshake::new(NONCE).read_response(head) {
                Ok(None) => return self,
                Ok(Some(length)) => (bytes, self.status) = (head.split_off(length), Some(101)),
                Err(ResponseError::Status(status)) => self.status = Some(status),
                Err(error) => panic!("{error}"),
            }
            self.head = None;
        }
        let mut input = if self.status == Some(101) { &mut bytes[..] } else { &mut [] };
        let rules = Rules::new(Role::Client, usize::MAX);
        while let Some(event) =
            self.decoder.decode(&mut input, &rules).expect("frames are never cut")
        {
            assert_eq!(self.close_code, None, "nothing follows a close frame");
            match event {
                Event::Text(text) if text == "{}" && self.is_sdk => {
                    self.peer.write(&frame(Opcode::Text, b"{}"))
                }
                Event::Text(text) if text == "{}" => {}
                Event::Text(text) => self.messages.push(serde_json::from_str(&text).unwrap()),
                Event::Ping(payload) => self.peer.write(&frame(Opcode::Pong, &payload)),
                Event::Close(status) => self.close_code = status.map(|(code, _)| code),
                Event::Pong(_) | Event::Binary(_) => {}
            }
        }
        self
    }

    /// The kind of each message so far: `connect`, `pub` and so on.
    pub fn kinds(&self) -> Vec<&str> {
        let keys = self.messages.iter().flat_map(|message| message.as_object().unwrap().keys());
        keys.map(String::as_str).filter(|&key| key != "channel").collect()
    }
}

pub fn request(target: &str) -> Vec<u8> {
    let mut request = Vec::new();
    ClientHandshake::new(NONCE).write_request("gateway.example", target, &[], &mut request);
    request
}

pub fn frame(opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ws_codec::write_frame(opcode, payload, Some([1, 2, 3, 4]), &mut frame);
    frame
}

const NONCE: [u8; 16] = [7; 16];
