//! The bytes that a message becomes on one kind of connection.

use bytes::Bytes;
use prost::Message;
use serde::Serialize;
use ws_codec::{HEADER_BYTES_MAX, Opcode};

use crate::config::UniWebSocket;
use crate::protocol::{Disconnect, Format, Push, PushBody, Reply};

/// A format and its framing. Connections with equal wires share an event's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wire {
    pub format: Format,
}

impl Wire {
    pub fn key(self) -> u8 {
        self.format as u8
    }

    /// The transport's name, as webhooks are told it.
    pub fn name(self) -> &'static str {
        if self.format.has_replies() { "websocket" } else { "uni_websocket" }
    }

    /// `None` if a payload is binary and the format cannot carry that.
    pub fn push(self, push: &Push) -> Option<Bytes> {
        /// A reply with no id, which borrows its push.
        #[derive(Serialize)]
        struct Wrapped<'a> {
            push: &'a Push,
        }
        let message = match self.format {
            Format::Notify => serde_json::to_vec(push).ok().or_else(|| in_base64(push))?,
            Format::Unidirectional => serde_json::to_vec(push).ok()?,
            Format::Json => serde_json::to_vec(&Wrapped { push }).ok()?,
            Format::Protobuf => {
                let field =
                    [&[PUSH_FIELD_KEY], &push.encode_length_delimited_to_vec()[..]].concat();
                let mut message = Vec::with_capacity(field.len() + 4);
                prost::encode_length_delimiter(field.len(), &mut message).ok()?;
                [message, field].concat()
            }
        };
        Some(self.frame(&message))
    }

    pub fn reply(self, reply: &Reply) -> Option<Bytes> {
        Some(self.frame(&match self.format {
            Format::Protobuf => reply.encode_length_delimited_to_vec(),
            _ => serde_json::to_vec(reply).ok()?,
        }))
    }

    /// An empty message, which a script can see, or a ping frame, which a browser answers even
    /// while a background tab's scripts are frozen, or both.
    pub fn heartbeat(self, frame_pings: bool) -> Bytes {
        Bytes::from_static(match self.format {
            Format::Notify | Format::Unidirectional => b"\x81\x02{}\x89\x00",
            _ if frame_pings => b"\x89\x00",
            Format::Json => b"\x81\x02{}",
            Format::Protobuf => b"\x82\x01\x00",
        })
    }

    pub fn pong(self, payload: &[u8]) -> Bytes {
        frame(Opcode::Pong, payload)
    }

    /// The last bytes of a connection that we end.
    pub fn disconnect(self, disconnect: &Disconnect, config: &UniWebSocket) -> Bytes {
        let (push, close) = match self.format {
            Format::Notify => (true, true),
            Format::Unidirectional => {
                (!config.disable_disconnect_push, !config.disable_closing_handshake)
            }
            Format::Json | Format::Protobuf => (false, true),
        };
        let push =
            push.then(|| self.push(&PushBody::Disconnect(disconnect.clone()).into())).flatten();
        let close = close.then(|| self.close(Some((disconnect.code as u16, &disconnect.reason))));
        [push.unwrap_or_default(), close.unwrap_or_default()].concat().into()
    }

    /// A bare close frame, for what is settled by WebSocket's own rules.
    pub fn close(self, status: Option<(u16, &str)>) -> Bytes {
        let mut out = Vec::new();
        ws_codec::write_close(status, None, &mut out);
        out.into()
    }

    fn frame(self, message: &[u8]) -> Bytes {
        frame(if self.format == Format::Protobuf { Opcode::Binary } else { Opcode::Text }, message)
    }
}

fn frame(opcode: Opcode, payload: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(HEADER_BYTES_MAX + payload.len());
    ws_codec::write_frame(opcode, payload, None, &mut out);
    out.into()
}

fn in_base64(push: &Push) -> Option<Vec<u8>> {
    #[derive(Serialize)]
    struct Textual<'a, P> {
        channel: &'a str,
        r#pub: P,
    }
    serde_json::to_vec(&Textual { channel: &push.channel, r#pub: push.publication()?.textual() })
        .ok()
}

/// Field 4 of a reply, length-delimited.
const PUSH_FIELD_KEY: u8 = 4 << 3 | 2;
