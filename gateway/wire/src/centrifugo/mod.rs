//! Centrifugo's client protocol, so that its SDKs work unchanged. `proto/client.proto` has the
//! messages.

mod deltas;
pub(crate) mod pushes;
mod replies;
mod requests;
mod sdk;
mod unidirectional;

use doorbell_core::session::ConnectRequest;
use doorbell_core::{Forward, json};
use prost::Message;
pub use sdk::Sdk;
pub use unidirectional::Unidirectional;
use ws_codec::Request;

use crate::http::{BINARY, Refusal, parameter};
use crate::options::Endpoints;
use crate::schema::client;
use crate::{Endpoint, Format, Framing};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Json,
    Protobuf,
}

pub(crate) fn endpoint(request: &Request, path: &str, endpoints: &Endpoints) -> Option<Endpoint> {
    let Endpoints { websocket, uni_websocket, .. } = endpoints;
    if path == websocket.handler_prefix && !websocket.disabled {
        return Some(sdk_websocket(request));
    }
    if path == uni_websocket.handler_prefix && uni_websocket.enabled {
        return Some(Endpoint::new(Format::Unidirectional, Framing::WebSocket, "GET"));
    }
    let is_binary = request.header("content-type") == Some(BINARY.as_bytes());
    let streamed = if is_binary { Format::Protobuf } else { Format::Json };
    let streams = [
        (&endpoints.sse, Format::Json, Framing::Sse, "GET, POST"),
        (&endpoints.http_stream, streamed, Framing::Stream, "POST, OPTIONS"),
        (&endpoints.uni_sse, Format::Unidirectional, Framing::Sse, "GET, POST"),
        (&endpoints.uni_http_stream, Format::Unidirectional, Framing::Stream, "POST, OPTIONS"),
    ];
    let (section, format, framing, methods) = streams
        .into_iter()
        .find(|(section, ..)| section.enabled && path == section.handler_prefix)?;
    let body_bytes_max = section.max_request_body_size;
    Some(Endpoint { body_bytes_max, ..Endpoint::new(format, framing, methods) })
}

/// Reads the body of a request to `/emulation`.
pub fn read_emulation(body: &[u8], is_binary: bool) -> Option<Forward> {
    let mut request: client::EmulationRequest =
        if is_binary { Message::decode(body).ok()? } else { json::from_object(body).ok()? };
    if !is_binary {
        // In JSON the commands are inside a string.
        request.data = serde_json::from_slice::<String>(&request.data).ok()?.into();
    }
    Some(Forward {
        ticket: request.node,
        session: request.session,
        message: request.data,
        is_relay: false,
    })
}

/// The connect request in a URL, if it has one.
pub(crate) fn connect_parameter(request: &Request) -> Result<Option<Box<ConnectRequest>>, Refusal> {
    let json = parameter(request, "cf_connect");
    json.map(|json| connect_request(json.as_bytes(), "cf_connect")).transpose()
}

/// `source` is where the JSON came from, for the error.
fn connect_request(json: &[u8], source: &str) -> Result<Box<ConnectRequest>, Refusal> {
    // The parser's message could quote a token.
    let request: client::ConnectRequest = json::from_object(json).map_err(|error| {
        Refusal::bad_request(format!("{source} cannot be decoded at column {}", error.column()))
    })?;
    Ok(Box::new(request.into()))
}

fn sdk_websocket(request: &Request) -> Endpoint {
    let is = |name, value| parameter(request, name).is_some_and(|given| given == value);
    let known = |offer| [JSON, PROTOBUF].into_iter().find(|known| known.as_bytes() == offer);
    let subprotocol = request.list("sec-websocket-protocol").find_map(known);
    let is_protobuf =
        subprotocol == Some(PROTOBUF) || is("format", "protobuf") || is("cf_protocol", "protobuf");
    let format = match (is_protobuf, is("cf_ws_frame_ping_pong", "true")) {
        (false, false) => Format::Json,
        (true, false) => Format::Protobuf,
        (false, true) => Format::JsonWithFramePings,
        (true, true) => Format::ProtobufWithFramePings,
    };
    Endpoint { subprotocol, ..Endpoint::new(format, Framing::WebSocket, "GET") }
}

/// As in Centrifugo, a stream of server-sent events begins with an empty line. It has no CR, since
/// the npm package `eventsource` holds back an event that comes in one piece with a CR.
fn start_stream(arrival: &mut crate::http::Arrival) {
    if arrival.wire.framing == Framing::Sse {
        arrival.response.push(b'\n');
    }
}

const JSON: &str = "centrifuge-json";
const PROTOBUF: &str = "centrifuge-protobuf";
