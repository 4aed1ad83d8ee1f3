//! What a request on the public port is for.

use bytes::Bytes;
use http::StatusCode;
use ws_codec::{Request, RequestError};

use super::{Arrival, Refusal, Unfinished, Wire, stream, websocket};
use crate::auth::Origin;
use crate::protocol::{Format, Framing};
use crate::settings::Settings;

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for every client")]
pub enum Route {
    /// A client, to be held by the reactor.
    Client(Arrival),
    /// A request whose body is to be read, and which is then a client or the router's.
    Unfinished(Box<Unfinished>),
    /// A request that is fully answered by this.
    Answered(Bytes),
}

/// Reads the head at the start of `input`. Returns its length and route, or `None` if it is not
/// all there yet.
pub fn route(input: &[u8], settings: &Settings) -> Result<Option<(usize, Route)>, Refusal> {
    let limit = settings.config.limits.header_size;
    let request = match Request::parse(&input[..input.len().min(limit)]) {
        Ok(Some(request)) => request,
        Ok(None) if input.len() < limit => return Ok(None),
        Ok(None) => {
            let cause = format!("the request's headers are over limits.header_size, {limit} bytes");
            return Err(Refusal::head_too_large(cause));
        }
        Err(error @ RequestError::TooManyHeaders) => return Err(Refusal::head_too_large(error)),
        Err(error) => return Err(Refusal::bad_request(error)),
    };
    if settings.loopback_only && !request.header("host").is_some_and(is_loopback) {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "host",
            "the Host must be a loopback name",
        ));
    }
    Ok(Some((request.head_len(), choose(&request, settings)?)))
}

fn choose(request: &Request, settings: &Settings) -> Result<Route, Refusal> {
    let config = &settings.config;
    // A proxy may pass the prefix on, or take it off.
    let unprefixed = request.target().strip_prefix(&config.http_server.path_prefix);
    let target = unprefixed.filter(|rest| rest.starts_with('/')).unwrap_or(request.target());
    let path = target.split_once('?').map_or(target, |(path, _)| path);

    let is_upgrade = || request.header("upgrade").is_some();
    let wants_events = || request.list("accept").any(|kind| kind.starts_with(b"text/event-stream"));
    let streams = [
        (&config.sse, Format::Json, Framing::Sse),
        (&config.http_stream, Format::Json, Framing::Stream),
        (&config.uni_sse, Format::Unidirectional, Framing::Sse),
        (&config.uni_http_stream, Format::Unidirectional, Framing::Stream),
    ];
    let (format, framing, body_bytes_max) = match path {
        "/notify" if !is_upgrade() && (wants_events() || request.method() == "OPTIONS") => {
            (Format::Notify, Framing::Sse, 0)
        }
        "/notify" => (Format::Notify, Framing::WebSocket, 0),
        "/notify/poll" => (Format::Notify, Framing::Poll, 0),
        _ if path == config.websocket.handler_prefix && !config.websocket.disabled => {
            (Format::Json, Framing::WebSocket, 0)
        }
        _ if path == config.uni_websocket.handler_prefix && config.uni_websocket.enabled => {
            (Format::Unidirectional, Framing::WebSocket, 0)
        }
        _ if path == config.emulation.handler_prefix && config.has_emulation() => {
            check_origin(request, settings)?;
            if request.method() == "OPTIONS" {
                return Ok(Route::Answered(stream::preflight(request, "POST, OPTIONS")));
            }
            return Ok(Route::Unfinished(Unfinished::for_router(request, target, settings)?));
        }
        _ => match streams
            .into_iter()
            .find(|(endpoint, ..)| endpoint.enabled && path == endpoint.handler_prefix)
        {
            Some((endpoint, format, framing)) => (format, framing, endpoint.max_request_body_size),
            None => {
                return Ok(Route::Unfinished(Unfinished::for_router(request, target, settings)?));
            }
        },
    };
    let origin = check_origin(request, settings)?;
    match framing {
        Framing::WebSocket => {
            websocket::arrive(request, format, origin, settings).map(Route::Client)
        }
        _ => stream::arrive(request, Wire { format, framing }, origin, body_bytes_max, settings)
            .map_err(|refusal| refusal.readable_by(request.header("origin"))),
    }
}

fn check_origin(request: &Request, settings: &Settings) -> Result<Origin, Refusal> {
    let origin = request.header("origin");
    match settings.origins.check(origin, request.header("host")) {
        Origin::Refused => {
            let origin = origin.unwrap_or_default();
            let origin = origin[..origin.len().min(QUOTED_BYTES_MAX)].escape_ascii();
            let cause = format!("the origin {origin} is not in client.allowed_origins");
            Err(Refusal::new(StatusCode::FORBIDDEN, "origin", cause))
        }
        allowed => Ok(allowed),
    }
}

fn is_loopback(host: &[u8]) -> bool {
    let authority = http::uri::Authority::try_from(host);
    authority.is_ok_and(|authority| ["127.0.0.1", "localhost", "[::1]"].contains(&authority.host()))
}

/// As much of a header as an error repeats.
const QUOTED_BYTES_MAX: usize = 200;
