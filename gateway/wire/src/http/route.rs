//! What a request on the public port is for.

use bytes::Bytes;
use http::StatusCode;
use ws_codec::{Request, RequestError};

use super::{Arrival, Head, Origin, Refusal, Unfinished, cors, stream, websocket};
use crate::{Endpoint, Options, socketio};

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for every client")]
pub enum Route {
    /// A client, to be held by the reactor.
    Client(Arrival),
    /// A request whose body is to be read, and which is then a client or the router's.
    Unfinished(Box<Unfinished>),
    /// A request for the next packets of a polled session.
    Poll(socketio::Poll),
    /// A request that is fully answered by this.
    Answered(Bytes),
}

pub type Routed = Result<Route, Refusal>;

/// Reads the head at the start of `input`. Returns its length and route, or `None` if it is not
/// all there yet.
pub fn route(input: &[u8], options: &Options) -> Result<Option<(usize, Route)>, Refusal> {
    let limit = options.core.limits.header_size;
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
    if options.loopback_only && !request.header("host").is_some_and(is_loopback) {
        Err(Refusal::new(StatusCode::FORBIDDEN, "host", "the Host must be a loopback name"))?;
    }
    Ok(Some((request.head_len(), choose(&request, options)?)))
}

fn choose(request: &Request, options: &Options) -> Routed {
    // A proxy may pass the prefix on, or take it off.
    let unprefixed = request.target().strip_prefix(&options.path_prefix);
    let target = unprefixed.filter(|rest| rest.starts_with('/')).unwrap_or(request.target());
    let path = target.split_once('?').map_or(target, |(path, _)| path);

    let Some(endpoint) = Endpoint::find(request, path, &options.endpoints) else {
        if socketio::has_path(path, &options.endpoints) {
            let head = Head { request, origin: check_origin(request, options)?, options };
            return socketio::route(head, target)
                .map_err(|it| it.readable_by(request.header("origin")));
        }
        // Of the router's paths, only this one is called by pages.
        if path == options.endpoints.emulation.handler_prefix && options.endpoints.has_emulation() {
            check_origin(request, options)?;
            if request.method() == "OPTIONS" {
                return Ok(Route::Answered(cors::preflight(request, "POST, OPTIONS")));
            }
        }
        return Unfinished::for_router(request, target, options);
    };
    let head = Head { request, origin: check_origin(request, options)?, options };
    if endpoint.wire.framing.is_websocket() {
        return websocket::arrive(head, endpoint).map(Route::Client);
    }
    stream::arrive(head, endpoint).map_err(|it| it.readable_by(request.header("origin")))
}

fn check_origin(request: &Request, options: &Options) -> Result<Origin, Refusal> {
    let origin = request.header("origin");
    match options.origins.check(origin, request.header("host")) {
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
