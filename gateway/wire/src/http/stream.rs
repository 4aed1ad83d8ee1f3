//! Clients without WebSocket: server-sent events, streamed responses and long polls.
//!
//! A stream's body ends when its connection does. With no chunk sizes in it, an event is the same
//! bytes for every client, whichever version of HTTP its proxy speaks.

use bytes::Bytes;
use doorbell_core::Disconnect;
use http::{HeaderValue, Response, StatusCode};

use super::body::Body;
use super::cors::{allow_origin, page_origin, preflight};
use super::plain::encode_head;
use super::route::Routed;
use super::{Arrival, Head, Refusal, Route, Unfinished};
use crate::{Endpoint, Framing};

pub fn arrive(client: Head, Endpoint { wire, methods, body_bytes_max, .. }: Endpoint) -> Routed {
    let request = client.request;
    if !methods.split(", ").any(|allowed| allowed == request.method()) {
        return Err(Refusal::wrong_method(methods));
    }
    if request.method() == "OPTIONS" {
        return Ok(Route::Answered(preflight(request, methods)));
    }
    let media_type = match wire.framing {
        Framing::Sse => "text/event-stream; charset=utf-8",
        _ if wire.protocol().is_binary() => BINARY,
        _ => "application/x-ndjson",
    };
    let page = page_origin(request);
    let mut arrival = Arrival::new(client, wire, head(media_type, page.as_ref(), None))?;
    arrival.origin = page;
    if request.method() == "POST" {
        return Unfinished::for_client(request, arrival, body_bytes_max);
    }
    Body::of(request, 0)?;
    Ok(Route::Client(arrival))
}

/// A poll's whole response, in pieces, so that each message is still the one that all share.
pub fn poll_response(messages: Vec<Bytes>, cursor: &str, page: Option<&HeaderValue>) -> Vec<Bytes> {
    let mut pieces = vec![Bytes::new(), Bytes::from_static(b"{\"messages\":[")];
    for (index, message) in messages.into_iter().enumerate() {
        pieces.extend((index > 0).then_some(Bytes::from_static(b",")));
        pieces.push(message);
    }
    pieces.push(format!("],\"cursor\":\"{cursor}\"}}").into());
    pieces[0] = head("application/json", page, Some(pieces.iter().map(Bytes::len).sum())).into();
    pieces
}

/// The response to a request that brought receipts. `failure` is why they were not taken.
pub fn receipts_response(failure: Option<&Disconnect>, page: Option<&HeaderValue>) -> Bytes {
    let Some(failure) = failure else {
        let mut response = Response::new(());
        *response.status_mut() = StatusCode::NO_CONTENT;
        allow_origin(response.headers_mut(), page);
        return encode_head(&response, None, false).into();
    };
    let is_verdict = failure.is_final() || failure.code == Disconnect::expired().code;
    let status =
        if is_verdict { StatusCode::UNAUTHORIZED } else { StatusCode::SERVICE_UNAVAILABLE };
    Refusal::new(status, "receipts", &failure.reason).readable_by(page).encode()
}

fn head(media_type: &'static str, origin: Option<&HeaderValue>, length: Option<usize>) -> Vec<u8> {
    encode_head(&uncached(media_type, origin, ()), length, false)
}

/// A response that no cache may keep, and no proxy hold back.
pub fn uncached<B>(media_type: &'static str, origin: Option<&HeaderValue>, body: B) -> Response<B> {
    let mut response = Response::new(body);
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
    response
}

pub const BINARY: &str = "application/octet-stream";
