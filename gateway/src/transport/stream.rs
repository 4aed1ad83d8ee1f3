//! Clients without WebSocket: server-sent events, streamed responses and long polls.
//!
//! A stream's body ends when its connection does. With no chunk sizes in it, an event is the same
//! bytes for every client, whichever version of HTTP its proxy speaks.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use ws_codec::Request;

use super::body::Body;
use super::http::encode_head;
use super::{Arrival, Refusal, Route, Unfinished, Wire, opening};
use crate::auth::Origin;
use crate::protocol::{Format, Framing};
use crate::session::POLL_NEEDS_HISTORY;
use crate::settings::Settings;

pub fn arrive(
    request: &Request,
    mut wire: Wire,
    origin: Origin,
    body_bytes_max: usize,
    settings: &Settings,
) -> Result<Route, Refusal> {
    let methods = match (wire.format, wire.framing) {
        (Format::Notify, _) => "GET, OPTIONS",
        (_, Framing::Sse) => "GET, POST",
        _ => "POST, OPTIONS",
    };
    match request.method() {
        method if !methods.split(", ").any(|allowed| allowed == method) => {
            return Err(Refusal::wrong_method(methods));
        }
        "OPTIONS" => return Ok(Route::Answered(preflight(request, methods))),
        _ => {}
    }
    if wire.framing == Framing::Poll
        && !settings
            .options(&settings.personal_channel(""))
            .is_ok_and(|options| options.has_history())
    {
        return Err(Refusal::bad_request(POLL_NEEDS_HISTORY));
    }
    if wire == (Wire { format: Format::Json, framing: Framing::Stream })
        && request.header("content-type") == Some(BINARY.as_bytes())
    {
        wire.format = Format::Protobuf;
    }

    let mut arrival = Arrival::new(request, wire, origin, settings)?;
    arrival.origin = request.header("origin").and_then(|origin| origin.try_into().ok());
    let media_type = match (wire.framing, wire.format) {
        (Framing::Sse, _) => "text/event-stream; charset=utf-8",
        (_, Format::Protobuf) => BINARY,
        _ => "application/x-ndjson",
    };
    let mut response = head(media_type, arrival.origin.as_ref(), None);
    if wire.framing == Framing::Sse && wire.format != Format::Notify {
        response.extend_from_slice(b"\r\n");
    }
    arrival.response = response.into();

    if request.method() == "POST" {
        return Ok(Route::Unfinished(Unfinished::for_client(request, arrival, body_bytes_max)?));
    }
    Body::of(request, 0)?;
    match wire.format {
        Format::Json => {
            let commands = opening::parameter(request, "cf_connect")
                .ok_or_else(|| Refusal::bad_request("cf_connect is missing"))?;
            arrival.message = Some(commands.into_owned().into_bytes());
        }
        Format::Unidirectional => _ = arrival.opening.request.get_or_insert_default(),
        _ => {}
    }
    Ok(Route::Client(arrival))
}

/// A poll's whole response, in pieces, so that each message is still the one that all share.
pub fn poll_response(
    messages: Vec<Bytes>,
    cursor: &str,
    origin: Option<&HeaderValue>,
) -> Vec<Bytes> {
    let mut pieces = vec![Bytes::new(), Bytes::from_static(b"{\"messages\":[")];
    for (index, message) in messages.into_iter().enumerate() {
        pieces.extend((index > 0).then_some(Bytes::from_static(b",")));
        pieces.push(message);
    }
    pieces.push(format!("],\"cursor\":\"{cursor}\"}}").into());
    pieces[0] = head("application/json", origin, Some(pieces.iter().map(Bytes::len).sum())).into();
    pieces
}

pub(super) fn preflight(request: &Request, methods: &'static str) -> Bytes {
    let value = |name| request.header(name).and_then(|value| HeaderValue::try_from(value).ok());
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    allow_origin(headers, value("origin").as_ref());
    headers.extend(
        value("access-control-request-headers")
            .map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)),
    );
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(methods));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("300"));
    encode_head(&response, None, false).into()
}

/// Lets a page read a response. Its origin must have been checked.
pub fn allow_origin(headers: &mut HeaderMap, origin: Option<&HeaderValue>) {
    let Some(origin) = origin else { return };
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
}

fn head(media_type: &'static str, origin: Option<&HeaderValue>, length: Option<usize>) -> Vec<u8> {
    let mut response = Response::new(());
    for (name, value) in [
        ("content-type", media_type),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "private, no-cache, no-store, must-revalidate, max-age=0"),
        ("pragma", "no-cache"),
        // Without this, nginx holds events back until its buffer is full.
        ("x-accel-buffering", "no"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    allow_origin(response.headers_mut(), origin);
    encode_head(&response, length, false)
}

pub const BINARY: &str = "application/octet-stream";
