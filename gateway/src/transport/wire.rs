//! The bytes that a message becomes on one kind of connection.

use bytes::Bytes;
use ws_codec::{HEADER_BYTES_MAX, Opcode};

use crate::protocol::{Disconnect, Push, PushBody};

/// A wire format and its framing. Connections with equal wires share an event's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wire;

impl Wire {
    pub fn key(self) -> u8 {
        0
    }

    pub fn push(self, push: &Push) -> Bytes {
        frame(Opcode::Text, &serde_json::to_vec(push).expect("payloads are checked on the way in"))
    }

    /// `{}` for scripts, which cannot see a ping frame, and a ping frame, which a browser answers
    /// even while a background tab's scripts are frozen.
    pub fn heartbeat(self) -> Bytes {
        Bytes::from_static(b"\x81\x02{}\x89\x00")
    }

    pub fn pong(self, payload: &[u8]) -> Bytes {
        frame(Opcode::Pong, payload)
    }

    /// The last bytes of a connection that we end.
    pub fn disconnect(self, disconnect: &Disconnect) -> Bytes {
        let mut out = Vec::from(self.push(&PushBody::Disconnect(disconnect.clone()).into()));
        ws_codec::write_close(Some((disconnect.code, &disconnect.reason)), None, &mut out);
        out.into()
    }

    /// A bare close frame, for what is settled by WebSocket's own rules.
    pub fn close(self, status: Option<(u16, &str)>) -> Bytes {
        let mut out = Vec::new();
        ws_codec::write_close(status, None, &mut out);
        out.into()
    }
}

fn frame(opcode: Opcode, payload: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(HEADER_BYTES_MAX + payload.len());
    ws_codec::write_frame(opcode, payload, None, &mut out);
    out.into()
}
