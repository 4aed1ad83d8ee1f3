//! The protocol of the SDKs: commands and replies, in JSON or in Protobuf.

use doorbell_core::session::{
    CursorUse, Form, GapPolicy, Message, Phase, Profile, Request, RequestId, Requests,
};
use doorbell_core::{Disconnect, Event, json};
use prost::Message as _;

use super::{Encoding, pushes, replies, requests};
use crate::http::{Arrival, Head, Refusal, parameter};
use crate::options::{Endpoints, WebSocket};
use crate::schema::client::reply::Body;
use crate::schema::client::{Command, Reply};
use crate::{Framing, Protocol, WebSocketEnding};

pub struct Sdk {
    pub is_protobuf: bool,
    pub has_frame_pings: bool,
}

impl Sdk {
    /// A message's commands, not yet parsed: lines of JSON, or Protobuf after each one's length.
    /// `None` is a length that cannot be right.
    fn split<'a>(&self, mut message: &'a [u8]) -> impl Iterator<Item = Option<&'a [u8]>> {
        let next = move || match self.is_protobuf {
            _ if message.is_empty() => None,
            true => {
                let length = prost::decode_length_delimiter(&mut message).ok();
                Some(length.and_then(|length| message.split_off(..length)))
            }
            false => {
                let end = message.iter().position(|&byte| byte == b'\n');
                Some(message.split_off(..end.map_or(message.len(), |end| end + 1)))
            }
        };
        std::iter::from_fn(next).take(COMMANDS_MAX + 1)
    }

    fn encoding(&self) -> Encoding {
        if self.is_protobuf { Encoding::Protobuf } else { Encoding::Json }
    }

    fn write(&self, id: Option<RequestId>, body: Body, size: usize) -> Option<Vec<u8>> {
        let reply = Reply { id: id.map_or(0, RequestId::get), body: Some(body) };
        match self.is_protobuf {
            true => Some(reply.encode_length_delimited_to_vec()),
            false => pushes::to_json(&reply, size),
        }
    }
}

impl Protocol for Sdk {
    fn profile(&self, framing: Framing) -> Profile {
        Profile {
            is_inbox: false,
            always_recovers: false,
            has_rooms: false,
            reconnects_after_second_connect: false,
            shows_backend_refusal: false,
            on_gap: GapPolicy::Resubscribe,
            cursor: CursorUse::Never,
            has_session_id: !framing.is_websocket(),
            transport: match framing {
                Framing::WebSocket | Framing::Deflated => "websocket",
                Framing::Sse => "sse",
                _ => "http_stream",
            },
            encoding: if self.is_protobuf { "protobuf" } else { "json" },
            protocol_title: if self.is_protobuf { "SDK, Protobuf" } else { "SDK, JSON" },
            transport_title: framing.title(),
        }
    }

    fn websocket<'a>(&self, endpoints: &'a Endpoints) -> &'a WebSocket {
        &endpoints.websocket
    }

    fn open(&self, Head { request, .. }: Head, arrival: &mut Arrival) -> Result<(), Refusal> {
        super::start_stream(arrival);
        if arrival.wire.framing == Framing::Sse && request.method() == "GET" {
            let commands = parameter(request, "cf_connect")
                .ok_or_else(|| Refusal::bad_request("cf_connect is missing"))?;
            arrival.message = Some(commands.into_owned().into_bytes());
        }
        Ok(())
    }

    fn count_requests(&self, message: &[u8], _: Phase) -> usize {
        self.split(message).map_while(|command| command).count().max(1)
    }

    fn is_pong(&self, message: &[u8]) -> bool {
        matches!((self.is_protobuf, message), (false, b"{}") | (true, [0]))
    }

    fn decode(&self, message: &[u8]) -> Option<Requests> {
        let read = |command: Option<&[u8]>| {
            let command = match self.is_protobuf {
                true => Command::decode(command?).ok()?,
                false => json::from_object(command?).ok()?,
            };
            Some((RequestId::new(command.id), requests::of(command)))
        };
        let mut requests = Requests::new();
        for request in self.split(message).map(read) {
            // The commands before a malformed one are answered, and then the connection is closed.
            let is_malformed = request.is_none();
            let closing = || (None, Request::Invalid(Disconnect::bad_request().into()));
            requests.push(request.unwrap_or_else(closing));
            if is_malformed {
                break;
            }
        }
        (1..=COMMANDS_MAX).contains(&requests.len()).then_some(requests)
    }

    fn encode(&self, id: Option<RequestId>, message: Message) -> Option<Vec<u8>> {
        let body = match id {
            Some(_) => replies::of(message, self.has_frame_pings, self.encoding())?,
            None => Body::Push(pushes::of(message, false, self.encoding())?),
        };
        self.write(id, body, 0)
    }

    fn encode_event(&self, event: &Event, epoch: u32, form: Form) -> Option<Vec<u8>> {
        let push = pushes::of_event(event, epoch, form, self.encoding());
        self.write(None, Body::Push(push), event.size())
    }

    fn encode_disconnect(&self, disconnect: &Disconnect, _: Phase) -> Option<Vec<u8>> {
        self.write(None, Body::Push(pushes::of_disconnect(disconnect)), 0)
    }

    fn ends_websocket_with(&self, _: &WebSocket) -> WebSocketEnding {
        WebSocketEnding { by_message: false, by_frame: true }
    }

    fn heartbeat(&self, framing: Framing) -> &'static [u8] {
        match (framing.is_websocket(), self.is_protobuf) {
            (true, _) if self.has_frame_pings => b"\x89\x00",
            (true, false) => b"\x81\x02{}",
            (true, true) => b"\x82\x01\x00",
            (false, false) => super::Unidirectional.heartbeat(framing),
            (false, true) => b"\x00",
        }
    }

    fn has_frame_pings(&self) -> bool {
        self.has_frame_pings
    }

    fn has_emulation(&self) -> bool {
        true
    }

    fn is_binary(&self) -> bool {
        self.is_protobuf
    }
}

/// Several times the default limit on channels, all of which an SDK subscribes to at once.
const COMMANDS_MAX: usize = 1024;
