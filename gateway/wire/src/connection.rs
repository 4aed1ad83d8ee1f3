//! The bytes that a message becomes on one kind of connection.

use bytes::Bytes;
use doorbell_core::hub::Post;
use doorbell_core::session::{CursorUse, Form, Message, Phase, Profile, RequestId};
use doorbell_core::{Cursor, Disconnect};
use ws_codec::{HEADER_BYTES_MAX, Opcode, Role, Rules};

use crate::options::{Options, WebSocket};
use crate::{Format, Protocol, WebSocketEnding, socketio};

/// A kind of connection: a protocol, and what carries it. Equal wires share an event's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wire {
    pub format: Format,
    pub framing: Framing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    #[default]
    WebSocket,
    /// WebSocket with permessage-deflate.
    Deflated,
    Sse,
    /// A response of lines, or of binary messages that carry their own length.
    Stream,
    Poll,
    /// A request that brings receipts, and is answered by a status alone.
    Receipts,
    /// Engine.IO's long polling. The session outlasts its requests, and its messages wait for them.
    Polled,
}

impl Framing {
    /// The order is part of the handover format.
    pub const ALL: [Self; 7] = [
        Self::WebSocket,
        Self::Deflated,
        Self::Sse,
        Self::Stream,
        Self::Poll,
        Self::Receipts,
        Self::Polled,
    ];

    pub fn is_websocket(self) -> bool {
        matches!(self, Self::WebSocket | Self::Deflated)
    }

    pub(crate) fn title(self) -> &'static str {
        ["websocket", "websocket", "sse", "http_stream", "poll", "receipts", "poll"][self as usize]
    }
}

impl Wire {
    pub fn protocol(self) -> &'static dyn Protocol {
        self.format.protocol()
    }

    pub fn profile(self) -> Profile {
        self.protocol().profile(self.framing)
    }

    /// An event's bytes. They are made once for all who share this wire, unless `cursor` goes in them.
    pub fn event(
        self,
        post: &Post,
        form: Form,
        cursor: Option<&Cursor>,
        options: &Options,
    ) -> Option<Bytes> {
        if let Some(cursor) = cursor.filter(|it| self.embeds(it)) {
            let bare =
                Self { framing: Framing::Polled, ..self }.event(post, form, None, options)?;
            return Some(self.frame(self.protocol().add_cursor(&bare, cursor), options));
        }
        let form_number = match form {
            Form::Plain => 0,
            Form::Whole => 1,
            Form::Patch(_) => 2,
        };
        let key = form_number << 8 | (self.framing as u16) << 4 | self.format as u16;
        let encode = |event: &_| self.protocol().encode_event(event, post.epoch, form);
        post.encoded(key, |event| Some(self.frame(encode(event)?, options)))
    }

    pub fn message(
        self,
        id: Option<RequestId>,
        what: Message,
        cursor: Option<&Cursor>,
        options: &Options,
    ) -> Option<Bytes> {
        let encoded = match what {
            Message::Replayed(event) => self.protocol().encode_event(&event, 0, Form::Plain),
            message => self.protocol().encode(id, message),
        };
        Some(match cursor.filter(|it| self.embeds(it)) {
            Some(cursor) => self.frame(self.protocol().add_cursor(&encoded?, cursor), options),
            None => self.frame(encoded?, options),
        })
    }

    /// Whether `post` is sent with a cursor, which is each client's own.
    pub fn needs_cursor(self, post: &Post) -> bool {
        if self.format == Format::SocketIo {
            return post.epoch != 0
                || post.body.publication().is_some_and(socketio::may_end_in_text);
        }
        let is_stored_and_sse = post.epoch != 0 && self.framing == Framing::Sse;
        is_stored_and_sse && self.profile().cursor == CursorUse::WithEachEvent
    }

    /// What frames a WebSocket client may send.
    pub fn rules(self, options: &Options) -> Rules {
        let options = self.websocket(options);
        let (plain, inflated) =
            (options.message_size_limit, options.decompressed_message_size_limit);
        let inflated = if inflated == 0 { plain.saturating_mul(10) } else { inflated };
        let rules = Rules::new(Role::Server, plain);
        if self.framing == Framing::Deflated { rules.with_deflate(inflated) } else { rules }
    }

    pub fn heartbeat(self) -> Bytes {
        Bytes::from_static(self.protocol().heartbeat(self.framing))
    }

    /// Whether the client has a way to answer a heartbeat.
    pub fn has_pongs(self) -> bool {
        self.framing.is_websocket() || self.protocol().has_emulation()
    }

    pub fn pong(self, payload: &[u8]) -> Bytes {
        let mut out = Vec::new();
        ws_codec::write_frame(Opcode::Pong, payload, None, &mut out);
        out.into()
    }

    /// The last bytes of a connection that we end.
    pub fn disconnect(self, disconnect: &Disconnect, phase: Phase, options: &Options) -> Bytes {
        let WebSocketEnding { by_message, by_frame } = match self.framing.is_websocket() {
            true => self.protocol().ends_websocket_with(self.websocket(options)),
            false => WebSocketEnding { by_message: true, by_frame: false },
        };
        let message =
            by_message.then(|| self.protocol().encode_disconnect(disconnect, phase)).flatten();
        let message = message.map(|message| self.frame(message, options));
        let close =
            by_frame.then(|| self.close(Some((disconnect.code as u16, &disconnect.reason))));
        [message.unwrap_or_default(), close.unwrap_or_default()].concat().into()
    }

    /// A bare close frame, for what is settled by WebSocket's own rules.
    pub fn close(self, status: Option<(u16, &str)>) -> Bytes {
        let mut out = Vec::new();
        ws_codec::write_close(status, None, &mut out);
        out.into()
    }

    pub(crate) fn websocket(self, options: &Options) -> &WebSocket {
        self.protocol().websocket(&options.endpoints)
    }

    /// Whether `cursor` goes inside a message, and not beside it as in server-sent events.
    fn embeds(self, cursor: &Cursor) -> bool {
        self.framing != Framing::Sse && cursor.channels() > 0
    }

    /// Wraps an encoded message in this connection's framing. Our JSON never has a line break, even
    /// in a payload, so a user's data cannot forge a line of an SSE or HTTP stream.
    pub fn frame(self, mut message: Vec<u8>, options: &Options) -> Bytes {
        match self.framing {
            _ if message.is_empty() => Bytes::new(),
            Framing::WebSocket | Framing::Deflated => self.frame_for_websocket(&message, options),
            Framing::Sse => [b"data: ", &message[..], b"\n\n"].concat().into(),
            Framing::Stream if !self.protocol().is_binary() => {
                message.push(b'\n');
                message.into()
            }
            Framing::Stream | Framing::Poll | Framing::Receipts | Framing::Polled => message.into(),
        }
    }

    fn frame_for_websocket(self, message: &[u8], options: &Options) -> Bytes {
        let options = self.websocket(options);
        let deflates =
            |size: usize| self.framing == Framing::Deflated && size >= options.compression_min_size;
        let capacity = if deflates(message.len()) { 0 } else { HEADER_BYTES_MAX + message.len() };
        let mut out = Vec::with_capacity(capacity);
        self.protocol().split_for_websocket(message, &mut |opcode, part| {
            if deflates(part.len()) {
                ws_codec::write_deflated_frame(opcode, part, options.compression_level, &mut out)
            } else {
                ws_codec::write_frame(opcode, part, None, &mut out)
            }
        });
        out.into()
    }
}
