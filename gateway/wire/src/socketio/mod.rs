//! Socket.IO 4 over Engine.IO 4, so that its clients work unchanged.
//!
//! A message here is one or more of Engine.IO's packets, written as long polling has them: with
//! [`SEPARATOR`] between them, and a binary one as `b` and then base64. Over WebSocket each packet
//! is a message of its own.

mod attachments;
mod engine;
mod events;
mod requests;

use std::borrow::Cow;

pub use attachments::BINARY_KEY;
use doorbell_core::json::payload;
use doorbell_core::session::{
    CursorUse, Form, GapPolicy, Message, Phase, Profile, RequestId, Requests,
};
use doorbell_core::{Cursor, Disconnect, Event, Payload};
pub use engine::{Poll, accepted, handshake, poll_response, session_of, unknown_session};
pub(crate) use engine::{has_path, route};
pub(crate) use events::may_end_in_text;
pub use events::{ARGUMENTS_TAG, EVENT_TAG};
pub use requests::unfinished_from;
use ws_codec::Opcode;

use crate::http::{Arrival, Head, Refusal};
use crate::options::{Endpoints, WebSocket};
use crate::{Framing, Protocol, Receipts, WebSocketEnding};

pub struct SocketIo;

impl Protocol for SocketIo {
    fn profile(&self, framing: Framing) -> Profile {
        Profile {
            is_inbox: true,
            always_recovers: true,
            has_rooms: true,
            // Its client sends a second connect when its token comes late.
            reconnects_after_second_connect: true,
            shows_backend_refusal: true,
            on_gap: GapPolicy::Resync,
            cursor: CursorUse::WithEachEvent,
            has_session_id: false,
            transport: if framing.is_websocket() {
                "socketio_websocket"
            } else {
                "socketio_polling"
            },
            encoding: "json",
            protocol_title: "Socket.IO",
            transport_title: framing.title(),
        }
    }

    fn websocket<'a>(&self, endpoints: &'a Endpoints) -> &'a WebSocket {
        &endpoints.socketio
    }

    fn open(&self, head: Head, arrival: &mut Arrival) -> Result<(), Refusal> {
        engine::open(head, arrival);
        Ok(())
    }

    fn count_requests(&self, message: &[u8], _: Phase) -> usize {
        packets(message).count()
    }

    fn is_pong(&self, message: &[u8]) -> bool {
        message == b"3"
    }

    fn read_binary<'a>(&self, message: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        format!("b{}", payload::to_base64(&message)).into_bytes().into()
    }

    fn receipts(&self) -> Receipts {
        Receipts::ByNumber
    }

    fn decode(&self, message: &[u8]) -> Option<Requests> {
        requests::read(str::from_utf8(message).ok()?)
    }

    fn encode(&self, id: Option<RequestId>, message: Message) -> Option<Vec<u8>> {
        Some(events::of_message(id, message))
    }

    fn encode_event(&self, event: &Event, _: u32, _: Form) -> Option<Vec<u8>> {
        Some(event.publication().map(events::of_publication).unwrap_or_default())
    }

    fn add_cursor(&self, message: &[u8], cursor: &Cursor) -> Vec<u8> {
        events::with_offset(message, cursor)
    }

    fn encode_disconnect(&self, disconnect: &Disconnect, phase: Phase) -> Option<Vec<u8>> {
        Some(events::of_disconnect(disconnect, phase))
    }

    fn split_for_websocket(&self, message: &[u8], write: &mut dyn FnMut(Opcode, &[u8])) {
        let decode = |text| payload::or_base64(&Payload::new(), str::from_utf8(text).ok()?).ok();
        for packet in packets(message) {
            match packet.strip_prefix(b"b") {
                Some(base64) => write(Opcode::Binary, &decode(base64).unwrap_or_default()),
                None => write(Opcode::Text, packet),
            }
        }
    }

    fn ends_websocket_with(&self, _: &WebSocket) -> WebSocketEnding {
        WebSocketEnding { by_message: true, by_frame: true }
    }

    fn heartbeat(&self, framing: Framing) -> &'static [u8] {
        if framing.is_websocket() { b"\x81\x012" } else { b"2" }
    }

    fn has_frame_pings(&self) -> bool {
        false
    }

    fn has_emulation(&self) -> bool {
        true
    }
}

pub fn packets(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    message.split(|&byte| byte == SEPARATOR)
}

/// Adds `more` packets to the end of a message.
pub fn append(message: &mut Vec<u8>, more: &[u8]) {
    message.extend((!message.is_empty()).then_some(SEPARATOR));
    message.extend_from_slice(more);
}

/// JSON cannot hold it, unless it is escaped.
const SEPARATOR: u8 = 0x1e;
/// The packets by which a client switches from polling to WebSocket.
pub const PROBE: &[u8] = b"2probe";
pub const PROBE_ANSWER: &[u8] = b"3probe";
pub const UPGRADE: &[u8] = b"5";
/// Ends a poll that has nothing to bring.
pub const NOOP: &[u8] = b"6";
