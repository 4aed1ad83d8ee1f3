//! What a client protocol has to provide, and the list of those that there are.

use std::borrow::Cow;

use doorbell_core::session::{Form, Message, Phase, Profile, RequestId, Requests};
use doorbell_core::{Cursor, Disconnect, Event, EventId};
use ws_codec::{Opcode, Request};

use crate::centrifugo::{self, Sdk, Unidirectional};
use crate::http::{Arrival, Head, Refusal};
use crate::notify::{self, Notify};
use crate::options::{Endpoints, WebSocket};
use crate::socketio::SocketIo;
use crate::{Framing, Wire};

/// Translates between a client's bytes and its session. An encoder returns `None` if a payload is
/// binary and the protocol cannot carry that, and no bytes if the protocol has nothing to say.
pub trait Protocol: Sync {
    fn profile(&self, framing: Framing) -> Profile;

    /// The section that sets its limits and compression over WebSocket.
    fn websocket<'a>(&self, endpoints: &'a Endpoints) -> &'a WebSocket {
        &endpoints.uni_websocket
    }

    /// Takes the credentials and positions that the head of a client's request has.
    fn open(&self, head: Head, arrival: &mut Arrival) -> Result<(), Refusal>;

    /// Takes the body of that request, if it is a POST.
    fn open_with_body(&self, body: Vec<u8>, arrival: &mut Arrival) -> Result<(), Refusal> {
        arrival.message = Some(body);
        Ok(())
    }

    /// How many requests a message has, without parsing them. With none, it is discarded.
    fn count_requests(&self, _message: &[u8], _phase: Phase) -> usize {
        1
    }

    /// Whether `message` is the usual answer to a heartbeat, which is not worth a trip to a worker.
    fn is_pong(&self, _message: &[u8]) -> bool {
        false
    }

    /// What a binary WebSocket message stands for, where that is not its own bytes.
    fn read_binary<'a>(&self, message: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        message
    }

    fn receipts(&self) -> Receipts {
        Receipts::ByPong
    }

    /// The events that `message` acknowledges, if it is a usual receipt. That is not worth a trip to
    /// a worker either.
    fn read_receipt(&self, _message: &[u8]) -> Option<Vec<EventId>> {
        None
    }

    /// `None` if the message is malformed.
    fn decode(&self, message: &[u8]) -> Option<Requests>;

    fn encode(&self, id: Option<RequestId>, message: Message) -> Option<Vec<u8>>;

    /// `epoch` is that of the event's history, or zero. `form` is plain unless the protocol has
    /// asked for deltas.
    fn encode_event(&self, event: &Event, epoch: u32, form: Form) -> Option<Vec<u8>>;

    /// Puts a cursor into a message, unless that is the framing's job.
    fn add_cursor(&self, message: &[u8], _cursor: &Cursor) -> Vec<u8> {
        message.into()
    }

    fn encode_disconnect(&self, disconnect: &Disconnect, phase: Phase) -> Option<Vec<u8>>;

    /// Calls `write` with each WebSocket message that `message` goes as.
    fn split_for_websocket(&self, message: &[u8], write: &mut dyn FnMut(Opcode, &[u8])) {
        write(if self.is_binary() { Opcode::Binary } else { Opcode::Text }, message)
    }

    /// How the client is told that the server ends its WebSocket.
    fn ends_websocket_with(&self, options: &WebSocket) -> WebSocketEnding;

    /// A heartbeat, with its framing.
    fn heartbeat(&self, framing: Framing) -> &'static [u8];

    /// Whether a heartbeat over WebSocket is answered by a pong frame, and not by a message.
    fn has_frame_pings(&self) -> bool {
        true
    }

    /// Whether a client without WebSocket can send messages, by requests apart from its stream.
    fn has_emulation(&self) -> bool {
        false
    }

    fn is_binary(&self) -> bool {
        false
    }
}

/// What is sent when the server ends a WebSocket. If both are, the message goes first.
pub struct WebSocketEnding {
    /// A message of the protocol, with the reason.
    pub by_message: bool,
    /// A close frame.
    pub by_frame: bool,
}

/// How a protocol's clients say that they have had an event.
#[derive(Clone, Copy, PartialEq)]
pub enum Receipts {
    ById,
    /// By the [number](EventId::number) that came with it.
    ByNumber,
    /// A pong is the receipt for all that was sent before its ping.
    ByPong,
}

/// A protocol and its variant, in the one byte that a connection has for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Notify,
    Unidirectional,
    Json,
    Protobuf,
    JsonWithFramePings,
    ProtobufWithFramePings,
    SocketIo,
}

/// What a request's path leads to.
pub struct Endpoint {
    pub wire: Wire,
    /// The WebSocket subprotocol to agree to.
    pub subprotocol: Option<&'static str>,
    /// The methods that a request for a stream may have.
    pub methods: &'static str,
    pub body_bytes_max: usize,
}

impl Format {
    /// The order is part of the handover format.
    pub const ALL: [Self; 7] = {
        use Format::*;
        [
            Notify,
            Unidirectional,
            Json,
            Protobuf,
            JsonWithFramePings,
            ProtobufWithFramePings,
            SocketIo,
        ]
    };

    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Notify => &Notify,
            Self::SocketIo => &SocketIo,
            Self::Unidirectional => &Unidirectional,
            Self::Json => &Sdk { is_protobuf: false, has_frame_pings: false },
            Self::Protobuf => &Sdk { is_protobuf: true, has_frame_pings: false },
            Self::JsonWithFramePings => &Sdk { is_protobuf: false, has_frame_pings: true },
            Self::ProtobufWithFramePings => &Sdk { is_protobuf: true, has_frame_pings: true },
        }
    }
}

impl Endpoint {
    pub(crate) fn find(request: &Request, path: &str, endpoints: &Endpoints) -> Option<Self> {
        notify::endpoint(request, path).or_else(|| centrifugo::endpoint(request, path, endpoints))
    }

    pub(crate) fn new(format: Format, framing: Framing, methods: &'static str) -> Self {
        Self { wire: Wire { format, framing }, subprotocol: None, methods, body_bytes_max: 0 }
    }
}
