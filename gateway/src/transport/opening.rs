//! What a client's HTTP request says about who it is and where it left off.

use std::borrow::Cow;

use ws_codec::Request;

use super::{Refusal, Wire};
use crate::auth::{self, Origin};
use crate::protocol::{
    CHANNEL_BYTES_MAX, ConnectRequest, Cursor, Format, Framing, SubscribeRequest, from_json_object,
};
use crate::session::{Credentials, Opening};
use crate::settings::Settings;
use crate::webhook::{self, Headers};

pub fn read(
    request: &Request,
    wire: Wire,
    origin: Origin,
    settings: &Settings,
) -> Result<Opening, Refusal> {
    let format = wire.format;
    let frame_pings = parameter(request, "cf_ws_frame_ping_pong").is_some_and(|on| on == "true");
    let mut opening = Opening {
        headers: forwarded(request, origin, settings),
        frame_pings: wire.framing.is_websocket() && (frame_pings || !format.has_replies()),
        ..Opening::default()
    };
    let user = request
        .header(&settings.config.client.user_id_http_header)
        .filter(|user| user.len() < CHANNEL_BYTES_MAX);
    opening.user = user.and_then(|user| str::from_utf8(user).ok()).unwrap_or_default().into();
    if let Some(json) = parameter(request, "cf_connect").filter(|_| !format.has_replies()) {
        opening.request = Some(connect_request(json.as_bytes(), "cf_connect")?);
    }
    if format == Format::Notify {
        opening.credentials = credentials(request, origin, settings);
        if let Some(since) = parameter(request, "since") {
            let subs = &mut opening.request.get_or_insert_with(Box::<ConnectRequest>::default).subs;
            subs.insert(Opening::PERSONAL.into(), position(&since)?);
        }
        opening.cursor = cursor(request, wire.framing)?;
    }
    Ok(opening)
}

/// `source` is where the JSON came from, for the error.
pub fn connect_request(json: &[u8], source: &str) -> Result<Box<ConnectRequest>, Refusal> {
    // The parser's message could quote a token.
    from_json_object(json).map_err(|error| {
        Refusal::bad_request(format!("{source} cannot be decoded at column {}", error.column()))
    })
}

pub fn parameter<'a>(request: &Request<'a>, name: &str) -> Option<Cow<'a, str>> {
    let pairs = request.query().split('&').filter(|pair| pair.starts_with(name));
    let mut pairs = pairs.flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
    pairs.find(|(found, value)| found == name && !value.is_empty()).map(|(_, value)| value)
}

fn credentials(request: &Request, origin: Origin, settings: &Settings) -> Credentials {
    let cookies = request
        .headers()
        .filter(|(name, _)| origin == Origin::Trusted && name.eq_ignore_ascii_case("cookie"));
    if parameter(request, "auth").is_some_and(|auth| auth == "message") {
        Credentials::FirstMessage
    } else if let Some(token) = parameter(request, "token").or_else(|| bearer(request)) {
        Credentials::Token(token.into())
    } else if let Some(token) =
        auth::cookie(cookies.map(|(_, value)| value), &settings.config.notify.cookie_name)
    {
        Credentials::Cookie(token.into())
    } else {
        Credentials::None
    }
}

fn bearer<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
    let (scheme, token) = request.header("authorization")?.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| String::from_utf8_lossy(token.trim_ascii()))
}

fn cursor(request: &Request, framing: Framing) -> Result<Option<Cursor>, Refusal> {
    match (framing, request.header("last-event-id"), parameter(request, "cursor")) {
        // An error would make a browser give up. An empty cursor recovers nothing, and says so.
        (Framing::Sse, Some(id @ [_, ..]), _) => {
            Ok(Some(str::from_utf8(id).ok().and_then(Cursor::parse).unwrap_or_default()))
        }
        (Framing::Poll, _, Some(text)) => Cursor::parse(&text)
            .map(Some)
            .ok_or_else(|| Refusal::bad_request("cursor is not one that a poll returned")),
        _ => Ok(None),
    }
}

fn position(since: &str) -> Result<SubscribeRequest, Refusal> {
    let parts =
        since.rsplit_once(':').and_then(|(epoch, offset)| Some((epoch, offset.parse().ok()?)));
    let (epoch, offset) =
        parts.ok_or_else(|| Refusal::bad_request("since must be EPOCH:OFFSET"))?;
    Ok(SubscribeRequest {
        recover: true,
        epoch: epoch.into(),
        offset,
        ..SubscribeRequest::default()
    })
}

/// The headers that some webhook lists. Cookies count only for an origin that is trusted.
fn forwarded(request: &Request, origin: Origin, settings: &Settings) -> Headers {
    let is_wanted = |name: &str| {
        webhook::lists(&settings.forwarded_headers, name)
            && (origin == Origin::Trusted || !name.eq_ignore_ascii_case("cookie"))
    };
    let real = request
        .headers()
        .filter(|(name, _)| is_wanted(name))
        .filter_map(|(name, value)| webhook::pair(name, value));
    Headers { real: real.collect(), emulated: Vec::new() }
}
