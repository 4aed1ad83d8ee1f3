//! What a client protocol has to provide, and the list of those that there are.

use doorbell_core::session::{Form, Message, Phase, Profile, RequestId, Requests};
use doorbell_core::{Disconnect, Event, EventId};
use ws_codec::Request;

use crate::centrifugo::{self, Sdk, Unidirectional};
use crate::http::{Arrival, Head, Refusal};
use crate::notify::{self, Notify};
use crate::options::{Endpoints, WebSocket};
use crate::{Framing, Wire};

/// Translates between a client's bytes and its session. An encoder returns `None` if a payload is
/// binary and the protocol cannot carry that.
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

    /// Whether its clients acknowledge events by name. If not, a pong is the receipt for all that
    /// was sent before its ping.
    fn has_receipts(&self) -> bool {
        false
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

    fn encode_disconnect(&self, disconnect: &Disconnect) -> Option<Vec<u8>>;

    /// Whether a WebSocket is ended by a message with the reason, and whether by a close frame.
    fn ends_websocket_with(&self, options: &WebSocket) -> (bool, bool);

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
    pub const ALL: [Self; 6] = {
        use Format::*;
        [Notify, Unidirectional, Json, Protobuf, JsonWithFramePings, ProtobufWithFramePings]
    };

    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Notify => &Notify,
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
