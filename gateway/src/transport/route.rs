//! What a request on the public port is for.

use bytes::Bytes;
use http::StatusCode;
use ws_codec::{Request, RequestError, UpgradeError};

use super::body::Body;
use super::{Refusal, Unfinished, Wire, opening};
use crate::auth::Origin;
use crate::protocol::Format;
use crate::session::Opening;
use crate::settings::Settings;

pub enum Route {
    /// A client, to be held by the reactor.
    Client(Arrival),
    /// A short request, to be answered by the router.
    Plain(Box<Unfinished>),
}

pub struct Arrival {
    /// The head of the response, should the client be let in.
    pub response: Bytes,
    pub wire: Wire,
    pub opening: Opening,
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
    let config = &settings.config;
    let route = match request.path() {
        "/notify" => websocket(&request, Format::Notify, settings)?,
        path if path == config.websocket.handler_prefix && !config.websocket.disabled => {
            websocket(&request, Format::Json, settings)?
        }
        path if path == config.uni_websocket.handler_prefix && config.uni_websocket.enabled => {
            websocket(&request, Format::Unidirectional, settings)?
        }
        _ => Route::Plain(Box::new(Unfinished::new(&request, settings)?)),
    };
    Ok(Some((request.head_len(), route)))
}

fn websocket(request: &Request, endpoint: Format, settings: &Settings) -> Result<Route, Refusal> {
    let origin = check_origin(request, settings)?;
    let upgrade = request.upgrade().map_err(refuse_upgrade)?;
    if !Body::of(request, 0).is_ok_and(|body| body.is_complete()) {
        return Err(Refusal::bad_request("an upgrade cannot have a body"));
    }
    let mut offered = request.list("sec-websocket-protocol").filter(|_| endpoint.has_replies());
    let protocol =
        offered.find_map(|offer| SUBPROTOCOLS.into_iter().find(|known| known.as_bytes() == offer));
    let asks_for_protobuf =
        |name| opening::parameter(request, name).is_some_and(|format| format == "protobuf");
    let protobuf = endpoint.has_replies()
        && (protocol == Some(SUBPROTOCOLS[1])
            || ["format", "cf_protocol"].into_iter().any(asks_for_protobuf));
    let format = if protobuf { Format::Protobuf } else { endpoint };
    let opening = opening::read(request, format, origin, settings)?;

    let mut response = Vec::with_capacity(UPGRADE_BYTES);
    upgrade.write_response(protocol, None, &mut response);
    Ok(Route::Client(Arrival { response: response.into(), wire: Wire { format }, opening }))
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

fn refuse_upgrade(error: UpgradeError) -> Refusal {
    let status = StatusCode::from_u16(error.status()).expect("the codec gives real statuses");
    Refusal::new(status, "bad_request", error)
}

fn is_loopback(host: &[u8]) -> bool {
    let authority = http::uri::Authority::try_from(host);
    authority.is_ok_and(|authority| ["127.0.0.1", "localhost", "[::1]"].contains(&authority.host()))
}

/// As much of a header as an error repeats.
const QUOTED_BYTES_MAX: usize = 200;
/// Room for a whole 101 response.
const UPGRADE_BYTES: usize = 192;
const SUBPROTOCOLS: [&str; 2] = ["centrifuge-json", "centrifuge-protobuf"];
