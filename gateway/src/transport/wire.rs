//! The bytes that a message becomes on one kind of connection.

use bytes::Bytes;
use prost::Message;
use serde::Serialize;
use ws_codec::{HEADER_BYTES_MAX, Opcode, Role, Rules};

use crate::config::{Config, WebSocket};
use crate::hub::Event;
use crate::protocol::{Disconnect, Format, Framing, Push, PushBody, Reply};

/// A format and its framing. Connections with equal wires share an event's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wire {
    pub format: Format,
    pub framing: Framing,
}

impl Wire {
    /// Like [`push`](Self::push), but made once for all who share this wire.
    pub fn event(self, event: &Event, config: &Config) -> Option<Bytes> {
        event.encoded((self.framing as u8) << 4 | self.format as u8, |push| self.push(push, config))
    }

    /// Whether `event` is sent with a cursor, which is each client's own.
    pub fn has_ids(self, event: &Event) -> bool {
        self == Self { format: Format::Notify, framing: Framing::Sse } && event.epoch != 0
    }

    /// What frames a WebSocket client may send.
    pub fn rules(self, config: &Config) -> Rules {
        let options = self.options(config);
        let rules = Rules::new(Role::Server, options.message_size_limit);
        match (self.framing, options.decompressed_message_size_limit) {
            (Framing::Deflated, 0) => {
                rules.with_deflate(options.message_size_limit.saturating_mul(10))
            }
            (Framing::Deflated, limit) => rules.with_deflate(limit),
            _ => rules,
        }
    }

    /// The section of the configuration for this format's WebSocket endpoint.
    pub fn options(self, config: &Config) -> &WebSocket {
        if self.format.has_replies() { &config.websocket } else { &config.uni_websocket }
    }

    /// `None` if a payload is binary and the format cannot carry that.
    pub fn push(self, push: &Push, config: &Config) -> Option<Bytes> {
        let message = self.encode(push).or_else(|| self.encode(&push.without_binary_info()))?;
        Some(self.frame(message, config))
    }

    fn encode(self, push: &Push) -> Option<Vec<u8>> {
        /// A reply with no id, which borrows its push.
        #[derive(Serialize)]
        struct Wrapped<'a> {
            push: &'a Push,
        }
        match self.format {
            Format::Notify => to_json(push, push).or_else(|| in_base64(push)),
            Format::Unidirectional => to_json(push, push),
            Format::Json => to_json(&Wrapped { push }, push),
            Format::Protobuf => {
                let field =
                    [&[PUSH_FIELD_KEY], &push.encode_length_delimited_to_vec()[..]].concat();
                let mut message = Vec::with_capacity(field.len() + 4);
                prost::encode_length_delimiter(field.len(), &mut message).ok()?;
                Some([message, field].concat())
            }
        }
    }

    pub fn reply(self, reply: &Reply, config: &Config) -> Option<Bytes> {
        let message = match self.format {
            Format::Protobuf => reply.encode_length_delimited_to_vec(),
            _ => serde_json::to_vec(reply)
                .or_else(|_| serde_json::to_vec(&reply.without_binary_info()))
                .ok()?,
        };
        Some(self.frame(message, config))
    }

    /// An empty message, which a script can see, or a ping frame, which a browser answers even
    /// while a background tab's scripts are frozen, or both.
    pub fn heartbeat(self, frame_pings: bool) -> Bytes {
        Bytes::from_static(match (self.framing, self.format) {
            (Framing::Sse, _) => b"data: {}\n\n",
            (Framing::Stream, Format::Protobuf) => b"\x00",
            (Framing::Stream | Framing::Poll, _) => b"{}\n",
            (_, Format::Notify | Format::Unidirectional) => b"\x81\x02{}\x89\x00",
            _ if frame_pings => b"\x89\x00",
            (_, Format::Json) => b"\x81\x02{}",
            (_, Format::Protobuf) => b"\x82\x01\x00",
        })
    }

    /// Whether the client has a way to answer a heartbeat.
    pub fn has_pongs(self) -> bool {
        self.framing.is_websocket() || self.format.has_replies()
    }

    pub fn pong(self, payload: &[u8]) -> Bytes {
        frame(Opcode::Pong, payload)
    }

    /// The last bytes of a connection that we end.
    pub fn disconnect(self, disconnect: &Disconnect, config: &Config) -> Bytes {
        let options = self.options(config);
        let (push, close) = match self.format {
            _ if !self.framing.is_websocket() => (true, false),
            Format::Notify => (true, true),
            Format::Unidirectional => {
                (!options.disable_disconnect_push, !options.disable_closing_handshake)
            }
            Format::Json | Format::Protobuf => (false, true),
        };
        let push = push
            .then(|| self.push(&PushBody::Disconnect(disconnect.clone()).into(), config))
            .flatten();
        let close = close.then(|| self.close(Some((disconnect.code as u16, &disconnect.reason))));
        [push.unwrap_or_default(), close.unwrap_or_default()].concat().into()
    }

    /// A bare close frame, for what is settled by WebSocket's own rules.
    pub fn close(self, status: Option<(u16, &str)>) -> Bytes {
        let mut out = Vec::new();
        ws_codec::write_close(status, None, &mut out);
        out.into()
    }

    /// JSON here has no line break, in a payload or out of one, so no text can become a line of a
    /// stream's own syntax.
    fn frame(self, mut message: Vec<u8>, config: &Config) -> Bytes {
        let opcode = if self.format == Format::Protobuf { Opcode::Binary } else { Opcode::Text };
        let options = self.options(config);
        match self.framing {
            Framing::Deflated if message.len() >= options.compression_min_size => {
                let mut out = Vec::new();
                ws_codec::write_deflated_frame(
                    opcode,
                    &message,
                    options.compression_level,
                    &mut out,
                );
                out.into()
            }
            Framing::WebSocket | Framing::Deflated => frame(opcode, &message),
            Framing::Sse => [b"data: ", &message[..], b"\n\n"].concat().into(),
            Framing::Stream if self.format != Format::Protobuf => {
                message.push(b'\n');
                message.into()
            }
            Framing::Stream | Framing::Poll => message.into(),
        }
    }
}

fn frame(opcode: Opcode, payload: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(HEADER_BYTES_MAX + payload.len());
    ws_codec::write_frame(opcode, payload, None, &mut out);
    out.into()
}

/// Writes `value`, which holds `push`, into a buffer that need not grow.
fn to_json(value: &impl Serialize, push: &Push) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(
        push.publication().map_or(0, |found| found.size()) + push.channel.len() + ENVELOPE_BYTES,
    );
    serde_json::to_writer(&mut out, value).ok().map(|()| out)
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
/// Room for the rest of a usual push.
const ENVELOPE_BYTES: usize = 192;
