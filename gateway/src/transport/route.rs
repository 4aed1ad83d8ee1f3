//! What a request on the public port is for.

use std::borrow::Cow;

use http::StatusCode;
use ws_codec::{Request, RequestError, Upgrade, UpgradeError};

use super::body::Body;
use super::{Refusal, Unfinished, Wire};
use crate::auth::Origin;
use crate::session::Credentials;
use crate::settings::Settings;

pub enum Route {
    /// A client, to be held by the reactor.
    Client { upgrade: Upgrade, wire: Wire, credentials: Credentials },
    /// A short request, to be answered by the router.
    Plain(Box<Unfinished>),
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
    let route = match request.path() {
        "/notify" => notify(&request, settings)?,
        _ => Route::Plain(Box::new(Unfinished::new(&request, settings)?)),
    };
    Ok(Some((request.head_len(), route)))
}

fn notify(request: &Request, settings: &Settings) -> Result<Route, Refusal> {
    let origin = check_origin(request, settings)?;
    let upgrade = request.upgrade().map_err(refuse_upgrade)?;
    if !Body::of(request, 0).is_ok_and(|body| body.is_complete()) {
        return Err(Refusal::bad_request("an upgrade cannot have a body"));
    }
    let cookie_name = &settings.config.notify.cookie_name;
    let token = (parameter(request, "token"))
        .or_else(|| bearer(request))
        .or_else(|| cookie(request, cookie_name).filter(|_| origin == Origin::Trusted))
        .filter(|_| parameter(request, "auth").is_none_or(|auth| auth != "message"));
    let credentials =
        token.map_or(Credentials::FirstMessage, |token| Credentials::Token(token.into()));
    Ok(Route::Client { upgrade, wire: Wire, credentials })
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

fn parameter<'a>(request: &Request<'a>, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = form_urlencoded::parse(request.query().as_bytes());
    pairs.find(|(found, value)| found == name && !value.is_empty()).map(|(_, value)| value)
}

fn bearer<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
    let (scheme, token) = request.header("authorization")?.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| String::from_utf8_lossy(token.trim_ascii()))
}

fn cookie<'a>(request: &Request<'a>, name: &str) -> Option<Cow<'a, str>> {
    let headers = request.headers().filter(|(header, _)| header.eq_ignore_ascii_case("cookie"));
    crate::auth::cookie(headers.map(|(_, value)| value), name)
}

fn is_loopback(host: &[u8]) -> bool {
    let authority = http::uri::Authority::try_from(host);
    authority.is_ok_and(|authority| ["127.0.0.1", "localhost", "[::1]"].contains(&authority.host()))
}

/// As much of a header as an error repeats.
const QUOTED_BYTES_MAX: usize = 200;
