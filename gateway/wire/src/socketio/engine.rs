//! Engine.IO's requests and responses.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use crate::http::body::Body;
use crate::http::cors::{page_origin, preflight};
use crate::http::stream::uncached;
use crate::http::{
    Arrival, Head, Refusal, Route, Routed, Unfinished, keeps_alive, parameter, websocket,
};
use crate::notify::opening::{has_backend, read_token};
use crate::options::Endpoints;
use crate::{Endpoint, Format, Framing, Options, Wire};

/// A request for the next packets of a polled session.
pub struct Poll {
    /// The session's address.
    pub session: String,
    /// The page that may read the response.
    pub origin: Option<HeaderValue>,
    pub keep_alive: bool,
    /// A hash of the query parameter `t`, by which a client makes each poll's URL a new one. Zero
    /// if the URL has none.
    pub mark: u64,
}

pub fn has_path(path: &str, Endpoints { socketio, .. }: &Endpoints) -> bool {
    socketio.enabled && matches!(path.strip_prefix(&socketio.handler_prefix), Some("" | "/"))
}

pub fn route(head: Head, target: &str) -> Routed {
    let Head { request, options, .. } = head;
    if request.method() == "OPTIONS" {
        return Ok(Route::Answered(preflight(request, "GET, POST, OPTIONS")));
    }
    if parameter(request, "EIO").as_deref() != Some("4") {
        let cause = "only Engine.IO 4 is served, which Socket.IO's clients speak from version 3";
        return Err(refusal(5, "Unsupported protocol version", cause));
    }
    let origin = page_origin(request);
    match (parameter(request, "transport").as_deref(), request.method(), parameter(request, "sid"))
    {
        (Some("websocket"), ..) => {
            let endpoint = Endpoint::new(Format::SocketIo, Framing::WebSocket, "GET");
            websocket::arrive(head, endpoint).map(Route::Client)
        }
        (Some("polling"), "POST", Some(_)) => Unfinished::for_router(request, target, options),
        (Some("polling"), "GET", _) if !Body::of(request, 0)?.is_complete() => {
            Err(refusal(3, "Bad request", "a poll cannot have a body"))
        }
        (Some("polling"), "GET", Some(sid)) => {
            let mark = parameter(request, "t").map_or(0, |it| doorbell_core::channel_digest(&it));
            Ok(Route::Poll(Poll {
                session: bounded(&sid),
                origin,
                keep_alive: keeps_alive(request),
                mark,
            }))
        }
        (Some("polling"), "GET", None) => {
            let wire = Wire { format: Format::SocketIo, framing: Framing::Polled };
            let mut arrival = Arrival::new(head, wire, Vec::new())?;
            arrival.origin = origin;
            Ok(Route::Client(arrival))
        }
        (Some("polling"), ..) => Err(refusal(2, "Bad handshake method", "polling begins with GET")),
        _ => Err(refusal(0, "Transport unknown", "the transport must be polling or websocket")),
    }
}

/// Takes the credentials of a request that begins a session, or that would take one over.
pub fn open(head: Head, arrival: &mut Arrival) {
    let (details, mut request) = (&mut arrival.opening.details, Box::default());
    read_token(head, has_backend(&head.options.core, details), &mut request);
    details.request = Some(request);
    arrival.switches_from = parameter(head.request, "sid").map(|sid| bounded(&sid));
    if arrival.wire.framing.is_websocket() && arrival.switches_from.is_none() {
        // No other request will name this session, so its id need not lead anywhere.
        let packet = open_packet(&format!("{:x}", fastrand::u128(..)), &[], head.options);
        arrival.response.extend(arrival.wire.frame(packet, head.options));
    }
}

/// The response that begins the polled session with that address.
pub fn handshake(
    session: &str,
    origin: Option<&HeaderValue>,
    options: &Options,
) -> Response<Bytes> {
    poll_response(open_packet(session, &["websocket"], options).into(), origin)
}

pub fn poll_response(packets: Bytes, origin: Option<&HeaderValue>) -> Response<Bytes> {
    uncached("text/plain; charset=UTF-8", origin, packets)
}

/// The response to a POST whose packets have been passed on.
pub fn accepted(origin: Option<&HeaderValue>) -> Response<Bytes> {
    poll_response(Bytes::from_static(b"ok"), origin)
}

/// The response to a request for a session that does not exist. The client then begins a new one.
pub fn unknown_session(origin: Option<&HeaderValue>) -> Response<Bytes> {
    let mut response = uncached("application/json", origin, error(1, "Session ID unknown").into());
    *response.status_mut() = StatusCode::BAD_REQUEST;
    response
}

/// The address of the session that a POST's query names.
pub fn session_of(query: &str) -> String {
    let sid = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "sid");
    bounded(&sid.unwrap_or_default().1)
}

fn open_packet(sid: &str, upgrades: &[&str], options: &Options) -> Vec<u8> {
    let client = &options.core.client;
    let settings = json!({
        "sid": sid,
        "upgrades": upgrades,
        "pingInterval": client.ping_interval.as_millis(),
        "pingTimeout": client.pong_timeout.as_millis(),
        "maxPayload": options.endpoints.socketio.message_size_limit,
    });
    format!("0{settings}").into()
}

/// No address is so long, so a text that is cut here names no session.
fn bounded(sid: &str) -> String {
    doorbell_core::shortened(sid).into()
}

fn refusal(code: u8, message: &str, cause: &str) -> Refusal {
    Refusal::bad_request(cause).in_json(error(code, message))
}

fn error(code: u8, message: &str) -> String {
    json!({"code": code, "message": message}).to_string()
}
